//! `check` and `token`, and how a faulty configuration is reported.

use std::process::Output;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::support::*;

const ISSUER_TABLE: &str = r#"[[auth.issuers]]
issuer = "https://issuer.test"
audience = "gateway"
secret = { file = "secret" }"#;

fn good_file(agent: &ClosedPort) -> String {
    let url = agent.url();
    format!(
        r#"[server]
listen = "127.0.0.1:0"
tls = false
workers = 1

[admin]
listen = '127.0.0.1:0'

{ISSUER_TABLE}

[limits]
body = "8MiB"
rate = "100/s"
timeout = "10m"

[agents.a]
url = "{url}"
dialect = "1.0"
"#
    )
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}

async fn run(command: &str, config: &str) -> Output {
    let setup = Setup::new("").file("mine.toml", config).file("short", "tiny-secret").file("junk", "junk");
    setup.run_on("mine.toml", &[command]).await
}

async fn refusal(command: &str, config: &str) -> String {
    let output = run(command, config).await;
    assert!(!output.status.success(), "{command} took:\n{config}");
    assert_lacks(&printed(&output), "panicked");
    printed(&output)
}

#[tokio::test]
async fn check_takes_a_good_file_as_any_editor_saves_it() {
    let agent = ClosedPort::new();
    let file = good_file(&agent);
    let variants = [
        file.clone(),
        format!("\u{feff}{file}"),
        file.replace('\n', "\r\n"),
        file.replace("100/s", "100/min"),
        file.replace("100/s", "100/h"),
        file.clone() + "[store]\nurl = \"file:state\"\nretention = \"30d\"\nmax_size = \"20GiB\"",
    ];
    for variant in variants {
        let output = run("check", &variant).await;
        assert!(output.status.success(), "{variant:?}: {}", printed(&output));
    }
}

#[tokio::test]
async fn check_contacts_nobody() {
    let agent = Mock::completing().await;
    assert!(Setup::new(agent.config("a", "auto")).run(&["check"]).await.status.success());
    assert_eq!(agent.connections(), 0);
}

#[tokio::test]
async fn a_fault_is_reported_with_its_file_its_line_and_what_was_expected() {
    let agent = ClosedPort::new();
    let (url, secret) = (format!("url = \"{}\"", agent.url()), r#"secret = { file = "secret" }"#);
    let faults: &[(&str, &str, &[&str])] = &[
        ("workers = 1", "wrokers = 1", &["wrokers", "workers"]),
        ("workers = 1", "workers = = 1", &[]),
        ("workers = 1", r#"workers = "many""#, &["many"]),
        ("workers = 1", r#"default_agent = "nobody""#, &["nobody"]),
        ("workers = 1", r#"trusted_proxies = ["10.0.0.0/99"]"#, &[]),
        ("workers = 1", r#"public_url = "not a url""#, &[]),
        ("[limits]", "[limitz]", &["limitz", "limits"]),
        (r#"listen = "127.0.0.1:0""#, r#"listen = "8443""#, &["address"]),
        (r#"body = "8MiB""#, r#"body = "big""#, &["iB"]),
        (r#"rate = "100/s""#, r#"rate = "100/day""#, &["/min"]),
        (r#"timeout = "10m""#, r#"timeout = "soon""#, &[]),
        (r#"dialect = "1.0""#, r#"dialect = "2.0""#, &["agentic-star", "intugle"]),
        (r#"dialect = "1.0""#, r#"binding = "soap""#, &["jsonrpc"]),
        (r#"dialect = "1.0""#, r#"issuers = ["nobody"]"#, &["nobody"]),
        (r#"dialect = "1.0""#, r#"credential = "backward""#, &["forward"]),
        (r#"dialect = "1.0""#, r#"ca_file = "absent.pem""#, &["absent.pem"]),
        (&url, r#"url = "agent""#, &[]),
        (secret, r#"secret = { env = "NOT_SET" }"#, &["NOT_SET"]),
        (secret, r#"secret = { file = "absent" }"#, &["absent"]),
    ];
    for (good, bad, words) in faults {
        for line_end in ["\n", "\r\n"] {
            let file = good_file(&agent).replace(good, bad);
            let line = file.lines().position(|line| line == *bad).unwrap() + 1;
            let report = refusal("check", &file.replace('\n', line_end)).await;
            assert_contains(&report, "mine.toml");
            let has_line = report.contains(&format!("mine.toml:{line}")) || report.contains(&format!("line {line}"));
            assert!(has_line, "{bad} is on line {line}: {report}");
            words.iter().for_each(|word| assert_contains(&report, word));
        }
    }
}

#[tokio::test]
async fn what_is_missing_or_unsafe_stops_both_check_and_serve() {
    let agent = ClosedPort::new();
    let (dialect, secret) = (r#"dialect = "1.0""#, r#"secret = { file = "secret" }"#);
    let forwarded = format!("credential = \"forward\"\n[[auth.issuers]]\nname = \"second\"\n{secret}");
    let faults = [
        ("tls = false", "", "tls"),
        ("tls = false", r#"tls = { cert = "junk", key = "junk" }"#, "junk"),
        (ISSUER_TABLE, "", "issuer"),
        (r#"audience = "gateway""#, "", "audience"),
        (r#"issuer = "https://issuer.test""#, "", "name"),
        (secret, r#"secret = { file = "short" }"#, "32"),
        (secret, r#"secret = "tiny-secret""#, "env"),
        (secret, r#"public_key_file = "junk""#, "junk"),
        (secret, r#"jwks_file = "junk""#, "junk"),
        (dialect, &forwarded, "issuers"),
        (dialect, "[groups.g]\nmembers = [\"nobody\"]", "nobody"),
        (dialect, "[groups.a]\nmembers = [\"a\"]", "group"),
    ];
    for (good, bad, word) in faults {
        for command in ["check", "serve"] {
            let report = refusal(command, &good_file(&agent).replace(good, bad)).await;
            assert_contains(&report, word);
            assert_lacks(&report, "tiny-secret");
        }
    }
}

#[tokio::test]
async fn a_missing_file_is_named() {
    let output = Setup::new("").run_on("absent.toml", &["check"]).await;
    assert!(!output.status.success());
    assert_contains(&printed(&output), "absent.toml");
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let (taken, agent) = (Mock::completing().await, ClosedPort::new());
    let file = good_file(&agent).replacen("127.0.0.1:0", &taken.address.to_string(), 1);
    assert_contains(&refusal("serve", &file).await, &taken.address.to_string());
}

#[tokio::test]
async fn token_prints_a_token_that_the_running_gateway_takes() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", r#"scopes = ["sales"]"#).await;
    let arguments = "token --subject carol --scope a2a:send --scope sales --claim team=blue --ttl 2h";
    let output = gateway.setup.run(&arguments.split(' ').collect::<Vec<_>>()).await;
    let token = String::from_utf8(output.stdout).unwrap().trim_end().to_owned();
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&payload).unwrap();
    assert_eq!((&claims["sub"], &claims["team"], &claims["iss"]), (&json!("carol"), &json!("blue"), &json!(ISSUER)));
    assert!((7100..=7200).contains(&(claims["exp"].as_i64().unwrap() - now())), "{claims}");

    let carol = gateway.anonymous().bearer(token);
    assert_eq!(carol.ping("a").await.codes(), (200, 0));
    assert_eq!(carol.call("a", V1.cancel("t")).await.status, 403);
}

#[tokio::test]
async fn token_needs_an_issuer_with_a_secret() {
    let agent = ClosedPort::new();
    let file = good_file(&agent).replace(r#"secret = { file = "secret" }"#, r#"public_key_file = "key.pem""#);
    let setup = Setup::new("").file("mine.toml", file).file("key.pem", Key::new("ES256", "k").public_pem());
    let output = setup.run_on("mine.toml", &["token", "--subject", "carol"]).await;
    assert!(!output.status.success() && output.stdout.is_empty());
    assert_contains(&printed(&output), "secret");
}

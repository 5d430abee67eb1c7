//! `init`, `check --connect`, `schema` and `completions`.

use std::{os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::*;

fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).current_dir(folder).env_clear().kill_on_drop(true);
    command
}

/// Standard output if it succeeds, and otherwise standard error.
async fn run(folder: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = soon("the command's end", command(folder, arguments).output()).await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[tokio::test]
async fn init_token_serve_and_the_printed_call_work_with_no_file_edited() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (new, old) = (SampleAgent::start(Sample::V1).await, SampleAgent::start(Sample::V03).await);
    let twin = SampleAgent::start(Sample::V03).await;
    let agents = [format!("sales={}", new.url()), old.url(), twin.address.to_string()];
    let arguments = ["init", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
    let guide = run(folder, &[&arguments[..], &agents.each_ref().map(String::as_str)].concat()).await.unwrap();
    assert_contains(&run(folder, &["check", "--connect"]).await.unwrap(), "3 agents");
    let token = run(folder, &["token", "--subject", "me"]).await.unwrap();

    let mut gateway = command(folder, &["serve"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(gateway.stderr.take().unwrap()).lines();
    let listening: Value = serde_json::from_str(&soon("it listens", log.next_line()).await.unwrap().unwrap()).unwrap();
    let port = listening["address"].as_str().unwrap().rsplit(':').next().unwrap();
    let call = guide[guide.find("curl ").unwrap()..].replace("localhost:0/", &format!("localhost:{port}/"));
    assert_contains(&call, &format!("https://localhost:{port}/agents/sales"));

    let config: toml::Table = std::fs::read_to_string(folder.join("gateway.toml")).unwrap().parse().unwrap();
    for name in config["agents"].as_table().unwrap().keys() {
        let mut shell = Command::new("sh");
        shell.args(["-c", &call.replace("/agents/sales", &format!("/agents/{name}"))]).current_dir(folder);
        shell.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("TOKEN", token.trim());
        let output = soon("the call", shell.kill_on_drop(true).output()).await.unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(answer["result"]["status"]["state"], "completed", "{name}: {answer}");
    }
}

#[tokio::test]
async fn init_takes_the_path_from_the_card_and_the_origin_from_the_argument() {
    let card = json!({"name": "Odd\n[admin]", "protocolVersion": "0.3.0", "url": "http://inside.invalid:1/rpc/v2"});
    let (agent, folder) = (Mock::start(move |_| Reply::json(&card)).await, tempfile::tempdir().unwrap());
    run(folder.path(), &["init", &agent.url()]).await.unwrap();
    let config: toml::Table = std::fs::read_to_string(folder.path().join("gateway.toml")).unwrap().parse().unwrap();
    assert_eq!(config["agents"]["odd-admin"]["url"].as_str(), Some(&*format!("{}/rpc/v2", agent.url())));
    assert_eq!(config["server"]["listen"].as_str(), Some("0.0.0.0:8443"));
    for secret in ["key.pem", "jwt.secret"] {
        assert_eq!(folder.path().join(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{secret}");
    }
}

#[tokio::test]
async fn init_overwrites_nothing() {
    let agent = SampleAgent::start(Sample::V1).await;
    for file in ["gateway.toml", "cert.pem", "key.pem", "jwt.secret"] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), "mine").unwrap();
        assert_contains(&run(folder.path(), &["init", &agent.url()]).await.unwrap_err(), file);
        assert_eq!(std::fs::read_to_string(folder.path().join(file)).unwrap(), "mine");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn init_writes_nothing_when_an_argument_is_bad() {
    let (agent, down, cardless) = (SampleAgent::start(Sample::V1).await, ClosedPort::new(), Mock::completing().await);
    let (folder, good) = (tempfile::tempdir().unwrap(), format!("a={}", agent.url()));
    let faults = [
        (down.url(), down.url()),
        (cardless.url(), "no card".to_owned()),
        (good.clone(), "twice".to_owned()),
        (format!("a b={}", agent.url()), "a b".to_owned()),
    ];
    for (bad, word) in faults {
        assert_contains(&run(folder.path(), &["init", &good, &bad]).await.unwrap_err(), &word);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

/// Whether it succeeded, and its table with single spaces.
async fn connect(config: String) -> (bool, String) {
    let output = Setup::new(config).run(&["check", "--connect"]).await;
    let table = String::from_utf8(output.stdout).unwrap();
    (output.status.success(), table.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

#[tokio::test]
async fn check_connect_lists_what_answers_and_sends_no_message() {
    let ((agents, config), cardless) = (SampleAgent::all().await, Mock::completing().await);
    let (passed, table) = connect(config + &cardless.config("bare", "1.0")).await;
    assert!(passed, "{table}");
    for SampleAgent { sample, .. } in &agents {
        assert_contains(&table, &format!("agent {} yes {}", sample.name(), sample.dialect()));
    }
    for row in ["agent bare yes 1.0 no card", "issuer test yes", "store embedded yes"] {
        assert_contains(&table, row);
    }
    assert!(cardless.calls().is_empty());
}

#[tokio::test]
async fn check_connect_fails_on_whatever_is_down() {
    let (agent, down) = (Mock::completing().await, ClosedPort::new());
    let faults = [
        (format!("[agents.b]\nurl = '{}'\ndialect = '1.0'", down.url()), "agent b no"),
        (format!("[[auth.issuers]]\nname = 'idp'\njwks_url = '{}'", down.url()), "issuer idp no"),
        (format!("[store]\nurl = 'redis://{}'", down.address()), "store redis no"),
    ];
    for (fault, row) in faults {
        let (passed, table) = connect(agent.config("a", "1.0") + &fault).await;
        assert!(!passed, "{table}");
        assert_contains(&table, row);
        assert_contains(&table, "agent a yes");
    }
}

#[tokio::test]
async fn schema_describes_the_file() {
    let schema: Value = serde_json::from_str(&run(Path::new("/"), &["schema"]).await.unwrap()).unwrap();
    assert_eq!((&schema["required"], &schema["additionalProperties"]), (&json!(["server", "auth"]), &json!(false)));
    assert_contains(schema["$defs"]["Server"]["properties"]["drain"]["description"].as_str().unwrap(), "shutdown");
    assert_contains(&schema["$defs"]["DialectSetting"].to_string(), "agentic-star");
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(Path::new("/"), &["completions", shell]).await.unwrap();
        ["a2a-gateway", "init", "connect", "subject"].iter().for_each(|word| assert_contains(&script, word));
    }
    assert_contains(&run(Path::new("/"), &["completions", "sea"]).await.unwrap_err(), "bash");
}

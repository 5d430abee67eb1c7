//! The status page's data and its guards. `tests/deploy` looks at it in a browser.

use crate::support::*;

async fn status(gateway: &Gateway) -> Value {
    gateway.admin().get("/status.json").send().await.json()
}

#[tokio::test]
async fn it_answers_only_to_its_own_host_names_and_probes_to_any() {
    let agent = Mock::completing().await;
    let mut gateway = agent.fronted("1.0", "[admin]\nhosts = ['Status.internal']").await;
    let get = async |gateway: &Gateway, path, host| gateway.admin().get(path).header("host", host).send().await.status;
    for path in ["/", "/status.json", "/status.js"] {
        for host in ["localhost", "LOCALHOST:9090", "127.0.0.1:1", "[::1]:9090", "status.INTERNAL:9090"] {
            assert_eq!(get(&gateway, path, host).await, 200, "{host}{path}");
        }
        for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test", "a.status.internal", ""] {
            assert_eq!(get(&gateway, path, host).await, 403, "{host}{path}");
        }
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(get(&gateway, path, "other.test").await, 200, "{path}");
    }
    gateway.reconfigure("admin.hosts = ['other.test']");
    gateway.reload().await;
    assert_eq!((get(&gateway, "/", "other.test").await, get(&gateway, "/", "status.internal").await), (200, 403));
}

#[tokio::test]
async fn it_is_read_only_and_closed_to_other_sites() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "[server]\ncors_origins = ['*']").await;
    for path in ["/", "/status.json"] {
        let answer = gateway.admin().get(path).header("origin", "https://other.test").send().await;
        let policy = answer.header("content-security-policy");
        assert_contains(&policy, "default-src 'none'");
        assert_contains(&policy, "frame-ancestors 'none'");
        assert_lacks(&policy, "unsafe");
        assert_eq!(answer.header("x-content-type-options"), "nosniff");
        assert_eq!(answer.header("access-control-allow-origin"), "");
        assert_eq!(gateway.admin().post(path, "{}").send().await.status, 405);
    }
    assert_eq!(gateway.client().get("/status.json").send().await.status, 404);
}

#[tokio::test]
async fn it_shows_each_agent_with_its_health_its_skills_and_its_clients() {
    let (agent, down) = (SampleAgent::start(Sample::V03).await, ClosedPort::new());
    let more = format!("[agents.down]\nurl = '{}'\n[groups.both]\nmembers = ['a', 'down']", down.url());
    let gateway = Setup::new(agent.config("a") + &more).tls().start().await;
    for dialect in [V1, V1, V03] {
        gateway.client().run("a", dialect.send("echo hi")).await.assert("completed", "hi");
    }
    gateway.await_metric("requests_total", &[("agent", "a")], 3.0).await;
    let _stream = gateway.client().open("a", V1.stream("wait")).await;
    eventually("both cards were asked for", async || {
        let agents = &status(&gateway).await["agents"];
        agents[0]["skills"][0]["name"].is_string() && agents[1]["card_error"].is_string()
    })
    .await;

    let status = status(&gateway).await;
    let [up, down, group] = [0, 1, 2].map(|index| &status["agents"][index]);
    assert_eq!((&up["dialect"], &up["open_streams"]), (&json!("0.3"), &json!(1)));
    assert_eq!(up["traffic"]["client_dialects"], json!({"0.3": 1, "1.0": 2}));
    assert_eq!(up["traffic"]["outcomes"], json!({"success": 3}));
    assert_eq!((&up["replicas"][0]["healthy"], &down["replicas"][0]["healthy"]), (&json!(true), &json!(false)));
    assert_eq!(group["group"], json!({"strategy": "all", "members": ["a", "down"]}));
    assert!(status["certificate_expiry"].as_i64().unwrap() > now());
}

#[tokio::test]
async fn a_failure_has_its_cause_and_its_request_id_but_no_token_or_content() {
    let agent = Mock::agent(|seen| match seen.text().as_str() {
        "private words, cut" => Reply::raw("").cut(),
        "private words, 500" => Reply::status(500).body(&seen.body),
        "private words, error" => Reply::json(seen.failure(json!({"code": -32603, "message": seen.text()}))),
        _ => Reply::json(seen.body.replace('{', "")),
    })
    .await;
    let gateway = agent.fronted("1.0", "credential.bearer.file = 'sample-token'").await;
    let client = gateway.client();
    for text in ["private words, 500", "private words, error", "private words, junk"] {
        client.call("a", V03.send(text)).await;
    }
    gateway.await_metric("requests_total", &[("agent", "a")], 3.0).await;
    let id = client.call("a", V03.send("private words, cut")).await.header("x-request-id");
    eventually("it is listed first", async || status(&gateway).await["failures"][0]["request_id"] == id).await;

    let status = status(&gateway).await;
    assert_contains(status["failures"][0]["cause"].as_str().unwrap(), "agent");
    for private in ["private words", SAMPLE_TOKEN, SECRET, client.token.as_ref().unwrap()] {
        assert_lacks(&status.to_string(), private);
    }
}

#[tokio::test]
async fn a_failed_reload_shows() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    assert_eq!(status(&gateway).await["reload"]["successful"], true);
    gateway.write("gateway.toml", "not = toml");
    gateway.signal(Signal::HUP);
    eventually("it shows", async || status(&gateway).await["reload"]["successful"] == false).await;
}

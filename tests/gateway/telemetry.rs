//! Metrics and the access log.

use std::collections::BTreeSet;

use crate::support::*;

const A: &[(&str, &str)] = &[("agent", "a")];

/// The values that `label` has among the series of `name` that are above zero.
async fn label_values(gateway: &Gateway, name: &str, label: &str) -> BTreeSet<String> {
    let page = gateway.admin().get("/metrics").send().await.text;
    let series =
        page.lines().filter(|line| line.starts_with(&format!("a2a_gateway_{name}{{")) && !line.ends_with(" 0"));
    let key = format!("{label}=\"");
    let value = |line: &str| {
        line.split(['{', ',']).find_map(|pair| Some(pair.strip_prefix(&key)?.split('"').next()?.to_owned()))
    };
    series.map(|line| value(line).unwrap_or_else(|| panic!("no {label} in {line}"))).collect()
}

#[tokio::test]
async fn requests_are_counted_and_timed_by_agent_operation_and_dialect() {
    let agent = SampleAgent::start(Sample::V1).await;
    let gateway = Gateway::start(agent.config("a") + &agent.config("b")).await;
    for rpc in [V1.send("echo"), V1.stream("echo"), V03.send("echo"), Star.stream("echo"), Intugle.send("echo")] {
        gateway.client().run("a", rpc).await;
    }
    for (dialect, count) in [("1.0", 2.0), ("0.3", 2.0), ("intugle", 1.0)] {
        gateway.await_metric("requests_total", &[A[0], ("client_dialect", dialect)], count).await;
    }
    gateway.await_metric("request_duration_seconds_count", A, 5.0).await;
    gateway.await_metric("first_event_seconds_count", A, 3.0).await;
    assert_eq!(gateway.metric("requests_total", &[("agent", "b")]).await, 0.0);
    assert_eq!(label_values(&gateway, "requests_total", "operation").await.len(), 2, "one name for every dialect");
    assert_eq!(label_values(&gateway, "requests_total", "outcome").await.len(), 1);
    let page = gateway.admin().get("/metrics").send().await;
    assert_contains(&page.header("content-type"), "text/plain");
    for name in ["request_duration_seconds", "first_event_seconds"] {
        for edge in ["le=\"0.001\"", "le=\"600\""] {
            let is_bucket = |line: &str| line.starts_with(&format!("a2a_gateway_{name}_bucket")) && line.contains(edge);
            assert!(page.text.lines().any(is_bucket), "{name} has no {edge}");
        }
    }
    assert_eq!(gateway.metric("upstream_healthy", A).await, 1.0);
}

#[tokio::test]
async fn an_error_inside_a_200_is_not_a_success() {
    let agent = Mock::agent(|seen| {
        let error = seen.failure(json!({"code": -32603, "message": "no"}));
        match seen.text().as_str() {
            "error" => Reply::json(error),
            "late error" => Reply::sse().event(seen.new_task("WORKING")).event(error),
            "cut" => Reply::sse().event(seen.new_task("WORKING")).cut(),
            _ => Reply::json(seen.new_task("COMPLETED")),
        }
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    gateway.client().ping("a").await;
    gateway.await_metric("requests_total", A, 1.0).await;
    let success = label_values(&gateway, "requests_total", "outcome").await.pop_first().unwrap();
    for rpc in
        [V1.send("error"), V03.send("error"), V1.stream("late error"), V03.stream("late error"), V1.stream("cut")]
    {
        assert_eq!(gateway.client().open("a", rpc).await.rest().await.status, 200);
    }
    gateway.await_metric("requests_total", A, 6.0).await;
    assert_eq!(gateway.metric("requests_total", &[A[0], ("outcome", &success)]).await, 1.0);
}

#[tokio::test]
async fn rejections_are_counted_by_reason_and_no_label_comes_from_a_request() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "[limits]\nrate = '1/h'\nburst = 1").await;
    let caller = |subject: &str, scope| gateway.caller(&format!("zebra-{subject}"), scope);
    assert_eq!(caller("hasty", "a2a:all").ping("a").await.status, 200);
    assert_eq!(caller("hasty", "a2a:all").ping("a").await.status, 429);
    assert_eq!(caller("meek", "zebra").ping("a").await.status, 403);
    assert_eq!(gateway.anonymous().ping("a").await.status, 401);
    gateway.await_metric("rejections_total", &[], 3.0).await;
    assert_eq!(label_values(&gateway, "rejections_total", "reason").await.len(), 3);

    caller("1", "a2a:all").ping("zebra").await;
    caller("2", "a2a:all").call("a", V1.call("zebra", json!({}))).await;
    caller("3", "a2a:all").rpc("a", &V1.send("hi")).header("a2a-version", "zebra").send().await;
    eventually("all are logged", async || gateway.access_log().len() >= 7).await;
    assert_lacks(&gateway.admin().get("/metrics").send().await.text, "zebra");
}

#[tokio::test]
async fn a_stream_is_counted_while_it_is_open_and_logged_when_it_ends() {
    let agent = SampleAgent::start(Sample::V1).await;
    let gateway = Gateway::start(agent.config("a")).await;
    let logged = || gateway.access_log().iter().filter(|line| line.to_string().contains("the-stream")).count();
    let mut stream = gateway.client().rpc("a", &V1.stream("wait")).header("x-request-id", "the-stream").open().await;
    let task = Outcome::of_event(V1, &stream.event().await.unwrap()).task;
    gateway.await_metric("open_streams", A, 1.0).await;
    gateway.client().run("a", V1.get(&task)).await;
    eventually("the later request is logged", async || !gateway.access_log().is_empty()).await;
    assert_eq!(logged(), 0);

    gateway.client().run("a", V1.cancel(&task)).await;
    let bytes = stream.rest().await.text.len();
    gateway.await_metric("open_streams", A, 0.0).await;
    gateway.await_metric("stream_bytes_total", A, bytes as f64).await;
    eventually("the stream is logged", async || logged() == 1).await;
}

#[tokio::test]
async fn each_request_has_one_log_line_with_no_token_and_no_content() {
    let agent = SampleAgent::start(Sample::Intugle).await;
    let gateway = Gateway::start(agent.config("sales")).await;
    let (client, rpc) = (gateway.client(), V1.send("echo confidential"));
    let token = client.token.clone().unwrap();
    let answers = [
        client.call("sales", rpc.clone()).await,
        client.call("sales", Intugle.send("echo confidential")).await,
        client.rpc("sales", &rpc).body("confidential").send().await,
        client.call("sales", rpc.clone().set("message.parts", "confidential")).await,
        client.clone().bearer(format!("{token}x")).call("sales", rpc.clone()).await,
        client.call(&format!("/agents/nobody?access_token={token}"), rpc.clone()).await,
        client.rpc("sales", &rpc).header("x-request-id", r#"quote " and \ slash"#).send().await,
    ];
    eventually("all are logged", async || gateway.access_log().len() >= answers.len()).await;
    let log = gateway.access_log();
    let has = |line: &Value, value: Value| line.as_object().unwrap().values().any(|field| *field == value);
    for answer in &answers {
        let lines: Vec<_> = log.iter().filter(|line| has(line, json!(answer.header("x-request-id")))).collect();
        assert!(lines.len() == 1 && has(lines[0], json!(answer.status)), "{answer:?}: {log:?}");
    }
    assert!(log.iter().any(|line| has(line, json!("sales")) && line.to_string().contains("alice")), "{log:?}");
    for secret in ["confidential", token.rsplit('.').next().unwrap(), SAMPLE_TOKEN, SECRET] {
        assert_lacks(&format!("{log:?} {}", gateway.stderr()), secret);
    }
}

#[tokio::test]
async fn the_access_log_can_be_turned_off() {
    let agent = Mock::completing().await;
    let mut gateway = agent.fronted("1.0", "[log]\naccess = false").await;
    gateway.client().ping("a").await;
    gateway.signal(Signal::TERM);
    gateway.exited().await;
    sleep_ms(100).await;
    assert_eq!(gateway.access_log(), Vec::<Value>::new());
}

#[tokio::test]
async fn a_log_that_nobody_reads_blocks_no_request() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0") + "[limits]\nburst = 10000").unread_log().start().await;
    // Several times what a pipe holds.
    for _ in 0..1000 {
        assert_eq!(gateway.client().ping("a").await.status, 200);
    }
}

#[tokio::test]
async fn failed_connections_are_counted_and_logged_only_at_debug() {
    let agent = Mock::completing().await;
    let mut gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    let fail_twice = async |gateway: &Gateway, so_far: f64| {
        let mut without_tls = RawConnection::open(&Client::new(gateway.address, None)).await;
        without_tls.write("GET / HTTP/1.1\r\n\r\n").await;
        gateway.await_metric("connection_errors_total", &[("kind", "tls_handshake")], so_far).await;
        RawConnection::open(&gateway.client()).await.write("GET /agents HT").await;
        gateway.await_metric("connection_errors_total", &[("kind", "broken")], so_far).await;
    };
    fail_twice(&gateway, 1.0).await;

    gateway.reconfigure("log.level = 'DEBUG'");
    gateway.reload().await;
    assert_eq!(gateway.logged("connection_failed"), 0);
    for client in [gateway.client(), gateway.client().http2()] {
        assert_eq!(client.ping("a").await.codes(), (200, 0));
    }
    fail_twice(&gateway, 2.0).await;
    eventually("both are logged", async || gateway.logged("connection_failed") >= 2).await;
    let lines: Vec<Value> = gateway.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let debug: Vec<_> = lines.iter().filter(|line| line["level"] == "debug").collect();
    assert_eq!(debug.iter().map(|line| &line["kind"]).collect::<Vec<_>>(), ["tls_handshake", "broken"]);
    for line in debug {
        let keys: Vec<_> = line.as_object().unwrap().keys().collect();
        assert_eq!(keys, ["time", "level", "event", "kind", "client", "cause"]);
        assert_eq!(line["client"], "127.0.0.1");
    }
}

#[tokio::test]
async fn a_higher_log_level_leaves_out_the_events_below_it() {
    let agent = Mock::completing().await;
    let mut gateway = agent.fronted("1.0", "").await;
    gateway.reconfigure("log.level = 'warn'");
    gateway.await_metric("reloads_total", &[("outcome", "success")], 1.0).await;
    gateway.reconfigure("log.level = 'loud'");
    eventually("a warning", async || gateway.logged("reload_failed") == 1).await;
    assert_eq!(gateway.logged("reloaded"), 0);
}

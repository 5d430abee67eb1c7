//! Calls between a client and an agent of the same dialect.

use crate::support::*;

/// Spacing, order, escapes, numbers and unknown fields that no serialiser would write back the same way.
const ODD: &str = r#""metadata" : {"z":1.10, "a":9007199254740993,"e":"\u00e9\/"},	"x-new":[ 1E2 ]"#;

#[tokio::test]
async fn a_request_and_its_reply_keep_every_byte() {
    let task_03 = r#""kind":"task","id":"t","contextId":"t","status":{"state":"completed"}"#;
    let cases = [
        (
            "1.0",
            V1,
            r#""messageId":"m","role":"ROLE_USER","parts":[{"text":"héllo"}]"#,
            format!(r#"{{"task":{{"id":"t","contextId":"c","status":{{"state":"TASK_STATE_COMPLETED"}}, {ODD}}}}}"#),
        ),
        (
            "0.3",
            V03,
            r#""kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"héllo"}]"#,
            format!("{{{task_03}, {ODD}}}"),
        ),
        ("agentic-star", Star, r#""parts":[{"kind":"text","text":"héllo"}]"#, format!("{{{task_03}, {ODD}}}")),
    ];
    for (native, dialect, message, result) in cases {
        let method = &dialect.send("").body["method"];
        let request = format!(
            " {{\"params\":{{\"message\":{{{message},\r\n{ODD}}}}},\"method\":{method},\"id\":7,\"jsonrpc\":\"2.0\"}}\n"
        );
        let reply = format!("{{ \"result\":{result} ,\"id\":7,\"jsonrpc\":\"2.0\"}}\n");
        let scripted = Reply::json(&reply);
        let agent = Mock::agent(move |_| scripted.clone()).await;
        let gateway = Setup::new(agent.config("a", native)).tls().start().await;
        for client in [gateway.client(), gateway.client().http2()] {
            assert_eq!(client.rpc("a", &dialect.send("")).body(request.clone()).send().await.text, reply);
            assert_eq!(agent.last_call().body, request);
        }
    }
}

#[tokio::test]
async fn a_large_request_and_its_reply_arrive_whole() {
    let agent = SampleAgent::start(Sample::V1).await;
    let gateway = Setup::new(agent.config("a")).tls().start().await;
    let text = "0123456789é".repeat(100_000);
    for (client, dialect) in [(gateway.client(), V1), (gateway.client().http2(), V03)] {
        assert!(client.run("a", dialect.send(&format!("echo {text}"))).await.text() == text);
    }
}

#[tokio::test]
async fn only_what_the_agent_requires_is_added() {
    let agent = Mock::agent(|seen| match seen.body.contains("message_id") {
        true => Reply::sse().event(json!({"type": "task.created", "task": {"id": seen.text(), "state": "completed"}})),
        false => Reply::json(seen.failure(json!({"code": -32603, "message": "seen"}))),
    })
    .await;
    let gateway = Gateway::start(agent.config("classic", "0.3") + &agent.config("intugle", "intugle")).await;

    gateway.client().call("classic", Star.send("hi")).await;
    let params = agent.last_call().json()["params"].clone();
    assert!(params["message"]["messageId"].as_str().is_some_and(|id| !id.is_empty()), "{params}");
    let filled = json!({"kind": "message", "role": "user", "messageId": params["message"]["messageId"]});
    let expected = with(Star.send("hi").body["params"]["message"].clone(), filled);
    assert_eq!(params, json!({"message": expected}), "no contextId and no blocking");

    let rpc = Intugle.send("t1");
    gateway.client().call("intugle", rpc.clone()).await;
    let seen = agent.last_call().json();
    assert_eq!(seen, rpc.context(seen["params"]["message"]["context_id"].as_str().expect("a context_id")).body);

    let complete = Intugle
        .send("t2")
        .context(seen["params"]["message"]["context_id"].as_str().unwrap())
        .body
        .to_string()
        .replace(r#""role""#, &format!(r#"{ODD}, "role""#));
    gateway.client().post("/agents/intugle", &complete).send().await;
    assert_eq!(agent.last_call().body, complete);
}

#[tokio::test]
async fn an_unknown_method_passes_only_if_it_is_listed() {
    let agent = Mock::agent(|seen| Reply::json(seen.success(json!({"hits": 3})))).await;
    let gateway = agent.fronted("0.3", "extension_methods = ['tasks/search']").await;
    let listed = V03.call("tasks/search", json!({"query": "rain"}));
    assert_eq!(gateway.client().call("a", listed.clone()).await.result(), json!({"hits": 3}));
    assert_eq!(gateway.client().call("a", V03.call("tasks/purge", json!({}))).await.codes(), (200, -32601));
    assert_eq!(gateway.caller("alice", "").call("a", listed.clone()).await.status, 403);
    assert_eq!(agent.calls().iter().map(Seen::json).collect::<Vec<_>>(), [listed.body]);
}

#[tokio::test]
async fn an_agents_newlines_keep_a_blocking_call_alive_as_they_come() {
    let gate = Gate::new();
    let held = gate.clone();
    let agent = Mock::agent(move |seen| {
        let task = json!({"kind": "task", "id": "t", "contextId": "t", "status": {"state": "completed"}});
        let reply = Reply::status(200).header("content-type", "application/json");
        reply.chunk("\n").wait(&held).chunk("\n").wait(&held).chunk(seen.success(task).to_string())
    })
    .await;
    let gateway = agent.fronted("agentic-star", "").await;
    for dialect in [Star, V1] {
        let rpc = dialect.send("hi");
        let mut reply = gateway.client().open("a", rpc.clone()).await;
        for so_far in ["\n", "\n\n"] {
            reply.read_until(so_far).await;
            gate.open();
        }
        Outcome::of(&rpc, &reply.rest().await).assert("completed", "");
    }
}

#[tokio::test]
async fn a_send_is_never_repeated_and_a_read_at_most_twice() {
    let cases = [(V1.send("hi"), 1..=1), (V03.stream("hi"), 1..=1), (V1.get("t"), 2..=3), (V1.cancel("t"), 2..=3)];
    for (rpc, attempts) in cases {
        let agent = Mock::agent(|_| Reply::raw("")).await;
        let gateway = agent.fronted("1.0", "isolation = 'agent'").await;
        assert_eq!(gateway.client().call("a", rpc.clone()).await.codes(), (502, -32603));
        assert!(attempts.contains(&agent.calls().len()), "{} times: {}", agent.calls().len(), rpc.body);
        gateway.await_metric("upstream_retries_total", &[("agent", "a")], agent.calls().len() as f64 - 1.0).await;
    }
}

#[tokio::test]
async fn connections_to_an_agent_are_reused_but_not_after_four_idle_seconds() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    for _ in 0..30 {
        assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    }
    assert!(agent.connections() < 15, "{} connections", agent.connections());
    sleep_ms(4500).await;
    let old: Vec<_> = agent.calls().iter().map(|seen| seen.connection).collect();
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    // A background fetch of the card may have kept one of them in use.
    let last = agent.last_call().connection;
    let mut since = agent.requests().into_iter().rev().skip(1).take_while(|seen| seen.method != "POST");
    assert!(!old.contains(&last) || since.any(|seen| seen.connection == last));
}

#[tokio::test]
async fn a_pooled_connection_that_the_agent_has_closed_costs_no_call() {
    let agent = Mock::agent(|seen| Reply::json(seen.new_task("COMPLETED")).cut()).await;
    let gateway = agent.fronted("1.0", "").await;
    for _ in 0..5 {
        assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
        sleep_ms(100).await;
    }
    assert_eq!(agent.calls().len(), 5);
}

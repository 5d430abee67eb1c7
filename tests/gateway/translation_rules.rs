//! The rules of translation, seen on the wire between 1.0 and 0.3.

use crate::support::*;

const PAYLOAD: &str = r#"{"z":1.10, "big":9007199254740993,"message_id":"\u00e9","kind":"x","state":"input_required"}"#;

fn completed(native: Dialect, seen: &Seen) -> Value {
    let task = json!({"kind": "task", "id": "t", "contextId": "c", "status": {"state": "completed"}});
    if native == V1 { seen.new_task("COMPLETED") } else { seen.success(task) }
}

fn with_payloads(value: &Value) -> String {
    value.to_string().replace("\"PAYLOAD\"", PAYLOAD)
}

#[tokio::test]
async fn data_metadata_and_error_data_keep_their_bytes() {
    let data_part = |dialect: Dialect| {
        with(json!({"data": "PAYLOAD", "metadata": "PAYLOAD"}), json!({"kind": (dialect != V1).then_some("data")}))
    };
    for (name, native, dialect) in [("1.0", V1, V03), ("0.3", V03, V1)] {
        let agent = Mock::agent(move |seen| {
            let mut reply = completed(native, seen);
            let task = reply.pointer_mut(if native == V1 { "/result/task" } else { "/result" }).unwrap();
            task["metadata"] = json!("PAYLOAD");
            task["artifacts"] = json!([{"artifactId": "a", "parts": [data_part(native)], "x-new": "PAYLOAD"}]);
            let error = seen.failure(json!({"code": -32603, "message": "no", "data": "PAYLOAD"}));
            Reply::json(with_payloads(if seen.text() == "fail" { &error } else { &reply }))
        })
        .await;
        let gateway = agent.fronted(name, "").await;
        let rpc = dialect.send("hi").part(data_part(dialect)).set("metadata", "PAYLOAD");
        let rpc = rpc.set("message.metadata", "PAYLOAD").set("message.x-new", "PAYLOAD");
        let body = with_payloads(&with(rpc.body.clone(), json!({"x-envelope": 1}))).replace(r#""r1""#, r#""r\u0031""#);
        let answer = gateway.client().rpc("a", &rpc).body(body).send().await;
        let seen = agent.last_call();
        assert_eq!(seen.body.matches(PAYLOAD).count(), 5, "{}", seen.body);
        assert_lacks(&seen.body, "x-envelope");
        assert_eq!(answer.text.matches(PAYLOAD).count(), 4, "{}", answer.text);
        assert_contains(&answer.text, r#""r\u0031""#);
        assert_contains(&gateway.client().call("a", dialect.send("fail")).await.text, PAYLOAD);
    }
}

#[tokio::test]
async fn waiting_is_inverted_and_is_the_default() {
    for (name, native, dialect) in [("1.0", V1, V03), ("0.3", V03, V1)] {
        let agent = Mock::agent(move |seen| Reply::json(completed(native, seen))).await;
        let gateway = agent.fronted(name, "").await;
        for (rpc, waits) in [(dialect.send("hi"), true), (dialect.send("hi").without_waiting(), false)] {
            gateway.client().run("a", rpc).await;
            let params = agent.last_call().json()["params"].clone();
            let (blocking, at_once) =
                (&params["configuration"]["blocking"], &params["configuration"]["returnImmediately"]);
            let is_right = match native {
                V1 => blocking.is_null() && (*at_once == true) != waits,
                _ => at_once.is_null() && *blocking == waits,
            };
            assert!(is_right && params["message"].get("contextId").is_none(), "{params}");
        }
    }
}

#[tokio::test]
async fn a_sloppy_request_is_written_strictly() {
    let (_agents, config) = SampleAgent::all().await;
    let gateway = Gateway::start(config).await;
    let cases = [
        (
            V1,
            "classic",
            json!({"message_id": "m", "role": 1, "parts": [{"text": "echo hi", "media_type": "text/plain"}]}),
        ),
        (V1, "classic", json!({"taskId": "", "contextId": null, "parts": [{"text": "echo hi", "metadata": null}]})),
        (V03, "modern", json!({"messageId": "m", "role": "user", "parts": [{"type": "text", "text": "echo hi"}]})),
        (V03, "modern", json!({"messageId": "m", "contextId": "", "parts": [{"text": "echo hi"}]})),
        // With the version header, a message_id does not make it Intugle's.
        (Star, "modern", json!({"message_id": "m", "role": "user", "parts": [{"text": "echo hi"}]})),
    ];
    for (dialect, agent, message) in cases {
        gateway.client().run(agent, dialect.send("").set("message", message)).await.assert("completed", "hi");
    }
    let outcome = gateway.client().run("classic", V1.send("mirror").part(json!({"raw": "APv__g"}))).await;
    assert_eq!(outcome.parts()[1]["raw"], "APv//g==");
}

#[tokio::test]
async fn a_0_3_message_that_gives_its_kind_needs_an_id_and_a_role() {
    let (_agents, config) = SampleAgent::all().await;
    let gateway = Gateway::start(config).await;
    for (given, missing) in [(json!({"role": "user"}), "messageId"), (json!({"messageId": "m"}), "role")] {
        let message = with(given, json!({"kind": "message", "parts": [{"kind": "text", "text": "echo hi"}]}));
        let reply = gateway.client().call("modern", V03.send("").set("message", message)).await;
        assert_eq!(reply.codes(), (200, -32602));
        assert_contains(&reply.text, &format!("message.{missing} is required"));
    }
}

#[tokio::test]
async fn a_sloppy_stream_is_written_strictly() {
    let agent = Mock::agent(|seen| {
        let results = [
            json!({"id": seen.text(), "context_id": "c", "status": {"state": "working", "timestamp": "2026-01-02T03:04:05"}, "artifacts": null}),
            json!({"kind": "artifact-update", "artifact": {"parts": [{"type": "text", "text": "hi"}]}}),
            json!({"kind": "status-update", "status": {"state": "completed", "message": {"parts": [{"text": "done"}]}}}),
        ];
        results.into_iter().fold(Reply::sse(), |reply, result| reply.event(seen.success(result)))
    })
    .await;
    let gateway = agent.fronted("agentic-star", "").await;
    let rpc = V1.stream("t");
    let answer = gateway.client().call("a", rpc.clone()).await;
    Outcome::of(&rpc, &answer).assert("completed", "hi");
    let timestamp = answer.events()[0]["result"]["task"]["status"]["timestamp"].as_str().unwrap().to_owned();
    assert!(timestamp.starts_with("2026-01-02T03:04:05") && timestamp.ends_with('Z'), "{timestamp}");
    ["context_id", "null", "\"type\""].iter().for_each(|text| assert_lacks(&answer.text, text));
}

#[tokio::test]
async fn every_state_has_its_name_in_every_dialect() {
    let agent = Mock::agent(|seen| {
        let opening = seen.new_task("WORKING");
        let (task, state) = (&opening["result"]["task"], format!("TASK_STATE_{}", seen.text()));
        let update = json!({"taskId": task["id"], "contextId": task["contextId"], "status": {"state": state}});
        Reply::sse().event(&opening).event(seen.success(json!({"statusUpdate": update})))
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let states = [
        ("COMPLETED", "completed", "completed"),
        ("FAILED", "failed", "failed"),
        ("CANCELED", "canceled", "canceled"),
        ("REJECTED", "rejected", "failed"),
        ("INPUT_REQUIRED", "input-required", "input-required"),
        ("AUTH_REQUIRED", "auth-required", "input-required"),
    ];
    for (state, classic, intugle) in states {
        assert_eq!(gateway.client().run("a", V03.stream(state)).await.state, classic);
        assert_eq!(gateway.client().run("a", Intugle.stream(state)).await.state, intugle);
    }
}

#[tokio::test]
async fn plain_json_in_answer_to_a_streaming_call_becomes_a_stream() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    for rpc in [V03.stream("hi"), Intugle.stream("hi")] {
        let answer = gateway.client().call("a", rpc.clone()).await;
        assert!(answer.is_sse(), "{answer:?}");
        Outcome::of(&rpc, &answer).assert("completed", "");
    }
}

#[tokio::test]
async fn a_0_3_client_is_spared_what_it_would_raise_on() {
    let agent = Mock::agent(|seen| {
        let ids = json!({"taskId": "t", "contextId": "c"});
        let artifact = json!({"artifactId": "a", "parts": [{"text": "hi"}]});
        let task = |state| json!({"id": "t", "contextId": "c", "status": {"state": state}});
        let results = [
            json!({"task": task("TASK_STATE_WORKING")}),
            json!({"artifactUpdate": with(ids.clone(), json!({"artifact": artifact, "append": true}))}),
            json!({"message": with(ids, json!({"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "aside"}]}))}),
            json!({"task": task("TASK_STATE_COMPLETED")}),
        ];
        results.into_iter().fold(Reply::sse(), |reply, result| reply.event(seen.success(result)))
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let rpc = V03.stream("hi");
    let answer = gateway.client().call("a", rpc.clone()).await;
    Outcome::of(&rpc, &answer).assert("completed", "hi");
    assert_contains(&answer.text, "aside");
}

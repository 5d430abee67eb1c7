//! The gateway's own errors, and an agent's as they reach a client.

use crate::support::*;

/// Checks what every error of the gateway's own has in common, and returns its reason.
#[track_caller]
pub fn own_error(answer: &Answer, expected: (u16, i64)) -> String {
    assert_eq!(answer.codes(), expected, "{}", answer.text);
    let envelope = answer.events().pop().unwrap();
    assert!(envelope["jsonrpc"] == "2.0" && envelope.get("id").is_some(), "{envelope}");
    let (error, info) = (&envelope["error"], &envelope["error"]["data"][0]);
    assert!(error["message"].as_str().is_some_and(|message| !message.is_empty()), "{error}");
    assert_eq!(info["@type"], "type.googleapis.com/google.rpc.ErrorInfo", "{error}");
    let reason = info["reason"].as_str().unwrap();
    assert!(!reason.is_empty() && reason.chars().all(|letter| letter.is_ascii_uppercase() || letter == '_'), "{error}");
    assert_lacks(&answer.text, "127.0.0.1");
    reason.to_owned()
}

#[tokio::test]
async fn each_refusal_has_its_status_its_code_and_a_reason_of_its_own() {
    let (agent, receiver) = (Mock::completing().await, Mock::completing().await);
    let gateway = agent.fronted("1.0", "[limits]\nbody = '2KiB'").await;
    let (alice, hi) = (gateway.client(), V1.send("hi"));
    let rows = [
        (gateway.anonymous().rpc("a", &hi), (401, -32000)),
        (gateway.caller("alice", "a2a:read").rpc("a", &hi), (403, -32000)),
        (alice.rpc("nobody", &hi), (404, -32000)),
        (alice.rpc("a", &V1.send(&"x".repeat(3000))), (413, -32000)),
        (alice.rpc("a", &hi).header("content-type", "text/plain"), (415, -32005)),
        (alice.rpc("a", &hi).body("{not json"), (200, -32700)),
        (alice.rpc("a", &hi).body(json!([hi.body]).to_string()), (200, -32600)),
        (alice.rpc("a", &V1.call("Dance", json!({}))), (200, -32601)),
        (alice.rpc("a", &V1.call("GetTask", json!({}))), (200, -32602)),
        (alice.rpc("a", &hi).header("a2a-version", "9.0"), (200, -32009)),
        (alice.rpc("a", &V1.get("unknown")), (200, -32001)),
    ];
    let mut reasons = std::collections::HashSet::new();
    for (request, expected) in rows {
        let reason = own_error(&request.send().await, expected);
        assert!(reasons.insert(reason), "{expected:?} shares its reason with another of {reasons:?}");
    }
    let webhook = hi.set("configuration.taskPushNotificationConfig.url", receiver.url());
    let answer = alice.call("a", webhook).await;
    assert_eq!(answer.codes(), (200, -32602), "a webhook that is neither https nor public");
    assert_eq!((agent.calls().len(), receiver.connections()), (0, 0));
}

#[tokio::test]
async fn someone_elses_task_or_context_is_refused() {
    let agent = SampleAgent::start(Sample::V1).await;
    let gateway = Gateway::start(agent.config("a") + "client_contexts = true").await;
    let (hers, bob) = (gateway.client().run("a", V1.send("ask")).await, gateway.caller("bob", "a2a:all"));
    own_error(&bob.call("a", V1.get(&hers.task)).await, (200, -32001));
    own_error(&bob.call("a", V1.send("echo").context(&hers.context)).await, (200, -32602));
}

#[tokio::test]
async fn a_body_that_is_not_one_good_request_is_refused() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let good = r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]}}}"#;
    let edited = |from: &str, to: &str| good.replace(from, to).into_bytes();
    let cases = [
        (Vec::new(), -32700, ""),
        (good[..good.len() - 1].into(), -32700, ""),
        (format!("{good} {good}").into(), -32700, ""),
        (good.bytes().map(|byte| if byte == b'h' { 0xff } else { byte }).collect(), -32700, ""),
        ("[]".into(), -32600, ""),
        ("42".into(), -32600, ""),
        (edited("2.0", "1.0"), -32600, ""),
        (edited(r#""method":"SendMessage","#, ""), -32600, ""),
        (edited(r#""id":1"#, r#""id":{}"#), -32600, ""),
        (edited(r#""id":1"#, r#""id":1,"method":"GetTask""#), -32600, ""),
        (edited(r#""id":1"#, r#""id":1,"params":{}"#), -32600, ""),
        (edited(r#""messageId":"m""#, r#""messageId":"m","taskId":"a","taskId":"b""#), -32600, ""),
        (edited("SendMessage", "sendmessage"), -32601, ""),
        (edited(r#""message":"#, r#""massage":"#), -32602, "message"),
        (edited(r#"[{"text":"hi"}]"#, r#""hi""#), -32602, "parts"),
        (edited(r#""messageId":"m""#, r#""messageId":"m","contextId":7"#), -32602, "contextId"),
    ];
    for (body, code, field) in cases {
        let shown = String::from_utf8_lossy(&body).into_owned();
        let answer = gateway.client().rpc("a", &V1.send("")).body(body).send().await;
        assert_eq!(answer.codes(), (200, code), "{shown}");
        assert_contains(answer.error()["message"].as_str().unwrap(), field);
    }
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn an_error_carries_the_requests_id_with_its_type() {
    let down = ClosedPort::new();
    let gateway = Gateway::start(format!("agents.a = {{ url = '{}', dialect = '1.0' }}", down.url())).await;
    let client = gateway.caller("alice", "a2a:send a2a:read");
    for id in [json!(0), json!("0"), json!(9_007_199_254_740_993_u64), json!("é\"")] {
        for rpc in
            [V1.call("Dance", json!({})), V03.call("tasks/get", json!({})), V03.get("t"), V1.cancel("t"), V1.send("hi")]
        {
            let answer = client.call("a", rpc.id(id.clone())).await;
            assert!(answer.codes().1 != 0 && answer.json()["id"] == id, "{id}: {answer:?}");
        }
    }
}

#[tokio::test]
async fn both_json_content_types_are_taken() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let request = gateway.client().rpc("a", &V1.send("hi"));
    for content_type in ["application/a2a+json", "application/json; charset=utf-8", "Application/JSON"] {
        assert_eq!(request.clone().header("content-type", content_type).send().await.codes(), (200, 0));
    }
    for content_type in ["application/jsonl", "application/x-www-form-urlencoded"] {
        assert_eq!(request.clone().header("content-type", content_type).send().await.codes(), (415, -32005));
    }
    assert_eq!(request.without("content-type").send().await.codes(), (415, -32005));
}

#[tokio::test]
async fn the_version_comes_from_a_header_or_the_query_and_its_patch_does_not_matter() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let cases = [
        (V1, "1.0.7", 0),
        (V1, "2.0", -32009),
        (V1, "latest", -32009),
        (V03, "0.3.0", 0),
        (V03, "0.2.5", 0),
        (V03, "0.1", -32600),
        (V03, "2.0", -32600),
    ];
    for (dialect, version, code) in cases {
        let in_header = gateway.client().rpc("a", &dialect.send("hi")).header("a2a-version", version);
        let in_query = gateway.client().post(&format!("/agents/a?A2A-Version={version}"), dialect.send("hi").body);
        for request in [in_header, in_query] {
            assert_eq!(request.send().await.codes(), (200, code), "{dialect:?} with {version}");
        }
    }
    assert_eq!(gateway.client().post("/agents/a", V1.send("hi").body).send().await.codes(), (200, 0));
    assert!(agent.calls().iter().all(|seen| seen.header("a2a-version") == "1.0"));
}

#[tokio::test]
async fn an_unreachable_agent_gives_502() {
    let down = ClosedPort::new();
    let gateway = Gateway::start(format!("agents.a = {{ url = '{}', dialect = '1.0' }}", down.url())).await;
    for rpc in Dialect::ALL.into_iter().flat_map(|dialect| [dialect.send("hi"), dialect.stream("hi")]) {
        own_error(&gateway.client().call("a", rpc).await, (502, -32603));
    }
}

#[tokio::test]
async fn an_agents_failure_has_its_row_whether_or_not_the_call_is_translated() {
    let page = |status| Reply::status(status).header("content-type", "text/html").body("<p>at 127.0.0.1</p>");
    let cases = [
        (Reply::raw(""), (502, -32603)),
        (page(200), (502, -32006)),
        (Reply::json("{cut off"), (502, -32006)),
        (Reply::json(""), (502, -32006)),
        (page(408), (504, -32603)),
    ];
    for (reply, expected) in cases {
        let agent = Mock::agent(move |_| reply.clone()).await;
        let gateway = Gateway::start(agent.config("same", "1.0") + &agent.config("other", "0.3")).await;
        for name in ["same", "other"] {
            own_error(&gateway.client().ping(name).await, expected);
        }
    }
}

#[tokio::test]
async fn a_result_that_fits_no_dialect_cannot_be_translated() {
    let agent = Mock::agent(|seen| Reply::json(seen.success(json!({"weather": "fine"})))).await;
    let gateway = agent.fronted("0.3", "").await;
    own_error(&gateway.client().ping("a").await, (502, -32006));
}

#[tokio::test]
async fn an_agents_413_and_429_pass_through() {
    let agent = Mock::agent(|seen| Reply::status(seen.text().parse().unwrap()).header("retry-after", "17")).await;
    let gateway = agent.fronted("1.0", "").await;
    for dialect in [V1, V03, Intugle] {
        assert_eq!(gateway.client().call("a", dialect.send("413")).await.status, 413);
        let answer = gateway.client().call("a", dialect.stream("429")).await;
        assert_eq!((answer.status, answer.header("retry-after").as_str()), (429, "17"));
    }
}

#[tokio::test]
async fn an_agents_error_keeps_its_code_and_takes_the_form_that_the_client_can_read() {
    let error = json!({"code": -32005, "message": "no pictures"});
    for (native, dialect) in [("1.0", V03), ("0.3", V1)] {
        let error = error.clone();
        let agent = Mock::agent(move |seen| match native == "0.3" && seen.json()["method"] == "message/stream" {
            true => Reply::sse().event(seen.failure(error.clone())),
            false => Reply::json(seen.failure(error.clone())),
        })
        .await;
        let gateway = agent.fronted(native, "").await;
        for (rpc, as_event) in [(dialect.send("hi"), false), (dialect.stream("hi"), dialect == V03)] {
            let answer = gateway.client().call("a", rpc).await;
            assert_eq!((answer.codes(), answer.is_sse()), ((200, -32005), as_event), "{answer:?}");
            assert_eq!((&answer.error()["message"], &answer.events()[0]["id"]), (&json!("no pictures"), &json!("r1")));
        }
    }
}

//! What is particular to Intugle's dialect, on either side.

use crate::support::*;

/// Opens a task, sends `events` with no blank line between them, and takes any cancel.
async fn agent_sending(events: Vec<Value>) -> Mock {
    Mock::agent(move |seen| {
        let created =
            json!({"type": "task.created", "task": {"id": uuid::Uuid::new_v4().to_string(), "state": "submitted"}});
        match seen.json()["method"] == "task/cancel" {
            true => Reply::status(204),
            false => [created]
                .iter()
                .chain(&events)
                .fold(Reply::sse(), |reply, event| reply.chunk(format!("data: {event}\n"))),
        }
    })
    .await
}

fn state(name: &str) -> Value {
    json!({"type": "task.updated", "task": {"state": name}})
}

#[tokio::test]
async fn a_send_reaches_intugle_with_all_that_it_requires() {
    let agent = agent_sending(vec![state("completed")]).await;
    let gateway = agent.fronted("intugle", "").await;
    let rpc = V1.send("hi").set("message.messageId", "m").part(json!({"data": {"camelKey": 1}}));
    let rpc = rpc.part(json!({"raw": "aMOp", "mediaType": "text/plain"}));
    let context = gateway.client().run("a", rpc).await.context;
    let seen = agent.last_call();
    let parts = json!([
        {"text": "hi", "media_type": "text/plain"},
        {"text": r#"{"camelKey":1}"#, "media_type": "application/json"},
        {"text": "hé", "media_type": "text/plain"},
    ]);
    let message = json!({"message_id": "m", "context_id": context, "role": "user", "parts": parts});
    assert_eq!((&seen.json()["method"], &seen.json()["params"]["message"]), (&json!("message/send"), &message));
    assert_contains(&seen.header("accept"), "text/event-stream");

    assert_eq!(gateway.client().run("a", V03.send("again").context(&context)).await.context, context);
    assert_eq!(agent.last_call().json()["params"]["message"]["context_id"], context);
    assert_ne!(gateway.client().run("a", V1.send("another")).await.context, context);
}

#[tokio::test]
async fn a_file_that_intugle_cannot_take_is_refused_before_it_is_called() {
    let agent = agent_sending(vec![state("completed")]).await;
    let gateway = agent.fronted("intugle", "").await;
    let files = [
        json!({"raw": "AAAA", "mediaType": "image/png"}),
        json!({"url": "https://files.invalid/a", "mediaType": "text/plain"}),
    ];
    for file in files {
        assert_eq!(gateway.client().call("a", V1.send("hi").part(file)).await.codes(), (200, -32005));
    }
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn steps_texts_unknown_events_and_errors_become_status_messages() {
    let step = json!({"id": "s1", "tool_name": "query", "msg": "Looking", "status": "partial", "type": "step"});
    let unknown = json!({"type": "usage.reported", "token_count": 7});
    let agent = agent_sending(vec![
        with(state("working"), json!({"message": {"parts": [{"data": step, "media_type": "application/json"}]}})),
        json!({"type": "message.updated", "message": {"parts": [{"text": "So far", "media_type": "text/plain"}]}}),
        unknown.clone(),
        json!({"type": "task.updated", "task": {"state": "failed", "error": "no such table"}}),
    ])
    .await;
    let gateway = agent.fronted("intugle", "").await;
    let expected = [
        ("working", "data", step),
        ("working", "text", json!("So far")),
        ("working", "data", unknown),
        ("failed", "text", json!("no such table")),
    ];
    for dialect in [V1, V03] {
        let events = gateway.client().call("a", dialect.stream("hi")).await.events();
        assert_eq!(events.len(), 5, "{events:?}");
        for (event, (state, key, content)) in events[1..].iter().zip(&expected) {
            let update = Outcome::of_event(dialect, event);
            assert_eq!((update.state.as_str(), &update.message["parts"][0][key]), (*state, content));
        }
    }
}

#[tokio::test]
async fn an_artifact_replaces_the_previous_one_only_when_it_supersedes_it() {
    let artifact = |text: &str, components: &[(u8, &str, &str)]| {
        let component = |(index, status, content): &(u8, &str, &str)| json!({"index": index, "type": "markdown", "status": status, "content": content});
        let metadata = json!({"ui_components": components.iter().map(component).collect::<Value>()});
        let part = json!({"text": text, "media_type": "text/plain"});
        json!({"parts": [with(part, json!({"metadata": (!components.is_empty()).then_some(metadata)}))]})
    };
    let named = |id: &str, text: &str| with(artifact(text, &[]), json!({"id": id}));
    let (draft, done) = ((1, "partial", "x"), (1, "completed", "xy"));
    let cases = [
        (vec![artifact("A", &[draft]), artifact("B", &[done])], "B"),
        (vec![artifact("A", &[done]), artifact("B", &[done, (2, "completed", "z")])], "B"),
        (vec![artifact("A", &[done]), artifact("B", &[(1, "completed", "other")])], "AB"),
        (vec![artifact("A", &[draft]), artifact("B", &[(2, "completed", "z")])], "AB"),
        (vec![artifact("A", &[draft, (2, "partial", "z")]), artifact("B", &[done])], "AB"),
        (vec![artifact("A", &[]), artifact("B", &[])], "AB"),
        (vec![named("one", "A"), named("two", "B"), named("one", "C")], "CB"),
    ];
    for (artifacts, expected) in cases {
        let events = artifacts.iter().map(|artifact| json!({"type": "artifact.updated", "artifact": artifact}));
        let agent = agent_sending(events.chain([state("completed")]).collect()).await;
        let gateway = agent.fronted("intugle", "").await;
        for rpc in [V1.send("hi"), V03.stream("hi")] {
            let outcome = gateway.client().run("a", rpc).await;
            assert_eq!(outcome.text(), expected, "{artifacts:?}");
            let components = |part: &Value| part["metadata"]["ui_components"].clone();
            assert_eq!(components(outcome.parts().pop().unwrap()), components(&artifacts[1]["parts"][0]));
        }
    }
}

#[tokio::test]
async fn any_2xx_to_a_cancel_is_success() {
    let agent = agent_sending(vec![state("input_required")]).await;
    let gateway = agent.fronted("intugle", "").await;
    for dialect in [V1, V03] {
        let asked = gateway.client().run("a", dialect.send("hi")).await;
        let canceled = gateway.client().run("a", dialect.cancel(&asked.task)).await;
        assert_eq!(
            (canceled.state.as_str(), &canceled.task, &canceled.context),
            ("canceled", &asked.task, &asked.context)
        );
        assert_eq!(agent.last_call().json()["params"], json!({"task_id": asked.task}));
    }
}

#[tokio::test]
async fn only_intugles_standard_error_codes_keep_their_number() {
    let agent = Mock::agent(|seen| {
        Reply::json(seen.failure(json!({"code": seen.text().parse::<i64>().unwrap(), "message": "its own words"})))
    })
    .await;
    let gateway = agent.fronted("intugle", "").await;
    for (code, expected) in [("-32602", -32602), ("-32001", -32603)] {
        for rpc in [V1.send(code), V03.stream(code)] {
            let answer = gateway.client().call("a", rpc).await;
            assert_eq!(answer.codes(), (200, expected));
            [code, "its own words"].iter().for_each(|text| assert_contains(&answer.text, text));
        }
    }
}

#[tokio::test]
async fn an_intugle_clients_json_text_reaches_other_agents_as_data() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let rpc = Intugle.send("hi").part(json!({"text": r#"{"snake_key":1.10}"#, "media_type": "application/json"}));
    gateway.client().run("a", rpc).await;
    assert_contains(&agent.last_call().body, r#""data":{"snake_key":1.10}"#);
}

#[tokio::test]
async fn an_intugle_client_gets_a_long_artifact_whole_without_a_copy_for_each_chunk() {
    const CHUNKS: usize = 10_000;
    let agent = Mock::agent(|seen| {
        let opening = seen.new_task("WORKING");
        let task = &opening["result"]["task"];
        let update = |kind: &str, fields| {
            seen.success(json!({kind: with(json!({"taskId": task["id"], "contextId": task["contextId"]}), fields)}))
        };
        let artifact = json!({"artifactId": "a", "parts": [{"text": "0123456789"}]});
        let chunk = |append: bool| update("artifactUpdate", json!({"artifact": artifact, "append": append}));
        let reply = Reply::sse().event(&opening).event(chunk(false));
        let reply = reply.repeat(format!("data: {}\n\n", chunk(true)), CHUNKS - 1);
        reply.event(update("statusUpdate", json!({"status": {"state": "TASK_STATE_COMPLETED"}})))
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let rpc = Intugle.send("hi");
    let answer = gateway.client().call("a", rpc.clone()).await;
    assert!(Outcome::of(&rpc, &answer).text() == "0123456789".repeat(CHUNKS));
    // A copy for each chunk would be 5,000 times the artifact.
    assert!(answer.text.len() < 200 * 10 * CHUNKS, "{} bytes", answer.text.len());
}

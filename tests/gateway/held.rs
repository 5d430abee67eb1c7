//! Tasks that the gateway holds, for agents that lack an operation.

use std::sync::{Arc, OnceLock};

use crate::{errors::own_error, support::*};

async fn intugle(text: &str, more: &str) -> (Mock, Gate, Gateway) {
    let gate = Gate::new();
    let agent = Mock::gated_intugle(text, &gate).await;
    let gateway = agent.fronted("intugle", more).await;
    (agent, gate, gateway)
}

/// A 1.0 agent whose card rules out streams. Its tasks work until the cell is set.
async fn polled() -> (Mock, Arc<OnceLock<()>>, Gateway) {
    let done = Arc::new(OnceLock::new());
    let is_done = done.clone();
    let agent = Mock::start(move |seen| {
        if seen.method == "GET" {
            let url = format!("http://{}/", seen.header("host"));
            let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
            let capabilities = json!({"streaming": false});
            return Reply::json(json!({"name": "a", "supportedInterfaces": [interface], "capabilities": capabilities}));
        }
        Reply::json(match seen.rpc_method().as_str() {
            "GetTask" if is_done.get().is_some() => seen.task("COMPLETED", "done"),
            "GetTask" | "SendMessage" => seen.task("WORKING", ""),
            _ => seen.failure(json!({"code": -32004, "message": "No streams here"})),
        })
    })
    .await;
    let gateway = agent.fronted("auto", "").await;
    (agent, done, gateway)
}

#[tokio::test]
async fn a_blocking_send_is_folded_kept_and_can_be_answered() {
    let agent = SampleAgent::start(Sample::Intugle).await;
    let mut gateway = Gateway::start(agent.config("a")).await;
    let client = gateway.client();
    for dialect in [V1, V03] {
        let chunks = client.run("a", dialect.send("chunks")).await;
        chunks.assert("completed", "c0 c1 c2 c3 c4 ");
        let asked = client.run("a", dialect.send("ask")).await.task;
        gateway.restart().await;
        client.run("a", dialect.get(&chunks.task)).await.assert("completed", "c0 c1 c2 c3 c4 ");
        assert_eq!(client.call("a", dialect.cancel(&chunks.task)).await.codes(), (200, -32002));
        assert_eq!(client.run("a", dialect.get(&asked)).await.state, "input-required");
        client.run("a", dialect.send("red").task(&asked)).await.assert("completed", "answer: red");
        client.run("a", dialect.get(&asked)).await.assert("completed", "answer: red");
    }
}

#[tokio::test]
async fn a_task_started_without_waiting_is_read_and_followed_with_one_call_to_the_agent() {
    let (agent, gate, gateway) = intugle("done", "").await;
    let client = gateway.client();
    let task = client.run("a", V03.send("go").without_waiting()).await.task;
    client.await_state("a", &task, "working").await;
    let followers = [client.follow("a", V1.subscribe(&task)).await, client.follow("a", V03.subscribe(&task)).await];
    gate.open();
    for follower in followers {
        follower.finish().await.assert("completed", "done");
    }
    client.run("a", V03.get(&task)).await.assert("completed", "done");
    assert_eq!(client.call("a", V1.subscribe(&task)).await.codes(), (200, -32004));
    assert_eq!(agent.calls().len(), 1);
    gateway.await_metric("open_streams", &[], 0.0).await;
}

#[tokio::test]
async fn a_cancel_reaches_the_agent_and_every_follower() {
    let (agent, _gate, gateway) = intugle("done", "").await;
    let client = gateway.client();
    let sender = client.follow("a", V03.stream("go")).await;
    let (task, subscriber) = (sender.task(), client.follow("a", V1.subscribe(&sender.task())).await);
    assert_eq!(client.run("a", V1.cancel(&task)).await.state, "canceled");
    assert_eq!(agent.last_call().json()["params"]["task_id"], task);
    for follower in [sender, subscriber] {
        assert_eq!(follower.finish().await.state, "canceled");
    }
    assert_eq!(client.run("a", V1.get(&task)).await.state, "canceled");
    eventually("the agent's stream is closed", async || agent.abandoned() == 1).await;
}

#[tokio::test]
async fn the_task_goes_on_and_keeps_its_slot_when_the_client_leaves() {
    let (agent, gate, gateway) = intugle("done", "[limits]\nin_flight = 1").await;
    for (subject, dialect) in [("a", V1), ("b", V03), ("c", Intugle)] {
        let client = gateway.caller(subject, "a2a:all");
        let task = client.follow("a", dialect.stream("go")).await.task();
        sleep_ms(200).await;
        own_error(&client.call("a", V1.send("another")).await, (429, -32000));
        gate.open();
        eventually("the slot is free", async || client.call("a", V1.get(&task)).await.status == 200).await;
        client.run("a", V1.get(&task)).await.assert("completed", "done");
    }
    assert_eq!(agent.sends().len(), 3);
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_does_not_slow_the_task() {
    let text = "x".repeat(12 << 20);
    let (_agent, gate, gateway) = intugle(&text, "").await;
    let task = gateway.client().run("a", V1.send("go").without_waiting()).await.task;
    let _unread = gateway.client().follow("a", V1.subscribe(&task)).await;
    gate.open();
    assert_eq!(gateway.client().await_state("a", &task, "completed").await.text().len(), text.len());
}

#[tokio::test]
async fn an_intugle_task_that_a_restart_interrupted_reads_as_failed() {
    let (agent, _gate, mut gateway) = intugle("done", "").await;
    let task = gateway.client().run("a", V1.send("go").without_waiting()).await.task;
    gateway.restart().await;
    let failed = gateway.client().await_state("a", &task, "failed").await;
    assert!(failed.message["parts"][0]["text"].is_string(), "no reason: {failed:?}");
    assert_eq!(agent.sends().len(), 1);
}

#[tokio::test]
async fn a_task_whose_stream_breaks_reads_as_failed() {
    let agent = SampleAgent::start(Sample::Intugle).await;
    let gateway = Gateway::start(agent.config("a")).await;
    let task = gateway.client().run("a", V1.send("crash").without_waiting()).await.task;
    gateway.client().await_state("a", &task, "failed").await;
}

#[tokio::test]
async fn a_task_too_large_or_too_old_is_cancelled_and_fails() {
    for (limit, produces) in [("limits.task_size = '16KiB'", true), ("limits.task_time = '1s'", false)] {
        let (agent, gate, gateway) = intugle(&"x".repeat(40_000), limit).await;
        let task = gateway.client().run("a", V1.send("go").without_waiting()).await.task;
        if produces {
            gate.open();
        }
        let failed = gateway.client().await_state("a", &task, "failed").await;
        assert!(failed.message["parts"][0]["text"].is_string(), "{limit} gave no reason");
        agent.await_cancel().await;
    }
}

#[tokio::test]
async fn an_agent_that_cannot_stream_is_polled_once_for_all_followers() {
    let (agent, done, gateway) = polled().await;
    let mut followers = vec![gateway.client().follow("a", V1.stream("go")).await];
    for dialect in [V1, V03].repeat(10) {
        followers.push(gateway.client().follow("a", dialect.subscribe(&followers[0].task())).await);
    }
    done.set(()).unwrap();
    let before = agent.calls().len();
    for follower in followers {
        follower.finish().await.assert("completed", "done");
    }
    assert!(agent.calls().len() - before <= 2, "more than one poller");
    assert_eq!(agent.sends().iter().map(Seen::rpc_method).collect::<Vec<_>>(), ["SendMessage"]);
}

#[tokio::test]
async fn a_polled_task_is_picked_up_after_a_restart() {
    let (agent, done, mut gateway) = polled().await;
    let task = gateway.client().follow("a", V03.stream("go")).await.task();
    gateway.restart().await;
    let follower = gateway.client().follow("a", V1.subscribe(&task)).await;
    done.set(()).unwrap();
    follower.finish().await.assert("completed", "done");
    assert_eq!(agent.sends().len(), 1);
}

#[tokio::test]
async fn a_translated_blocking_send_waits_although_the_agent_did_not() {
    let (_agent, done, gateway) = polled().await;
    done.set(()).unwrap();
    gateway.client().run("a", V03.send("go")).await.assert("completed", "done");
    gateway.client().run("a", V1.send("go")).await.assert("working", "");
}

#[tokio::test]
async fn reads_of_a_large_task_that_nobody_collects_are_shed_at_the_memory_budget() {
    let (_agent, gate, gateway) = intugle(&"x".repeat(12 << 20), "[server]\nmemory = '40MiB'").await;
    gate.open();
    let task = gateway.client().run("a", V1.send("go")).await.task;
    gateway.await_metric("buffered_bytes", &[], 0.0).await;
    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(gateway.client().open("a", V1.get(&task)).await);
    }
    assert_eq!(unread.iter().map(|reply| reply.head.status).collect::<Vec<_>>(), [200, 200, 200, 503]);
    drop(unread);
    gateway.await_metric("buffered_bytes", &[], 0.0).await;
    assert_eq!(gateway.client().run("a", V1.get(&task)).await.state, "completed");
}

#[tokio::test]
async fn a_client_is_kept_alive_until_a_held_tasks_first_event() {
    let agent = Mock::agent(|_| Reply::sse().flush_head().hang()).await;
    let gateway = agent.fronted("intugle", "").await;
    gateway.client().open("a", V03.stream("go")).await.read_until(": keep-alive").await;
}

#[tokio::test]
async fn an_answer_that_is_sent_whole_each_time_is_stored_about_once() {
    const WORDS: usize = 1000;
    let gate = Gate::new();
    let end = gate.clone();
    let agent = Mock::agent(move |_| {
        let start = Reply::sse().event(json!({"type": "task.created", "task": {"id": "t", "state": "submitted"}}));
        let so_far =
            |words| json!({"type": "message.updated", "message": {"parts": [{"text": "a wörd \"".repeat(words)}]}});
        let said = (1..=WORDS).fold(start, |reply, words| reply.event(so_far(words)));
        said.wait(&end).event(json!({"type": "task.updated", "task": {"state": "completed"}}))
    })
    .await;
    let gateway = agent.fronted("intugle", "").await;
    // This client does not read, so it falls behind and is then served from the store.
    let slow = gateway.client().open("a", V1.stream("go")).await;
    let length = |event: &Value| event.pointer("/status/message/parts/0/text")?.as_str().map(str::len);
    let has_all = async || length(&gateway.client().call("a", V1.get("t")).await.result()) == Some(9 * WORDS);
    eventually("the agent has said it all", has_all).await;
    assert!(gateway.metric("store_size_bytes", &[]).await < 500_000.0, "each event in full would take 5 MB");

    gate.open();
    let events = slow.rest().await.events();
    let lengths: Vec<_> = events.iter().filter_map(|event| length(&event["result"]["statusUpdate"])).collect();
    assert!(lengths.iter().copied().take(WORDS).eq((1..=WORDS).map(|words| 9 * words)), "{lengths:?}");
    eventually("only the task is left", async || gateway.metric("store_size_bytes", &[]).await < 30_000.0).await;
}

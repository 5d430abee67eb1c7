//! Several addresses for one agent: who gets new work, and where follow-ups go.

use std::{
    cell::RefCell,
    collections::HashSet,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use futures_util::future::join_all;

use crate::{errors::own_error, support::*};

fn config(urls: impl IntoIterator<Item = String>) -> String {
    format!("[agents.a]\ndialect = '1.0'\nurl = {:?}\n", urls.into_iter().collect::<Vec<_>>())
}

async fn three_samples() -> (Vec<SampleAgent>, Gateway) {
    let replicas = join_all([Sample::V1; 3].map(SampleAgent::start)).await;
    let gateway = Gateway::start(config(replicas.iter().map(SampleAgent::url)) + NO_RATE_LIMIT).await;
    (replicas, gateway)
}

async fn tasks_at(replica: &SampleAgent, filter: Value) -> u64 {
    replica.direct().list("/", filter).await["totalSize"].as_u64().unwrap()
}

#[tokio::test]
async fn idle_replicas_take_turns_and_a_context_stays_where_it_began() {
    let (replicas, gateway) = three_samples().await;
    let mut contexts = Vec::new();
    for _ in 0..6 {
        contexts.push(gateway.client().run("a", V1.send("echo hi")).await.context);
    }
    assert_eq!(join_all(replicas.iter().map(|replica| tasks_at(replica, json!({})))).await, [2, 2, 2]);
    for context in contexts {
        for dialect in [V03, V1, Intugle] {
            gateway.client().run("a", dialect.send("echo again").context(&context)).await;
        }
        let counts = join_all(replicas.iter().map(|replica| tasks_at(replica, json!({"contextId": context})))).await;
        assert!(counts.contains(&4), "{counts:?}");
    }
}

#[tokio::test]
async fn new_work_avoids_a_busy_replica() {
    let (replicas, gateway) = three_samples().await;
    let _open = gateway.client().follow("a", V1.stream("wait")).await;
    for _ in 0..6 {
        gateway.client().run("a", V1.send("echo hi")).await;
    }
    let mut counts = join_all(replicas.iter().map(|replica| tasks_at(replica, json!({})))).await;
    counts.sort_unstable();
    assert_eq!(counts, [1, 3, 3]);
}

#[tokio::test]
async fn every_acknowledged_task_is_found_after_kills_under_load_and_a_reordering() {
    let (replicas, mut gateway) = three_samples().await;
    let (client, acknowledged) = (gateway.client(), RefCell::new(Vec::new()));
    let ask = async || {
        let rpc = V1.send("ask");
        if let Some(answer) = client.rpc("a", &rpc).try_send().await {
            acknowledged.borrow_mut().push(Outcome::of(&rpc, &answer).task);
        }
    };
    under_load(ask, async {
        for _ in 0..3 {
            let enough = acknowledged.borrow().len() + 30;
            eventually("more tasks", async || acknowledged.borrow().len() >= enough).await;
            gateway.restart().await;
        }
    })
    .await;
    gateway.reconfigure(config([1, 2, 0].map(|index| replicas[index].url())));
    gateway.reload().await;
    let tasks = acknowledged.take();
    for task in &tasks {
        assert_eq!(client.run("a", V03.get(task)).await.state, "input-required");
    }
    gateway.restart().await;
    for task in &tasks {
        client.run("a", V1.send("red").task(task)).await.assert("completed", "answer: red");
    }
}

#[tokio::test]
async fn a_dead_replica_loses_new_work_and_returns_by_itself() {
    let (mut replicas, gateway) = three_samples().await;
    let client = gateway.client();
    for _ in 0..3 {
        client.run("a", V1.send("ask")).await;
    }
    let stranded = replicas[0].direct().listed_ids("/", json!({})).await.remove(0);
    replicas[0].stop().await;
    eventually("it is ejected", async || {
        client.ping("a").await;
        gateway.metric("upstream_healthy", &[("agent", "a")]).await == 2.0
    })
    .await;
    for _ in 0..6 {
        client.run("a", V1.send("echo hi")).await.assert("completed", "hi");
    }
    own_error(&client.call("a", V1.get(&stranded)).await, (502, -32603));
    replicas[0].resume();
    gateway.await_metric("upstream_healthy", &[("agent", "a")], 3.0).await;
    for _ in 0..3 {
        client.ping("a").await;
    }
    assert_eq!(tasks_at(&replicas[0], json!({})).await, 1);
}

#[tokio::test]
async fn a_send_moves_to_another_replica_only_if_none_of_it_went_out() {
    let (closed, healthy) = (ClosedPort::new(), Mock::trusting("COMPLETED").await);
    let gateway = Gateway::start(config([closed.url(), healthy.url()])).await;
    for _ in 0..4 {
        assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    }
    let breaking = join_all((0..3).map(|_| Mock::agent(|_| Reply::raw("")))).await;
    let gateway = Gateway::start(config(breaking.iter().map(Mock::url))).await;
    for rpc in [V1.send("hi"), V1.stream("hi"), V03.send("hi")] {
        assert_eq!(gateway.client().call("a", rpc).await.codes(), (502, -32603));
    }
    let sent: Vec<_> = breaking.iter().flat_map(Mock::sends).map(|seen| seen.task_id()).collect();
    assert_eq!((sent.len(), sent.iter().collect::<HashSet<_>>().len()), (3, 3));
}

#[tokio::test]
async fn a_read_and_a_cancel_are_retried() {
    let failed_last_time = AtomicBool::new(false);
    let agent = Mock::agent(move |seen| match !seen.is_send() && !failed_last_time.fetch_xor(true, SeqCst) {
        true => Reply::raw(""),
        false => Reply::json(seen.task("INPUT_REQUIRED", "")),
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let task = gateway.client().run("a", V1.send("hi")).await.task;
    for rpc in [V1.get(&task), V03.cancel(&task)] {
        assert_eq!(gateway.client().run("a", rpc).await.task, task);
    }
    assert_eq!(agent.calls().len(), 5);
    assert_eq!(gateway.metric("upstream_retries_total", &[("agent", "a")]).await, 2.0);
}

#[tokio::test]
async fn another_replica_stands_in_only_with_shared_state() {
    for (shared, expected) in [(false, (502, -32603)), (true, (200, 0))] {
        let (first, second) = (Mock::trusting("INPUT_REQUIRED").await, Mock::trusting("INPUT_REQUIRED").await);
        let mut gateway = Gateway::start(config([first.url()]) + &format!("shared_state = {shared}")).await;
        let task = gateway.client().run("a", V1.send("hi")).await.task;
        gateway.reconfigure(config([second.url()]));
        gateway.reload().await;
        for rpc in [V1.get(&task), V1.send("more").task(&task)] {
            assert_eq!(gateway.client().call("a", rpc).await.codes(), expected, "{shared}");
        }
        assert_eq!((first.calls().len(), second.calls().len()), (1, if shared { 2 } else { 0 }));
    }
}

#[tokio::test]
async fn a_session_header_is_minted_for_each_context_and_outlives_a_restart() {
    let agent = Mock::trusting("INPUT_REQUIRED").await;
    let mut gateway = agent.fronted("1.0", "session_header = 'X-Session'").await;
    let (client, session) = (gateway.client(), || agent.last_call().header("x-session"));
    let first = client.run("a", V1.send("hi")).await;
    let minted = session();
    // AWS AgentCore takes no shorter one.
    assert!(minted.len() >= 33, "{minted:?}");
    client.rpc("a", &V1.send("hi")).header("x-session", &minted).send().await;
    assert!(!session().is_empty() && !session().contains(&minted));
    gateway.restart().await;
    let (task, context) = (&first.task, &first.context);
    for rpc in [V1.get(task), V03.send("more").task(task), V1.send("next").context(context), V1.cancel(task)] {
        client.run("a", rpc.clone()).await;
        assert_eq!(session(), minted, "{}", rpc.body);
    }
}

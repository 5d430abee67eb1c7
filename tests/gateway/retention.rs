//! The embedded store as an operator meets it: expiry, its size limit and its lock.

use crate::{errors::own_error, support::*};

#[tokio::test]
async fn an_unused_task_expires_but_its_context_is_kept_longer() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", "client_contexts = true\n[store]\nretention = '3s'").await;
    let alice = gateway.client();
    let (unused, used) = (alice.run("a", V1.send("hi").context("mine")).await, alice.run("a", V1.send("hi")).await);
    for _ in 0..20 {
        sleep_ms(250).await;
        assert_eq!(alice.call("a", V1.get(&used.task)).await.codes(), (200, 0));
    }
    assert_eq!(alice.call("a", V1.get(&unused.task)).await.codes(), (200, -32001));
    assert_eq!(alice.listed_ids("a", json!({})).await, [used.task]);
    assert_eq!(gateway.caller("bob", "a2a:all").call("a", V1.send("hi").context("mine")).await.codes(), (200, -32602));
    assert_eq!(alice.call("a", V1.send("hi").context("mine")).await.codes(), (200, 0));
}

#[tokio::test]
async fn a_context_expires_only_when_unused_and_then_goes_to_nobody_else() {
    let agent = Mock::remembering().await;
    let gateway = agent.fronted("1.0", "[store]\ncontext_retention = '2s'").await;
    let say = async |caller, text, context| {
        gateway.caller(caller, "a2a:all").run("a", V1.send(text).context(context)).await.text()
    };
    let unused = gateway.client().run("a", V1.send("secret")).await.context;
    let used = gateway.client().run("a", V1.send("first")).await.context;
    say("alice", "one", "named").await;
    for _ in 0..12 {
        sleep_ms(250).await;
        assert!(say("alice", "more", &used).await.starts_with("first|"));
    }
    assert_eq!((say("bob", "hi", &unused).await, say("alice", "hi", &unused).await), ("hi".into(), "hi".into()));
    assert_eq!(say("alice", "two", "named").await, "one|two");
}

#[tokio::test]
async fn a_store_that_contexts_have_filled_empties_by_itself() {
    let agent = Mock::trusting("COMPLETED").await;
    let store = "[store]\nmax_size = '16KiB'\nretention = '2s'\ncontext_retention = '2s'";
    let gateway = agent.fronted("1.0", &format!("{store}{NO_RATE_LIMIT}")).await;
    while gateway.client().ping("a").await.status == 200 {}
    eventually("it is empty", async || gateway.metric("store_size_bytes", &[]).await < 1000.0).await;
    assert_eq!(gateway.client().ping("a").await.status, 200);
}

#[tokio::test]
async fn a_second_process_is_refused_the_store() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", "").await;
    let task = gateway.client().run("a", V1.send("hi")).await.task;
    let second = gateway.setup.run(&["serve"]).await;
    assert!(!second.status.success());
    assert_contains(&String::from_utf8_lossy(&second.stderr), "another process");
    assert_eq!(gateway.client().call("a", V1.get(&task)).await.codes(), (200, 0));
}

#[tokio::test]
async fn a_full_store_refuses_new_tasks_and_still_reads() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", &format!("[store]\nmax_size = '16KiB'{NO_RATE_LIMIT}")).await;
    let first = gateway.client().run("a", V1.send("hi")).await.task;
    eventually("the store is full", async || gateway.client().ping("a").await.status != 200).await;
    let (before, refused) = (agent.calls().len(), gateway.client().ping("a").await);
    own_error(&refused, (503, -32000));
    assert_ne!(refused.header("retry-after"), "");
    assert_eq!(agent.calls().len(), before, "the agent started a task that could not be recorded");
    assert_eq!(gateway.client().call("a", V1.get(&first)).await.codes(), (200, 0));
    assert_eq!(gateway.caller("bob", "a2a:all").call("a", V1.get(&first)).await.codes(), (200, -32001));
}

//! The sample agents by themselves. The translation tests mean something only as long as these are strict.

use crate::support::*;

/// The dialect that a sample's own clients speak.
pub fn native(sample: Sample) -> Dialect {
    match sample {
        Sample::V1 => V1,
        Sample::V03 => V03,
        Sample::AgenticStar => Star,
        Sample::Intugle => Intugle,
    }
}

#[tokio::test]
async fn each_answers_its_own_dialect_and_says_that_it_is_a_sample() {
    for agent in SampleAgent::all().await.0 {
        let (client, path, dialect) = (agent.direct(), agent.sample.path(), native(agent.sample));
        assert_contains(&client.get("/.well-known/agent-card.json").send().await.text, "A sample");
        assert_contains(&client.run(path, dialect.stream("hello")).await.text(), "a sample agent");
        client.run(path, dialect.send("chunks")).await.assert("completed", "c0 c1 c2 c3 c4 ");
        let asked = client.run(path, dialect.stream("ask")).await;
        assert_eq!(asked.state, "input-required");
        let answer = dialect.stream("blue");
        let answer = if dialect == Star { answer.context(&asked.context) } else { answer.task(&asked.task) };
        client.run(path, answer).await.assert("completed", "answer: blue");
        assert!(client.open(path, dialect.stream("crash")).await.rest().await.broken);
    }
}

#[tokio::test]
async fn each_refuses_every_other_dialect() {
    for agent in SampleAgent::all().await.0 {
        for dialect in Dialect::ALL.into_iter().filter(|dialect| *dialect != native(agent.sample)) {
            let answer = agent.direct().call(agent.sample.path(), dialect.stream("echo hi")).await;
            assert_ne!(answer.codes().1, 0, "{:?} took {dialect:?}", agent.sample);
        }
    }
}

#[tokio::test]
async fn each_refuses_a_field_in_another_dialects_spelling() {
    for agent in SampleAgent::all().await.0 {
        let dialect = native(agent.sample);
        let key = dialect.pick("message.context_id", "message.context_id", "message.contextId");
        let part = dialect.pick(json!({"kind": "text", "text": "x"}), json!({"text": "x"}), json!({"text": "x"}));
        for rpc in [dialect.send("echo hi").set(key, "c"), dialect.send("echo hi").part(part)] {
            assert_eq!(agent.direct().call(agent.sample.path(), rpc).await.codes(), (200, -32602));
        }
    }
}

#[tokio::test]
async fn the_vendors_samples_need_their_token() {
    for agent in SampleAgent::all().await.0 {
        let answer = agent.direct().bearer("wrong").call(agent.sample.path(), native(agent.sample).send("echo")).await;
        assert_eq!(answer.status, if agent.sample.needs_token() { 401 } else { 200 });
    }
}

#[tokio::test]
async fn a_stopped_sample_comes_back_without_its_tasks() {
    let mut agent = SampleAgent::start(Sample::V1).await;
    let task = agent.direct().run("/", V1.send("echo hi")).await.task;
    agent.direct().run("/", V1.get(&task)).await.assert("completed", "hi");
    agent.stop().await;
    assert!(tokio::net::TcpStream::connect(agent.address).await.is_err());
    agent.resume();
    assert_eq!(agent.direct().call("/", V1.get(&task)).await.codes(), (200, -32001));
}

#[tokio::test]
async fn the_samples_of_both_versions_notify_a_webhook() {
    for (sample, key) in [(Sample::V1, "taskPushNotificationConfig"), (Sample::V03, "pushNotificationConfig")] {
        let (agent, receiver) = (SampleAgent::start(sample).await, Mock::start(|_| Reply::status(200)).await);
        let config = json!({"url": receiver.url() + "/hook", "token": "t"});
        agent.direct().run("/", native(sample).send("echo hi").set(&format!("configuration.{key}"), config)).await;
        let is_last = |seen: &Seen| seen.body.to_lowercase().contains("completed\"");
        eventually("the last notification", async || receiver.calls().iter().any(is_last)).await;
        assert_eq!(receiver.last_call().header("x-a2a-notification-token"), "t");
    }
}

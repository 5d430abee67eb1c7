//! A group is an agent to its clients, whatever its members speak.

use futures_util::future::join_all;

use crate::{errors::own_error, support::*};

const STRATEGIES: [&str; 3] = ["all", "first", "fallback"];
const MEMBERS: [&str; 3] = ["modern", "classic", "intugle"];

/// Three dialects, in a group named after each strategy.
pub async fn mixed_groups() -> (Vec<SampleAgent>, String) {
    let agents = join_all([Sample::V1, Sample::V03, Sample::Intugle].map(SampleAgent::start)).await;
    let tables = agents.iter().map(|agent| agent.config(agent.sample.name()));
    let groups = STRATEGIES.map(|name| format!("[groups.{name}]\nmembers = {MEMBERS:?}\nstrategy = '{name}'\n"));
    let config = tables.chain(groups).collect();
    (agents, config)
}

pub fn member_of(artifact: &Value) -> &str {
    artifact["metadata"]["fanOut"]["member"].as_str().unwrap_or_else(|| panic!("no member: {artifact}"))
}

fn answers(strategy: &str) -> usize {
    if strategy == "all" { MEMBERS.len() } else { 1 }
}

#[tokio::test]
async fn every_client_sends_streams_gets_and_lists_under_every_strategy() {
    let (_agents, config) = mixed_groups().await;
    let gateway = Gateway::start(config).await;
    for group in STRATEGIES {
        for dialect in Dialect::ALL {
            let client = gateway.caller(&format!("{dialect:?}"), "a2a:all");
            for rpc in [dialect.send("echo hi"), dialect.stream("echo hi")] {
                let (outcome, expected) = (client.run(group, rpc).await, "hi".repeat(answers(group)));
                outcome.assert("completed", &expected);
                client.run(group, V03.get(&outcome.task)).await.assert("completed", &expected);
                assert!(client.listed_ids(group, json!({})).await.contains(&outcome.task));
                assert_eq!(gateway.client().call(group, V1.get(&outcome.task)).await.codes(), (200, -32001));
            }
            assert_eq!(client.listed_ids(group, json!({})).await.len(), 2);
        }
    }
}

#[tokio::test]
async fn every_client_cancels_and_subscribers_see_it() {
    let (agents, config) = mixed_groups().await;
    let gateway = Gateway::start(config).await;
    let client = gateway.client();
    let working = async || agents[0].direct().listed_ids("/", json!({"status": "TASK_STATE_WORKING"})).await.len();
    for group in STRATEGIES {
        for dialect in Dialect::ALL {
            let sender = client.follow(group, dialect.stream("wait")).await;
            let subscriber = client.follow(group, dialect.pick(V03, V1, V1).subscribe(&sender.task())).await;
            eventually("the member works", async || working().await == 1).await;
            assert_eq!(client.run(group, dialect.cancel(&sender.task())).await.state, "canceled");
            for follower in [sender, subscriber] {
                assert_eq!(follower.finish().await.state, "canceled", "{group} {dialect:?}");
            }
            eventually("the member stops", async || working().await == 0).await;
        }
    }
}

#[tokio::test]
async fn members_that_ask_are_answered_in_turn() {
    let (_agents, config) = mixed_groups().await;
    let gateway = Gateway::start(config).await;
    for group in STRATEGIES {
        for dialect in [V1, V03, Intugle] {
            let mut outcome = gateway.client().run(group, dialect.send("ask")).await;
            let (task, colours) = (outcome.task.clone(), &["red", "green", "blue"][..answers(group)]);
            for colour in colours {
                assert_eq!(outcome.state, "input-required", "{group} {dialect:?}");
                assert_contains(&outcome.message.to_string(), "which colour?");
                outcome = gateway.client().run(group, dialect.send(colour).task(&task)).await;
            }
            assert_eq!((&outcome.task, outcome.state.as_str()), (&task, "completed"));
            let whole = gateway.client().run(group, V1.get(&task)).await;
            assert_eq!(whole.artifacts.len(), colours.len(), "{whole:?}");
            colours.iter().for_each(|colour| assert_contains(&whole.text(), &format!("answer: {colour}")));
        }
    }
}

#[tokio::test]
async fn each_artifact_names_its_member_and_a_stream_has_one_final_event() {
    let (_agents, config) = mixed_groups().await;
    let gateway = Gateway::start(config).await;
    for (text, expected) in [("chunks", "c0 c1 c2 c3 c4 "), ("reply", "direct reply")] {
        let rpc = V03.stream(text);
        let answer = gateway.client().call("all", rpc.clone()).await;
        let finals: Vec<_> = answer.events().iter().map(|event| event["result"]["final"] == true).collect();
        assert_eq!(finals.iter().position(|is_final| *is_final), Some(finals.len() - 1));
        let streamed = Outcome::of(&rpc, &answer);
        let stored = gateway.client().run("all", V1.get(&streamed.task)).await;
        for outcome in [streamed, stored] {
            outcome.assert("completed", &expected.repeat(3));
            for member in MEMBERS {
                assert_eq!(outcome.artifacts.iter().filter(|artifact| member_of(artifact) == member).count(), 1);
                assert_eq!(outcome.metadata["fanOut"]["members"][member]["state"], "completed", "{outcome:?}");
            }
        }
    }
    let labels = [("group", "all"), ("member", "classic")];
    gateway.await_metric("fanout_members_total", &labels, 2.0).await;
}

#[tokio::test]
async fn a_later_message_continues_each_members_own_context() {
    let members = [Mock::trusting("COMPLETED").await, Mock::trusting("COMPLETED").await];
    let config = members[0].config("a", "1.0") + &members[1].config("b", "1.0") + "[groups.g]\nmembers = ['a', 'b']";
    let mut gateway = Gateway::start(config + "\nclient_contexts = true").await;
    let first = gateway.client().run("g", V1.send("one")).await;
    gateway.restart().await;
    let second = gateway.client().run("g", V03.send("two").context(&first.context)).await;
    assert!(second.context == first.context && second.task != first.task);
    let bobs = gateway.caller("bob", "a2a:all").call("g", V1.send("three").context(&first.context)).await;
    assert_eq!(bobs.codes(), (200, -32602));
    for sends in members.iter().map(Mock::sends) {
        assert_eq!(sends.len(), 2);
        assert_eq!(sends[1].json()["params"]["message"]["contextId"], sends[0].context_id());
    }
}

#[tokio::test]
async fn a_caller_needs_every_members_scopes_and_is_counted_once() {
    let agent = Mock::trusting("COMPLETED").await;
    let members = ["a", "b"].map(|name| agent.config(name, "1.0") + &format!("scopes = ['{name}']\n")).concat();
    let gateway = Gateway::start(members + "[groups.g]\nmembers = ['a', 'b']\n[limits]\nrate = '1/h'\nburst = 2").await;
    own_error(&gateway.caller("bob", "a2a:all a").ping("g").await, (403, -32000));
    assert!(agent.calls().is_empty());
    for status in [200, 200, 429] {
        assert_eq!(gateway.caller("alice", "a2a:all a b").ping("g").await.status, status);
    }
    assert_eq!(agent.sends().len(), 4);
}

#[tokio::test]
async fn a_groups_card_has_its_members_skills() {
    let (_agents, config) = SampleAgent::all().await;
    let gateway = Gateway::start(config + "[groups.g]\nmembers = ['modern', 'star']").await;
    let card = async || gateway.anonymous().get("/agents/g/.well-known/agent-card.json").send().await;
    eventually("both members' skills", async || {
        let skills = card().await.json()["skills"].to_string();
        skills.contains("scenarios") && skills.contains("execute_task")
    })
    .await;
    assert!(card().await.json()["url"].as_str().unwrap().ends_with("/agents/g"));
}

#[tokio::test]
async fn a_groups_task_survives_its_client_and_a_restart() {
    let (_agents, config) = mixed_groups().await;
    let mut gateway = Gateway::start(config + "[groups.g]\nmembers = ['modern', 'classic']").await;
    let (client, both) = (gateway.client(), "c0 c1 c2 c3 c4 ".repeat(2));
    let left = client.follow("g", V1.stream("slow")).await.task();
    client.await_state("g", &left, "completed").await.assert("completed", &both);
    let asked = client.run("fallback", V1.send("ask")).await.task;
    let mut interrupted = client.follow("g", V1.stream("slow")).await;
    interrupted.until(|so_far| so_far.artifacts.len() == 2).await;
    gateway.restart().await;
    client.await_state("g", &interrupted.task(), "completed").await.assert("completed", &both);
    client.run("fallback", V1.send("red").task(&asked)).await.assert("completed", "answer: red");
}

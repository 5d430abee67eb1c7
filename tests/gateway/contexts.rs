//! Private contexts: each caller has names of their own, whatever the store knows.

use std::time::Duration;

use a2a_gateway::store::{self, Change, Location, Opening, Purpose};
use futures_util::TryStreamExt;

use crate::{groups::mixed_groups, support::*, webhooks::relaying};

const NAME: &str = "thread-1";

async fn say(gateway: &Gateway, caller: &str, text: &str, context: &str) -> String {
    let outcome = gateway.caller(caller, "a2a:all").run("a", V1.send(text).context(context)).await;
    assert_eq!(outcome.context, context);
    outcome.text()
}

/// Every value of a `contextId`, at any depth.
fn contexts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(contexts_in).collect(),
        Value::Object(members) => {
            let own = members.get("contextId").and_then(Value::as_str);
            own.into_iter().chain(members.values().flat_map(contexts_in)).collect()
        }
        _ => Vec::new(),
    }
}

#[track_caller]
fn assert_only_named(values: Vec<Value>) {
    let values = Value::from(values);
    let contexts = contexts_in(&values);
    assert!(!contexts.is_empty() && contexts.iter().all(|context| *context == NAME), "{values}");
}

#[tokio::test]
async fn two_callers_use_one_name_and_keep_it_when_the_store_is_lost() {
    let agent = Mock::remembering().await;
    let gateway = agent.fronted("1.0", "").await;
    assert_eq!([say(&gateway, "alice", "a", NAME).await, say(&gateway, "bob", "b", NAME).await], ["a", "b"]);
    let empty = agent.fronted("1.0", "").await;
    assert_eq!([say(&empty, "bob", "c", NAME).await, say(&empty, "alice", "d", NAME).await], ["b|c", "a|d"]);
    // Agents keep conversations under this id, so no later version may derive another.
    assert_eq!(agent.last_call().context_id(), "98189142-f9c6-48a7-a5c0-76a6aa181342");
}

#[tokio::test]
async fn a_named_conversation_with_a_group_outlives_the_store_too() {
    let agent = Mock::remembering().await;
    let mut heard = Vec::new();
    for (caller, text) in [("alice", "a"), ("bob", "b"), ("alice", "c")] {
        let gateway = agent.fronted("1.0", "[groups.g]\nmembers = ['a']").await;
        heard.push(gateway.caller(caller, "a2a:all").run("g", V1.send(text).context(NAME)).await.text());
    }
    assert_eq!(heard, ["a", "b", "a|c"]);
}

#[tokio::test]
async fn a_claim_at_an_agent_that_is_gone_opens_nothing_at_another() {
    let (gone, agent) = (Mock::remembering().await, Mock::remembering().await);
    let mut first = gone.fronted("1.0", "client_contexts = true").await;
    say(&first, "bob", "hi", NAME).await;
    first.kill().await;
    let store = format!("[store]\nurl = 'file:{}'", first.setup.path("state").display());
    let gateway = Gateway::start(agent.config("b", "1.0") + &store).await;
    gateway.caller("bob", "a2a:all").run("b", V1.send("hi").context(NAME)).await;
    assert_ne!(agent.last_call().context_id(), NAME);
}

#[tokio::test]
async fn a_context_that_the_agent_made_is_passed_on_only_for_its_caller() {
    let agent = Mock::remembering().await;
    let gateway = agent.fronted("1.0", "").await;
    let made = gateway.client().run("a", V1.send("secret")).await.context;
    assert_eq!(say(&gateway, "bob", "hi", &made).await, "hi");
    assert_eq!(say(&gateway, "alice", "more", &made).await, "secret|more");
    assert_eq!(agent.last_call().context_id(), made);
}

#[tokio::test]
async fn the_client_sees_its_own_name_from_every_agent_and_group() {
    let (_agents, config) = mixed_groups().await;
    let star = SampleAgent::start(Sample::AgenticStar).await;
    let gateway = Gateway::start(config + &star.config("star") + NO_RATE_LIMIT).await;
    let client = gateway.client();
    for name in ["modern", "classic", "star", "intugle", "all"] {
        for dialect in [V1, V03] {
            eprintln!("{name} {dialect:?}");
            let asked = client.call(name, dialect.stream("ask").context(NAME)).await;
            let task = Outcome::of(&dialect.stream("ask"), &asked).task;
            assert_only_named(asked.events());
            assert_only_named(vec![client.call(name, dialect.get(&task)).await.result()]);
            assert_only_named(vec![client.call(name, dialect.send("red").task(&task)).await.result()]);

            let waiting = client.follow(name, dialect.stream("wait").context(NAME)).await;
            let subscribed = client.open(name, dialect.subscribe(&waiting.task())).await;
            assert_only_named(vec![client.call(name, dialect.cancel(&waiting.task())).await.result()]);
            assert_only_named([waiting.stream.rest().await.events(), subscribed.rest().await.events()].concat());
        }
        client.run(name, V1.send("echo elsewhere")).await;
        let [all, named] = [json!({}), json!({"contextId": NAME})].map(|filter| client.list(name, filter));
        let (all, named) = (all.await, named.await);
        assert_eq!(all["totalSize"], named["totalSize"].as_u64().unwrap() + 1, "{name}");
        assert_only_named(vec![named]);
        for binding in Binding::ALL {
            let exchange = client.over(binding, name, V1.stream("echo").context(NAME)).await;
            assert_only_named(exchange.results);
        }
    }
}

#[tokio::test]
async fn a_webhook_gets_the_clients_name() {
    let (_agents, config) = mixed_groups().await;
    let gateway = relaying(config).await;
    for name in ["modern", "classic", "intugle", "all"] {
        for dialect in [V1, V03] {
            let receiver = Mock::start(|_| Reply::status(200)).await;
            let send = dialect.send("echo hi").context(NAME).webhook(json!({"url": receiver.url()}));
            gateway.client().run(name, send).await;
            let has_ended = async || receiver.calls().iter().any(|seen| seen.body.to_lowercase().contains("completed"));
            eventually("the last notification", has_ended).await;
            assert_only_named(receiver.calls().iter().map(Seen::json).collect());
        }
    }
}

#[tokio::test]
async fn only_the_context_field_differs_from_what_passes_directly() {
    const STREAM: &str = concat!(
        ": hello\r\n\r\nid: 1\r\ndata: {\"jsonrpc\":\"2.0\",  \"id\":\"r1\",\"result\":{\"task\":{\"id\":\"ID\",\r\n",
        "data: \"contextId\" : \"CONTEXT\",\"n\":1.10,\"status\":{\"state\":\"TASK_STATE_WORKING\"}}}}\r\n\r\n",
        "data: {\"result\":{\"artifactUpdate\":{\"taskId\":\"ID\",\"context_id\":\"CONTEXT\",\"artifact\":",
        "{\"artifactId\":\"x\",\"parts\":[{\"data\":{\"contextId\":\"ID\"}}]}}}}\n\n",
        "event: odd\ndata: not JSON\n\n",
        "data: {\"result\":{\"future\":{},\"contextId\":\"CONTEXT\"}}\n\n",
    );
    let stream = |context: &str, id: &str| STREAM.replace("CONTEXT", context).replace("ID", id);
    let agent = Mock::agent(move |seen| {
        let bytes = stream(&seen.context_id(), &seen.context_id());
        bytes.as_bytes().chunks(37).fold(Reply::sse(), Reply::chunk)
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let rpc = V1.stream(NAME).context(NAME).set("metadata", json!({"contextId": NAME}));
    let body = serde_json::to_string_pretty(&rpc.body).unwrap();
    let answer = gateway.client().rpc("a", &rpc).body(body.clone()).send().await;
    let derived = agent.last_call().context_id();
    assert_eq!(answer.text, stream(NAME, &derived));
    assert_eq!(agent.last_call().body, body.replacen(&format!("Id\": \"{NAME}"), &format!("Id\": \"{derived}"), 1));
}

#[tokio::test]
async fn no_spelling_of_the_field_takes_a_name_to_the_agent() {
    let agent =
        Mock::agent(|seen| Reply::json(seen.success(json!({"contextId": seen.json()["params"]["contextId"]})))).await;
    let gateway = agent.fronted("1.0", &format!("extension_methods = ['x/history']{NO_RATE_LIMIT}")).await;
    for rpc in [V1.send("hi"), V03.send("hi"), V1.call("x/history", json!({"message": {"parts": [{"text": "hi"}]}}))] {
        for key in ["contextId", "context_id", "ContextID", r"c\u006fntextId", "sessionId", "session_id"] {
            for rpc in [rpc.clone().set("KEY", "VALUE"), rpc.clone().set("KEY", "VALUE").context("VALUE")] {
                let body = rpc.body.to_string().replace("KEY", key).replace("VALUE", r"th\u0072ead-1");
                let before = agent.calls().len();
                gateway.client().rpc("a", &rpc).body(body.clone()).send().await;
                assert_eq!(agent.calls().len(), before + 1, "{body}");
                assert_lacks(&agent.last_call().json().to_string(), NAME);
            }
        }
    }
    let extension = V1.call("x/history", json!({"contextId": NAME}));
    assert_eq!(gateway.client().call("a", extension).await.result(), json!({"contextId": NAME}));
}

#[tokio::test]
async fn what_agentic_star_makes_for_a_name_is_found_under_that_name() {
    let agent = SampleAgent::start(Sample::AgenticStar).await;
    let older = agent.direct().run(agent.sample.path(), Star.send("echo private")).await.context;
    let mut gateway = Gateway::start(agent.config("a")).await;
    for name in [NAME, &older] {
        assert_eq!(
            [say(&gateway, "alice", "echo 1", name).await, say(&gateway, "bob", "echo 2", name).await],
            ["1", "2"]
        );
        gateway.restart().await;
        gateway.client().run("a", Intugle.send("echo 3").context(name)).await.assert("completed", "13");
        assert_eq!(say(&gateway, "bob", "echo 4", name).await, "24");
    }
}

#[tokio::test]
async fn names_are_passed_on_to_an_agent_that_isolates_callers_itself() {
    let agent = Mock::remembering().await;
    let gateway = agent.fronted("1.0", "isolation = 'agent'").await;
    assert_eq!([say(&gateway, "alice", "a", NAME).await, say(&gateway, "bob", "b", NAME).await], ["a", "a|b"]);
    assert_eq!(agent.last_call().context_id(), NAME);
}

#[tokio::test]
async fn a_group_takes_the_setting_too() {
    let agent = Mock::remembering().await;
    for (setting, codes) in [("'private'", [0, 0]), ("true", [0, -32602]), ("false", [-32602, -32602])] {
        let gateway = agent.fronted("1.0", &format!("[groups.g]\nmembers = ['a']\nclient_contexts = {setting}")).await;
        for (caller, code) in ["alice", "bob"].into_iter().zip(codes) {
            let answer = gateway.caller(caller, "a2a:all").call("g", V1.send(caller).context(NAME)).await;
            assert_eq!(answer.codes(), (200, code), "{setting} {caller}");
            assert_lacks(&answer.text, "alice|");
        }
    }
}

fn respell(name: &str, random: &mut fastrand::Rng) -> String {
    match random.u8(..8) {
        0 => name.to_uppercase(),
        1 => name.replace('-', ""),
        2 => format!(" {name}\t"),
        3 => name.replacen('-', "--", 1),
        _ => name.to_owned(),
    }
}

/// Callers try every name that anyone has used or that the agent has seen, while rows vanish from the store.
#[tokio::test]
async fn no_name_in_any_spelling_with_any_rows_lost_leads_into_anothers_context() {
    const CALLERS: [&str; 3] = ["alice", "bob", "carol"];
    let agent = Mock::remembering().await;
    let neighbour = format!("[agents.b]\nurl = '{}/b'\ndialect = '1.0'\n[groups.g]\nmembers = ['a']", agent.url());
    let gateway = agent.fronted("1.0", &(neighbour + NO_RATE_LIMIT)).await;
    let location = Location::Embedded { folder: gateway.setup.path("state"), max_size: 0, retention: Duration::MAX };
    let store =
        store::open(&location, Opening { purpose: Purpose::Command, context_retention: Duration::MAX }).await.unwrap();
    let mut random = fastrand::Rng::with_seed(14);
    let mut names = vec![NAME.to_owned()];
    let mut tasks = Vec::new();
    let mut continued = 0;
    for step in 0..600 {
        let caller = random.choice(CALLERS).unwrap();
        let mut send = V1.send(caller);
        if random.u8(..8) > 0 {
            let recent = &names[names.len().saturating_sub(6)..];
            send = send.context(&respell(random.choice(recent).unwrap(), &mut random));
        }
        if let Some(task) = tasks.last().filter(|_| random.u8(..8) == 0) {
            send = send.task(String::as_str(task));
        }
        let answer =
            gateway.caller(caller, "a2a:all").call(random.choice(["a", "b", "g"]).unwrap(), send.clone()).await;
        if answer.codes() == (200, 0) {
            let outcome = Outcome::of(&send, &answer);
            assert!(outcome.text().split('|').all(|said| said == caller), "step {step}: {caller} read {outcome:?}");
            continued += usize::from(outcome.text().contains('|'));
            let learnt = [outcome.context, agent.last_call().context_id()];
            names.extend(learnt.into_iter().filter(|_| random.u8(..3) == 0));
            tasks.push(outcome.task);
        }
        if step % 15 == 0 {
            let share = random.choice([0.1, 0.5, 1.0]).unwrap();
            let rows = store.dump().map_ok(|portion| portion.rows).try_concat().await.unwrap();
            let lost = rows.into_iter().filter(|_| random.f32() < share).map(|row| Change::remove(row.key, &row.field));
            store.write(lost.collect()).await.unwrap();
        }
    }
    assert!(continued > 40, "only {continued} sends continued a conversation");
}

//! Tasks belong to their caller, and so do contexts where clients' names are passed on.

use futures_util::future::join_all;

use crate::support::*;

const FIRST_COME: &str = "client_contexts = true\n";

/// Alice has a task that waits for input, at an agent that would give it to anyone.
async fn alices_task(more: &str) -> (Mock, Gateway, Outcome) {
    let agent = Mock::trusting("INPUT_REQUIRED").await;
    let gateway = agent.fronted("1.0", &format!("{more}\n[push]\nallow_networks = ['127.0.0.0/8']")).await;
    let task = gateway.client().run("a", V1.send("hi")).await;
    (agent, gateway, task)
}

fn bob(gateway: &Gateway) -> Client {
    gateway.caller("bob", "a2a:all")
}

fn calls_about(dialect: Dialect, task: &str, webhook: &Mock) -> Vec<Rpc> {
    let mut calls = vec![dialect.cancel(task), dialect.send("hi").task(task), dialect.stream("hi").task(task)];
    if dialect != Intugle {
        calls.extend([
            dialect.get(task),
            dialect.subscribe(task),
            dialect.send("hi").set("message.referenceTaskIds", json!([task])),
            dialect.create_webhook(task, json!({"url": webhook.url()})),
            dialect.get_webhook(task, "w"),
            dialect.list_webhooks(task),
            dialect.delete_webhook(task, "w"),
        ]);
    }
    calls
}

#[tokio::test]
async fn someone_elses_task_looks_unknown_to_every_operation_in_every_dialect() {
    let (agent, gateway, Outcome { task, .. }) = alices_task("").await;
    for dialect in Dialect::ALL {
        for (theirs, unknown) in
            calls_about(dialect, &task, &agent).into_iter().zip(calls_about(dialect, "none", &agent))
        {
            let (answer, expected) =
                (bob(&gateway).call("a", theirs.clone()).await, bob(&gateway).call("a", unknown).await);
            // A send from Intugle's clients may be refused as a failed task, whose id is new each time.
            if dialect == Intugle && answer.is_sse() && answer.codes() == (200, 0) {
                let (failure, expected) = (Outcome::of(&theirs, &answer), Outcome::of(&theirs, &expected));
                assert_eq!((failure.state.as_str(), failure.message), ("failed", expected.message));
                continue;
            }
            assert_eq!(answer.codes(), (200, -32001), "{}", theirs.body);
            assert_eq!(answer.text.replace(&task, "none"), expected.text, "{}", theirs.body);
        }
    }
    assert_eq!(agent.calls().len(), 1);
    assert_eq!(gateway.client().run("a", V03.get(&task)).await.task, task);
}

#[tokio::test]
async fn someone_elses_task_is_not_found_over_any_binding() {
    let (agent, gateway, Outcome { task, .. }) = alices_task("").await;
    for binding in Binding::ALL {
        for rpc in calls_about(V1, &task, &agent) {
            let exchange = bob(&gateway).over(binding, "a", rpc.clone()).await;
            assert_eq!(exchange.error(), ("NOT_FOUND", "TASK_NOT_FOUND"), "{binding:?} {}", rpc.body);
        }
    }
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_rest_url_and_its_body_cannot_name_different_tasks() {
    let (agent, gateway, Outcome { task, .. }) = alices_task("").await;
    let own = bob(&gateway).run("a", V1.send("hi")).await.task;
    let escaped = format!("/agents/a/rest/tasks/{}", task.replacen('t', "%74", 1));
    assert_eq!(bob(&gateway).get(&escaped).header("a2a-version", "1.0").send().await.status, 404);
    bob(&gateway).rest("a", &V1.cancel(&own)).body(json!({"id": task}).to_string()).send().await;
    bob(&gateway).rest("a", &V1.get(&own).set("taskId", &*task)).send().await;
    agent.calls()[1..].iter().for_each(|seen| assert_lacks(&seen.body, &task));
}

#[tokio::test]
async fn the_check_sees_every_spelling_of_an_id() {
    let (agent, gateway, alices) = alices_task(FIRST_COME).await;
    let own = bob(&gateway).run("a", V1.send("hi")).await;
    let refused = async |rpc: Rpc, key: &str, id: &str, codes: &[i64]| {
        let body = rpc.body.to_string().replace("KEY", key).replace("VALUE", id);
        let answer = bob(&gateway).rpc("a", &rpc).body(body.clone()).send().await;
        assert!(codes.contains(&answer.codes().1), "{body}: {}", answer.text);
    };
    for dialect in [V1, V03] {
        for place in ["message.KEY", "KEY"] {
            let send = dialect.send("hi").set(place, "VALUE");
            for key in ["taskId", "task_id", "TaskID", "TASKID", r"t\u0061skId"] {
                refused(send.clone(), key, &alices.task, &[-32001]).await;
                refused(send.clone(), key, &alices.task.replacen('t', r"\u0074", 1), &[-32001]).await;
                refused(send.clone().task(&own.task), key, &alices.task, &[-32001, -32600, -32602]).await;
            }
            for key in ["contextId", "context_id", "ContextID", r"c\u006fntextId"] {
                refused(send.clone(), key, &alices.context, &[-32602]).await;
                refused(send.clone().context(&own.context), key, &alices.context, &[-32600, -32602]).await;
            }
        }
        for key in ["id", "ID", "taskId", "task_id"] {
            refused(dialect.get(&own.task).set("KEY", "VALUE"), key, &alices.task, &[-32001, -32600, -32602]).await;
        }
        for key in ["referenceTaskIds", "reference_task_ids", "ReferenceTaskIDs"] {
            let send = dialect.send("hi").set("message.KEY", json!([own.task, "VALUE"]));
            refused(send, key, &alices.task, &[-32001]).await;
        }
    }
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn ids_are_learnt_from_every_agents_streams_and_direct_messages() {
    let (agents, _) = SampleAgent::all().await;
    let config: String = agents.iter().map(|agent| agent.config(agent.sample.name()) + FIRST_COME).collect();
    let gateway = Gateway::start(config).await;
    for name in agents.iter().map(|agent| agent.sample.name()) {
        for dialect in Dialect::ALL {
            let open = gateway.client().follow(name, dialect.stream("wait")).await;
            assert_eq!(bob(&gateway).call(name, V1.cancel(&open.task())).await.codes(), (200, -32001), "{name}");
            assert_eq!(gateway.client().run(name, V1.cancel(&open.task())).await.state, "canceled", "{name}");
        }
        let context = gateway.client().run(name, V1.send("reply")).await.context;
        assert_eq!(bob(&gateway).call(name, V1.send("hi").context(&context)).await.codes(), (200, -32602), "{name}");
    }
}

#[tokio::test]
async fn the_same_subject_at_another_issuer_is_someone_else() {
    let issuer = format!("[[auth.issuers]]\nissuer = 'other'\naudience = '{AUDIENCE}'\nsecret.file = 'secret'");
    let (_agent, gateway, Outcome { task, .. }) = alices_task(&issuer).await;
    let namesake = hs256(SECRET, &with(claims("alice", "a2a:all"), json!({"iss": "other"})));
    assert_eq!(gateway.anonymous().bearer(namesake).call("a", V1.get(&task)).await.codes(), (200, -32001));
    assert_eq!(gateway.caller("alice", "a2a:read").call("a", V1.get(&task)).await.codes(), (200, 0));
}

#[tokio::test]
async fn a_context_is_its_first_callers_across_the_agents_of_one_origin() {
    let (agent, elsewhere) = (Mock::trusting("COMPLETED").await, Mock::trusting("COMPLETED").await);
    let neighbour = format!("[agents.b]\nurl = '{}/b'\ndialect = '1.0'\n", agent.url());
    let gateway = Gateway::start(
        [agent.config("a", "1.0"), neighbour, elsewhere.config("c", "1.0")].join(FIRST_COME) + FIRST_COME,
    )
    .await;
    let send = || V1.send("hi").context("chosen");
    assert_eq!(gateway.client().run("a", send()).await.context, "chosen");
    for (name, code) in [("a", -32602), ("b", -32602), ("c", 0)] {
        assert_eq!(bob(&gateway).call(name, send()).await.codes(), (200, code), "{name}");
    }
    assert_eq!(agent.calls().len(), 1);
    assert_eq!(gateway.client().call("b", send()).await.codes(), (200, 0));
}

#[tokio::test]
async fn of_callers_who_name_a_context_at_once_one_gets_it() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", FIRST_COME).await;
    let callers: Vec<_> = (0..16).map(|number| gateway.caller(&number.to_string(), "a2a:all")).collect();
    let answers = join_all(callers.iter().map(|caller| caller.call("a", V1.send("hi").context("one")))).await;
    let count = |code| answers.iter().filter(|answer| answer.codes() == (200, code)).count();
    assert_eq!((count(0), count(-32602), agent.calls().len()), (1, 15, 1));
}

#[tokio::test]
async fn without_client_contexts_only_a_recorded_context_is_taken() {
    let (agent, gateway, first) = alices_task("client_contexts = false").await;
    assert_eq!(gateway.client().call("a", V1.send("hi").context("made-up")).await.codes(), (200, -32602));
    assert_eq!(agent.calls().len(), 1);
    assert_eq!(gateway.client().call("a", V1.send("hi").context(&first.context)).await.codes(), (200, 0));
}

#[tokio::test]
async fn isolation_can_be_left_to_the_agent() {
    let (agent, gateway, Outcome { task, .. }) = alices_task("isolation = 'agent'").await;
    for id in [task.as_str(), "older-than-the-gateway"] {
        assert_eq!(bob(&gateway).run("a", V1.get(id)).await.task, id);
        assert_contains(&agent.last_call().header("x-a2a-caller"), "bob");
    }
}

#[tokio::test]
async fn a_context_is_not_opened_by_a_spelling_that_an_agents_database_might_fold() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", FIRST_COME).await;
    let uuid = "0a1b2c3d-0000-4000-8000-00000000abcd";
    let spellings = [(uuid, uuid.to_uppercase()), (uuid, uuid.replace('-', "")), ("chosen", "Chosen ".to_owned())];
    for (own, respelled) in spellings {
        assert_eq!(gateway.client().call("a", V1.send("hi").context(own)).await.codes(), (200, 0));
        assert_eq!(bob(&gateway).call("a", V1.send("hi").context(&respelled)).await.codes(), (200, -32602));
    }
    assert_eq!(agent.calls().len(), 3);
}

#[tokio::test]
async fn a_call_that_starts_no_work_claims_no_context() {
    let (_agent, gateway, _) = alices_task(FIRST_COME).await;
    let reader = gateway.caller("bob", "a2a:read");
    reader.call("a", V1.call("GetExtendedAgentCard", json!({"contextId": "chosen"}))).await;
    assert_eq!(gateway.client().run("a", V1.send("hi").context("chosen")).await.context, "chosen");
}

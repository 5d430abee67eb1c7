//! `ListTasks`, which the gateway answers for every agent.

use crate::support::*;

#[tokio::test]
async fn a_caller_lists_its_own_tasks_newest_first_with_filters_and_pages() {
    let (agents, config) = SampleAgent::all().await;
    let gateway = Gateway::start(config).await;
    let (alice, bob) = (gateway.client(), gateway.caller("bob", "a2a:all"));
    for name in agents.iter().map(|agent| agent.sample.name()) {
        assert_eq!(alice.listed_ids(name, json!({})).await, [""; 0], "{name}");
        let bobs = bob.run(name, V1.send("echo bob")).await;
        let (mut tasks, mut midway) = (Vec::new(), String::new());
        for text in ["echo 4", "fail", "echo 2", "ask", "echo 0"] {
            if text == "ask" {
                midway = jiff::Timestamp::now().to_string();
            }
            sleep_ms(10).await;
            tasks.insert(0, alice.run(name, V1.send(text)).await);
            sleep_ms(10).await;
        }
        let ids: Vec<_> = tasks.iter().map(|task| task.task.clone()).collect();
        let filters = [
            (json!({}), &ids[..]),
            (json!({"status": "TASK_STATE_FAILED"}), &ids[3..4]),
            (json!({"status": "TASK_STATE_INPUT_REQUIRED"}), &ids[1..2]),
            (json!({"contextId": tasks[2].context}), &ids[2..3]),
            (json!({"contextId": bobs.context}), &[]),
            (json!({"statusTimestampAfter": midway}), &ids[..2]),
        ];
        for (params, expected) in filters {
            assert_eq!(alice.listed_ids(name, params.clone()).await, expected, "{name} {params}");
        }
        let mut token = json!("");
        for expected in ids.chunks(2) {
            let params = json!({"pageSize": 2, "pageToken": token});
            assert_eq!(alice.listed_ids(name, params.clone()).await, expected, "{name}");
            let page = alice.list(name, params).await;
            assert_eq!(page["totalSize"], 5, "{name}");
            token = page["nextPageToken"].clone();
        }
        assert_eq!(token, "", "{name}");
        assert_eq!(bob.listed_ids(name, json!({})).await, [bobs.task], "{name}");
    }
}

#[tokio::test]
async fn artifacts_and_history_are_listed_only_as_asked() {
    let agent = SampleAgent::start(Sample::V03).await;
    let gateway = Gateway::start(agent.config("a")).await;
    gateway.client().run("a", V1.send("echo hi")).await;
    let bare = &gateway.client().list("a", json!({"historyLength": 0})).await["tasks"][0];
    assert!(bare["id"].is_string() && bare.get("artifacts").is_none() && bare["history"][0].is_null(), "{bare}");
    let full = &gateway.client().list("a", json!({"includeArtifacts": true, "historyLength": 5})).await["tasks"][0];
    assert_eq!(full["artifacts"][0]["parts"][0]["text"], "hi");
    assert_eq!(full["history"][0]["role"], "ROLE_USER");
}

#[tokio::test]
async fn a_task_that_finished_unseen_is_listed_in_its_new_state() {
    let agent =
        Mock::agent(|seen| Reply::json(seen.task(if seen.is_send() { "WORKING" } else { "COMPLETED" }, ""))).await;
    let gateway = agent.fronted("1.0", "").await;
    let task = gateway.client().run("a", V1.send("go").without_waiting()).await.task;
    let listed = async |status| gateway.client().listed_ids("a", json!({"status": status})).await;
    eventually("it is listed as completed", async || listed("TASK_STATE_COMPLETED").await == [task.as_str()]).await;
    assert!(listed("TASK_STATE_WORKING").await.is_empty());
}

#[tokio::test]
async fn bad_parameters_are_refused_and_a_page_token_opens_nothing() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", "").await;
    let bad = [
        json!({"pageSize": -1}),
        json!({"pageSize": 101}),
        json!({"pageToken": "not a token"}),
        json!({"status": "ASLEEP"}),
        json!({"statusTimestampAfter": "yesterday"}),
        json!({"historyLength": -1}),
    ];
    for params in bad {
        assert_eq!(
            gateway.client().call("a", V1.call("ListTasks", params.clone())).await.codes(),
            (200, -32602),
            "{params}"
        );
    }
    for _ in 0..3 {
        gateway.client().ping("a").await;
    }
    let token = &gateway.client().list("a", json!({"pageSize": 1})).await["nextPageToken"];
    assert!(token.as_str().is_some_and(|token| !token.is_empty()));
    let answer = gateway.caller("bob", "a2a:all").call("a", V1.call("ListTasks", json!({"pageToken": token}))).await;
    assert!(answer.json()["result"]["tasks"][0].is_null(), "{answer:?}");
}

#[tokio::test]
async fn a_task_is_listed_once_however_often_it_changes_or_its_id_is_reused() {
    let agent = Mock::trusting("INPUT_REQUIRED").await;
    let gateway = agent.fronted("1.0", NO_RATE_LIMIT).await;
    let client = gateway.client();
    let other = client.run("a", V1.send("hi")).await.task;
    for _ in 0..20 {
        client.run("a", V1.send("hi").set("message.messageId", "same")).await;
    }
    futures_util::future::join_all((0..8).map(|_| client.run("a", V1.send("hi").task("task-same")))).await;
    let page = client.list("a", json!({"pageSize": 2})).await;
    assert_eq!([&page["tasks"][0]["id"], &page["tasks"][1]["id"]], ["task-same", other.as_str()]);
    assert_eq!(page["totalSize"], 2);
}

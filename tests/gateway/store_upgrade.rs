//! Stores that version 0.1.0 wrote. `data/format-1/README.md` says what is in them.

use std::{fs, process::Command};

use crate::support::*;

/// All but the rates, which expire within seconds.
const OLD_KEYS: &str = "a2a-gateway:[1-9]:*";

struct Recorded {
    agent: Mock,
    _intugle: Mock,
    ids: Value,
    setup: Setup,
    redis: Option<Redis>,
}

impl Recorded {
    async fn unpack(kind: &str) -> Self {
        let agent = Mock::start(|seen| match seen.method.as_str() {
            "POST" => Reply::json(seen.task("COMPLETED", "answered")),
            _ if seen.path == "/report" => Reply::status(200).body("the report"),
            _ => Reply::status(404),
        })
        .await;
        let gate = Gate::new();
        gate.open();
        let intugle = Mock::gated_intugle("answered", &gate).await;
        // The agents had other ports then, which made them other replicas.
        let agents =
            agent.config("a", "1.0") + "files = 'relay'\nshared_state = true\n" + &intugle.config("held", "intugle");
        let mut setup = Setup::new(agents + "shared_state = true\n[groups.g]\nmembers = ['a']" + NO_RATE_LIMIT);
        let archive = format!("{}/tests/gateway/data/format-1/{kind}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("tar").args(["-xzf", &archive, "-C"]).arg(setup.path("")).status().unwrap().success());
        let ids = serde_json::from_slice(&fs::read(setup.path("ids.json")).unwrap()).unwrap();
        let mut redis = None;
        if kind == "redis" {
            let server = redis.insert(Redis::start_from(Some(&setup.path("dump.rdb"))).await);
            setup = setup.toml(server.config());
        }
        Self { agent, _intugle: intugle, ids, setup, redis }
    }

    /// The receiver's address is in the store, so only one test of each kind may have it `deliver`.
    async fn opens_whole(self, delivers: bool) -> Gateway {
        let Self { agent, ids, setup, .. } = self;
        let id = |name: &str| ids[name].as_str().unwrap();
        let mut receiver = None;
        let mut push = "";
        if delivers {
            receiver = Some(Mock::listen_at(id("receiver"), None, |_| Reply::status(200)).await);
            push = "push.allow_networks = ['127.0.0.0/8']";
        }
        let gateway = setup.toml(push).start().await;
        let (alice, bob) = (gateway.client(), gateway.caller("bob", "a2a:all"));

        assert_eq!(bob.list("a", json!({"pageSize": 1})).await["totalSize"], 300);
        assert_eq!(bob.listed_ids("a", json!({"contextId": "context-task-bob-7"})).await, ["task-bob-7"]);
        assert_eq!(alice.call("a", V1.get("task-bob-7")).await.codes(), (200, -32001));
        assert_eq!(bob.call("a", V1.get("task-older")).await.codes(), (200, -32001));
        let completed = json!({"contextId": "thread-1", "status": "TASK_STATE_COMPLETED"});
        assert_eq!(alice.listed_ids("a", completed).await, ["task-older"]);

        for (client, is_passed_on) in [(&alice, true), (&bob, false)] {
            let send = client.rpc("a", &V1.send("hi").context("thread-1"));
            send.header("x-cache-payload", r#"{"cache_id":"k1"}"#).send().await.result();
            let seen = agent.last_call();
            assert_eq!(
                [seen.context_id() == "thread-1", seen.header("x-cache-payload").contains("k1")],
                [is_passed_on; 2]
            );
        }

        alice.run("held", V1.get("held-large")).await.assert("completed", &"x".repeat(600_000));
        assert_eq!(alice.run("held", V1.get("held-asking")).await.state, "input-required");
        assert_eq!(alice.await_state("held", "held-running", "failed").await.text(), "so far");
        alice.run("g", V1.get(id("finished_group_task"))).await.assert("completed", "first");
        assert_eq!(alice.run("g", V1.send("red").task(id("asking_group_task"))).await.state, "completed");
        assert_eq!(agent.sends().last().unwrap().task_id(), "task-group-2");
        alice.run("g", V1.send("next").context("group-thread")).await;
        assert_eq!(agent.sends().last().unwrap().context_id(), "context-task-group-1");

        assert_eq!(alice.get(id("file")).send().await.text, "the report");
        assert_eq!(bob.get(id("file")).send().await.status, 404);

        assert_eq!(alice.call("a", V1.get_webhook("task-hooked", "w")).await.result()["token"], "clients-token");
        let status = json!({"state": "TASK_STATE_WORKING"});
        let update = json!({"taskId": "task-hooked", "contextId": "context-task-hooked", "status": status, "metadata": {"n": 3}});
        assert_eq!(gateway.anonymous().post(id("hook"), json!({"statusUpdate": update})).send().await.status, 200);
        if let Some(receiver) = receiver {
            eventually("the queue is delivered", async || receiver.calls().len() == 3).await;
            let numbers: Vec<_> =
                receiver.calls().iter().map(|seen| seen.json()["statusUpdate"]["metadata"]["n"].clone()).collect();
            assert_eq!(numbers, [1, 2, 3]);
        }
        assert_eq!(gateway.metric("store_damage_total", &[]).await, 0.0);
        gateway
    }
}

#[tokio::test]
async fn an_embedded_store_opens_whole_and_a_check_leaves_it_alone() {
    let recorded = Recorded::unpack("embedded").await;
    let checked = recorded.setup.run(&["check", "--connect"]).await;
    assert_contains(&String::from_utf8_lossy(&checked.stdout), "format 1");
    let gateway = recorded.opens_whole(true).await;
    assert_eq!([gateway.logged("store_upgrading"), gateway.logged("store_upgraded")].map(|count| count > 0), [true; 2]);
    assert!(!gateway.setup.path("state/segments").exists());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_store_opens_whole() {
    let mut recorded = Recorded::unpack("redis").await;
    let redis = recorded.redis.take().unwrap();
    let exported = recorded.setup.run(&["store", "export", "-"]).await;
    assert_contains(&String::from_utf8_lossy(&exported.stderr), "format 1");
    assert_eq!(recorded.opens_whole(true).await.logged("store_upgraded"), 1);
    assert_eq!(redis.ask::<Vec<String>>(&["KEYS", OLD_KEYS]), [""; 0]);
}

#[tokio::test]
async fn an_embedded_upgrade_survives_being_killed() {
    for last_seen in ["v2.draft", "v2.draft/v2/fjall", "v2.draft/v2/receipts", "v2"] {
        let recorded = Recorded::unpack("embedded").await;
        for pause in [0, 5, 20] {
            let mut upgrading = recorded.setup.launch();
            let has_come = || [last_seen, "v2"].iter().any(|name| recorded.setup.path("state").join(name).exists());
            soon("the upgrade gets there", async {
                while !has_come() {
                    tokio::task::yield_now().await
                }
            })
            .await;
            std::thread::sleep(std::time::Duration::from_millis(pause));
            upgrading.kill().await.unwrap();
        }
        recorded.opens_whole(false).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_upgrade_survives_being_killed_and_two_gateways_may_start_at_once() {
    let mut recorded = Recorded::unpack("redis").await;
    let redis = recorded.redis.take().unwrap();
    let old_keys = || redis.ask::<Vec<String>>(&["KEYS", OLD_KEYS]).len();
    for _ in 0..2 {
        let before = old_keys();
        let mut upgrading = recorded.setup.launch();
        soon("some keys have moved", async {
            while old_keys() == before {
                tokio::task::yield_now().await
            }
        })
        .await;
        upgrading.kill().await.unwrap();
        assert!(old_keys() > 0, "the upgrade was not interrupted");
    }
    let _other = recorded.setup.launch();
    recorded.opens_whole(false).await;
}

#[tokio::test]
async fn damage_to_an_old_store_is_reported_and_its_files_are_kept() {
    let recorded = Recorded::unpack("embedded").await;
    let journal = recorded.setup.path("state/journals/1");
    let mut bytes = fs::read(&journal).unwrap();
    bytes[40] ^= 1;
    fs::write(&journal, bytes).unwrap();
    let gateway = recorded.setup.start().await;
    assert_eq!(gateway.metric("store_damage_total", &[]).await, 1.0);
    assert!(gateway.setup.path("state/format-1/journals/1").exists());
    assert_eq!(gateway.client().call("a", V1.get("task-hooked")).await.codes(), (200, 0));
}

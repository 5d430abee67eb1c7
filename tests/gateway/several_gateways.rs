//! Two gateways on one Redis act as one.

use crate::{errors::own_error, groups::mixed_groups, support::*};

async fn pair(config: String) -> (Redis, Gateway, Gateway) {
    let redis = Redis::start().await;
    let config = config + &redis.config();
    (redis, Gateway::start(&config).await, Gateway::start(&config).await)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_task_started_on_one_is_read_followed_answered_and_cancelled_on_the_other() {
    let (_agents, config) = mixed_groups().await;
    let (_redis, first, second) = pair(config + "[groups.g]\nmembers = ['intugle']").await;
    let (here, there) = (first.client(), second.client());
    for (name, members) in [("modern", 1), ("classic", 1), ("intugle", 1), ("all", 3), ("first", 1)] {
        let slow = here.run(name, V1.send("slow").without_waiting()).await.task;
        let expected = "c0 c1 c2 c3 c4 ".repeat(members);
        there.run(name, V1.subscribe(&slow)).await.assert("completed", &expected);
        there.run(name, V03.get(&slow)).await.assert("completed", &expected);
        assert_eq!(there.listed_ids(name, json!({})).await, [slow.as_str()]);
        assert_eq!(second.caller("bob", "a2a:all").call(name, V1.get(&slow)).await.codes(), (200, -32001));

        let waiting = here.follow(name, V1.stream("wait")).await;
        assert_eq!(there.run(name, V1.cancel(&waiting.task())).await.state, "canceled", "{name}");
        assert_eq!(waiting.finish().await.state, "canceled", "{name}");
    }
    for name in ["modern", "intugle", "fallback", "g"] {
        let asked = here.run(name, V1.send("ask")).await.task;
        there.run(name, V03.send("red").task(&asked)).await.assert("completed", "answer: red");
        here.run(name, V1.get(&asked)).await.assert("completed", "answer: red");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_rate_holds_across_both() {
    let agent = Mock::completing().await;
    let (_redis, first, second) = pair(agent.config("a", "1.0") + "[limits]\nrate = '1/h'\nburst = 3").await;
    for (gateway, status) in [(&first, 200), (&second, 200), (&first, 200), (&second, 429), (&first, 429)] {
        assert_eq!(gateway.client().ping("a").await.status, status);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_gives_503_delivers_what_was_produced_and_passes() {
    let gate = Gate::new();
    let held_back = gate.clone();
    let agent = Mock::agent(move |seen| match seen.text().as_str() {
        "late" => Reply::status(200)
            .header("content-type", "application/json")
            .wait(&held_back)
            .body(seen.task("COMPLETED", "late").to_string()),
        _ => Reply::json(seen.task("COMPLETED", "")),
    })
    .await;
    let (mut redis, first, second) = pair(agent.config("a", "1.0")).await;
    let client = first.client();
    let task = client.run("a", V1.send("hi")).await.task;
    let outage = async {
        eventually("the late call is at the agent", async || agent.calls().len() == 2).await;
        redis.stop().await;
        gate.open();
    };
    tokio::join!(client.run("a", V1.send("late")), outage).0.assert("completed", "late");
    for caller in [second.client(), second.caller("bob", "a2a:all")] {
        for rpc in [V1.get(&task), V1.cancel(&task), V1.send("hi").context("new"), V1.call("ListTasks", json!({}))] {
            let refused = caller.call("a", rpc).await;
            own_error(&refused, (503, -32000));
            assert_ne!(refused.header("retry-after"), "");
        }
    }
    assert_eq!(agent.calls().len(), 2);
    redis.resume().await;
    for gateway in [&first, &second] {
        eventually("it recovers", async || gateway.client().call("a", V1.get(&task)).await.codes() == (200, 0)).await;
        assert_eq!(gateway.caller("bob", "a2a:all").call("a", V1.get(&task)).await.codes(), (200, -32001));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_task_is_taken_over_when_its_holder_dies_and_not_before() {
    let (_agents, config) = mixed_groups().await;
    let (_redis, mut first, second) = pair(config + "[groups.g]\nmembers = ['modern', 'classic']").await;
    let (here, there) = (first.client(), second.client());
    let held = here.run("intugle", V1.send("wait").without_waiting()).await.task;
    let subscriber = there.follow("intugle", V1.subscribe(&held)).await;
    // Longer than a lease, which a live holder renews.
    sleep_ms(7000).await;
    assert_eq!(there.run("intugle", V1.get(&held)).await.state, "working");
    let mut group = here.follow("g", V1.stream("slow")).await;
    group.until(|so_far| so_far.artifacts.len() == 2).await;
    first.kill().await;
    assert_eq!(subscriber.finish().await.state, "failed");
    assert_eq!(there.run("intugle", V1.get(&held)).await.state, "failed");
    there.await_state("g", &group.task(), "completed").await.assert("completed", &"c0 c1 c2 c3 c4 ".repeat(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rolling_restart_loses_no_task() {
    let (_agents, config) = mixed_groups().await;
    let (_redis, first, second) = pair(config).await;
    let mut gateways = [first, second];
    for (leaving, staying) in [(0, 1), (1, 0)] {
        let task = gateways[leaving].client().run("all", V1.send("slow").without_waiting()).await.task;
        gateways[leaving].signal(Signal::TERM);
        assert!(gateways[leaving].exited().await.success());
        gateways[staying].client().run("all", V1.get(&task)).await.assert("completed", &"c0 c1 c2 c3 c4 ".repeat(3));
        gateways[leaving].restart().await;
    }
}

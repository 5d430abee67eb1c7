//! The webhook relay. Every receiver is a mock on loopback.

use std::sync::{Arc, OnceLock};

use crate::{errors::own_error, groups::mixed_groups, support::*};

/// A gateway that agents can call back, and that delivers to loopback.
pub async fn relaying(config: String) -> Gateway {
    let mut gateway = Gateway::start(config + "\n[push]\nallow_networks = ['127.0.0.0/8']").await;
    gateway.reconfigure(format!("push.callback_url = '{}'", gateway.url()));
    gateway.reload().await;
    gateway
}

async fn receiver() -> Mock {
    Mock::start(|_| Reply::status(200)).await
}

/// An agent that notifies only when the test does so for it.
struct Relay {
    agent: Mock,
    gateway: Gateway,
}

impl Relay {
    async fn start() -> Self {
        let agent = Mock::agent(|seen| match seen.rpc_method().as_str() {
            "CreateTaskPushNotificationConfig" => Reply::json(seen.success(seen.json()["params"].clone())),
            _ => Reply::json(seen.task("WORKING", "")),
        })
        .await;
        Self { gateway: relaying(agent.config("a", "1.0")).await, agent }
    }

    /// Starts a task with a webhook, and returns the URL that the agent was given.
    async fn register(&self, receiver: &Mock) -> (Outcome, String) {
        let task = self.gateway.client().run("a", V1.send("go").without_waiting()).await;
        let config = json!({"url": receiver.url(), "token": "clients-token"});
        self.gateway.client().call("a", V1.create_webhook(&task.task, config)).await.result();
        let given = self.agent.last_call();
        assert_lacks(&given.body, &receiver.address.to_string());
        assert_lacks(&given.body, "clients-token");
        (task, given.json()["params"]["url"].as_str().unwrap().to_owned())
    }

    /// Notifies of a status with `number` in its metadata, and returns the HTTP status.
    async fn notify(&self, (task, hook): &(Outcome, String), number: u64) -> u16 {
        let status = json!({"state": "TASK_STATE_WORKING"});
        let update =
            json!({"taskId": task.task, "contextId": task.context, "status": status, "metadata": {"n": number}});
        self.gateway.anonymous().post(hook, json!({"statusUpdate": update})).send().await.status
    }
}

fn numbers(calls: &[Seen]) -> Vec<u64> {
    calls.iter().filter_map(|seen| seen.json()["statusUpdate"]["metadata"]["n"].as_u64()).collect()
}

/// Answers 503 until the cell is set.
async fn failing_receiver() -> (Mock, Arc<OnceLock<()>>) {
    let is_up = Arc::new(OnceLock::new());
    let cell = is_up.clone();
    (Mock::start(move |_| Reply::status(if is_up.get().is_some() { 200 } else { 503 })).await, cell)
}

#[tokio::test]
async fn a_webhook_gets_the_dialect_it_was_registered_in_from_every_kind_of_agent() {
    let (_agents, config) = mixed_groups().await;
    let gateway = relaying(config).await;
    for name in ["modern", "classic", "intugle", "all"] {
        for dialect in [V1, V03] {
            let receiver = receiver().await;
            let scheme = if dialect == V1 { json!({"scheme": "Bearer"}) } else { json!({"schemes": ["Bearer"]}) };
            let authentication = with(scheme, json!({"credentials": "pass"}));
            let config = json!({"url": receiver.url() + "/in?k=v", "token": "word", "authentication": authentication});
            let task = gateway.client().run(name, dialect.send("echo hi").webhook(config).without_waiting()).await.task;
            let read = |seen: &Seen| Outcome::of_event(dialect, &json!({"result": seen.json()}));
            let is_final = |seen: &Seen| seen.body.contains("\"status\"") && read(seen).state == "completed";
            eventually(&format!("{name} notifies {dialect:?}"), async || receiver.calls().iter().any(is_final)).await;
            for seen in receiver.calls() {
                let sent = [seen.path.clone(), seen.header("authorization"), seen.header("x-a2a-notification-token")];
                assert_eq!(sent, ["/in?k=v", "Bearer pass", "word"]);
                assert_eq!(seen.json()["kind"].as_str(), (dialect == V03).then_some("task"), "{}", seen.body);
            }
            let last = read(&receiver.last_call());
            assert_eq!((last.task.as_str(), last.state.as_str()), (task.as_str(), "completed"));
            assert!(dialect == V1 || last.text().starts_with("hi"), "0.3 gets the whole task: {last:?}");
        }
    }
}

#[tokio::test]
async fn a_configuration_set_without_an_id_is_found_by_any_in_0_3_alone() {
    let ((_agents, config), receiver) = (mixed_groups().await, receiver().await);
    let gateway = relaying(config).await;
    let (client, url) = (gateway.client(), receiver.url() + "/mine");
    let task = client.run("modern", V03.send("ask")).await.task;
    client.call("modern", V03.create_webhook(&task, json!({"id": "named", "url": url}))).await.result();
    assert_eq!(client.call("modern", V03.get_webhook(&task, "any")).await.codes(), (200, -32001));

    let set = client.call("modern", V03.create_webhook(&task, json!({"url": url}))).await.result();
    assert_eq!(client.call("modern", V03.get_webhook(&task, "any")).await.result(), set);
    assert_eq!(client.call("modern", V1.get_webhook(&task, "any")).await.codes(), (200, -32001));
}

#[tokio::test]
async fn a_configuration_reads_back_with_the_clients_url_and_a_task_has_ten_at_most() {
    let ((_agents, config), receiver) = (mixed_groups().await, receiver().await);
    let gateway = relaying(config).await;
    let (client, url) = (gateway.client(), receiver.url() + "/mine");
    for name in ["modern", "classic", "intugle", "all"] {
        let task = client.run(name, V1.send("ask")).await.task;
        let create = async |id: usize| {
            client.call(name, [V1, V03][id % 2].create_webhook(&task, json!({"id": id.to_string(), "url": url}))).await
        };
        for id in 0..10 {
            assert_contains(&create(id).await.result().to_string(), &url);
        }
        assert_eq!(create(10).await.codes(), (200, -32602), "{name}");
        for dialect in [V1, V03] {
            for (rpc, count) in [(dialect.get_webhook(&task, "3"), 1), (dialect.list_webhooks(&task), 10)] {
                let text = client.call(name, rpc).await.text;
                assert_eq!(text.matches(&url).count(), count, "{name}: {text}");
                assert_lacks(&text, "/hooks/");
            }
        }
        assert_eq!(client.call(name, V03.delete_webhook(&task, "3")).await.codes(), (200, 0));
        assert_eq!(create(10).await.codes(), (200, 0), "{name}");
    }
}

#[tokio::test]
async fn the_agent_is_given_a_url_of_the_gateway_that_nobody_can_guess() {
    let (relay, receiver) = (Relay::start().await, receiver().await);
    let (first, second) = (relay.register(&receiver).await, relay.register(&receiver).await);
    let secret = first.1.strip_prefix(&(relay.gateway.url() + "/hooks/")).unwrap();
    assert!(secret.len() >= 22 && first.1 != second.1 && !secret.contains(&first.0.task), "{secret}");
    assert_eq!(relay.notify(&(second.0, first.1.replace(secret, &"a".repeat(secret.len()))), 0).await, 404);
    assert!(relay.notify(&first, 1).await < 300);
    eventually("it is delivered", async || numbers(&receiver.calls()) == [1]).await;
    assert_lacks(&json!(relay.gateway.access_log()).to_string(), secret);
}

#[tokio::test]
async fn nothing_is_lost_or_reordered_by_a_receivers_outage_and_a_restart() {
    let (mut relay, (receiver, is_up)) = (Relay::start().await, failing_receiver().await);
    let hook = relay.register(&receiver).await;
    for number in 0..5 {
        assert!(relay.notify(&hook, number).await < 300);
    }
    eventually("a first attempt", async || !receiver.calls().is_empty()).await;
    relay.gateway.restart().await;
    assert!(relay.notify(&hook, 5).await < 300);
    assert!(numbers(&receiver.calls()).iter().all(|number| *number == 0), "one overtook the first");
    let failed = receiver.calls().len();
    is_up.set(()).unwrap();
    eventually("the last is delivered", async || numbers(&receiver.calls()).contains(&5)).await;
    assert_eq!(numbers(&receiver.calls()[failed..]), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_receiver_that_hangs_holds_up_no_other() {
    let (relay, alive) = (Relay::start().await, receiver().await);
    let hanging = Mock::start(|_| Reply::status(200).hang()).await;
    for _ in 0..20 {
        relay.notify(&relay.register(&hanging).await, 0).await;
    }
    eventually("it is called", async || !hanging.calls().is_empty()).await;
    relay.notify(&relay.register(&alive).await, 1).await;
    eventually("the other is served", async || numbers(&alive.calls()) == [1]).await;
    assert_eq!(hanging.abandoned(), 0, "it had to wait for an attempt to time out");
}

#[tokio::test]
#[ignore = "slow"]
async fn a_full_queue_keeps_the_last_notification() {
    let (relay, (receiver, is_up)) = (Relay::start().await, failing_receiver().await);
    let hook = relay.register(&receiver).await;
    for number in 0..=1100 {
        relay.notify(&hook, number).await;
    }
    let failed = receiver.calls().len();
    is_up.set(()).unwrap();
    let delivered = || numbers(&receiver.calls()[failed..]);
    eventually("deliveries resume", async || !delivered().is_empty()).await;
    eventually("the last is delivered", async || numbers(&[receiver.last_call()]) == [1100]).await;
    // One more than the queue holds may have been on its way already.
    assert!(delivered().is_sorted() && delivered().len() <= 1001, "{} were delivered", delivered().len());
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (relay, target) = (Relay::start().await, receiver().await);
    let location = target.url();
    let redirecting = Mock::start(move |_| Reply::status(307).header("location", &location)).await;
    relay.notify(&relay.register(&redirecting).await, 0).await;
    eventually("it is called", async || !redirecting.calls().is_empty()).await;
    sleep_ms(300).await;
    assert_eq!(target.connections(), 0);
}

#[tokio::test]
async fn loopback_is_refused_unless_its_network_is_allowed() {
    let (agent, receiver) = (Mock::trusting("INPUT_REQUIRED").await, receiver().await);
    let gateway = agent.fronted("1.0", "").await;
    let task = gateway.client().run("a", V1.send("hi")).await.task;
    for origin in ["http://127.0.0.1", "https://127.0.0.1", "http://localhost"] {
        let config = json!({"url": format!("{origin}:{}/", receiver.address.port())});
        for dialect in [V1, V03] {
            for rpc in [dialect.create_webhook(&task, config.clone()), dialect.send("hi").webhook(config.clone())] {
                own_error(&gateway.client().call("a", rpc).await, (200, -32602));
            }
        }
    }
    assert_eq!((agent.calls().len(), receiver.connections()), (1, 0));
}

#[tokio::test]
async fn registering_the_same_webhook_again_keeps_one_with_its_queue() {
    let (relay, (receiver, is_up)) = (Relay::start().await, failing_receiver().await);
    let (client, config) = (relay.gateway.client(), json!({"url": receiver.url()}));
    let task = client.run("a", V1.send("go").without_waiting().webhook(config.clone())).await;
    let given = relay.agent.last_call().json()["params"]["configuration"]["taskPushNotificationConfig"].clone();
    let hook = (task, given["url"].as_str().unwrap().to_owned());
    assert_eq!(relay.notify(&hook, 1).await, 200);
    client.run("a", V1.send("more").task(&hook.0.task).without_waiting().webhook(config)).await;
    assert_eq!(client.call("a", V1.list_webhooks(&hook.0.task)).await.result()["configs"].as_array().unwrap().len(), 1);
    assert_eq!(relay.notify(&hook, 2).await, 200);
    is_up.set(()).unwrap();
    eventually("both arrive", async || numbers(&receiver.requests()).ends_with(&[1, 2])).await;
}

#[tokio::test]
async fn a_task_that_a_notification_names_before_its_send_returns_is_its_callers() {
    let agent =
        Mock::agent(
            |seen| if seen.is_send() { Reply::status(200).hang() } else { Reply::json(seen.task("WORKING", "")) },
        )
        .await;
    let (gateway, receiver) = (relaying(agent.config("a", "1.0")).await, receiver().await);
    let client = gateway.client();
    let checks = async {
        eventually("the agent has the send", async || agent.sends().len() == 1).await;
        let given = agent.last_call().json()["params"]["configuration"]["taskPushNotificationConfig"].clone();
        let task = json!({"task": {"id": "early", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}});
        assert_eq!(gateway.anonymous().post(given["url"].as_str().unwrap(), task).send().await.status, 200);
        assert_eq!(client.run("a", V1.get("early")).await.state, "working");
        assert_eq!(gateway.caller("bob", "a2a:all").call("a", V1.get("early")).await.codes(), (200, -32001));
    };
    tokio::select! {
        _ = client.call("a", V1.send("go").webhook(json!({"url": receiver.url()}))) => panic!("the send returned"),
        () = checks => {}
    }
}

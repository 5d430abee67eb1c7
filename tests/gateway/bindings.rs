//! HTTP+JSON and gRPC, towards clients and towards agents.

use crate::support::*;

#[tokio::test]
async fn every_task_operation_works_over_each_binding_with_every_agent() {
    let (agents, config) = SampleAgent::all().await;
    let gateway = Setup::new(config).tls().start().await;
    for name in agents.iter().map(|agent| agent.sample.name()) {
        for binding in Binding::ALL {
            let client = gateway.caller(&format!("{binding:?}"), "a2a:all");
            let call = async |rpc| client.over(binding, name, rpc).await;
            let sent = call(V1.send("echo hi")).await.outcome();
            sent.assert("completed", "hi");
            call(V1.get(&sent.task)).await.outcome().assert("completed", "hi");
            let listed = call(V1.call("ListTasks", json!({"pageSize": 5, "status": "TASK_STATE_COMPLETED"}))).await;
            assert_eq!(listed.results[0]["tasks"][0]["id"], sent.task, "{name} {binding:?}");
            call(V1.stream("chunks")).await.outcome().assert("completed", "c0 c1 c2 c3 c4 ");
            let asked = call(V1.send("ask")).await.outcome().task;
            assert_contains(&call(V1.send("red").task(&asked)).await.outcome().text(), "answer: red");
            let waiting = client.follow(name, V1.stream("wait")).await.task();
            gateway.await_metric("open_streams", &[], 0.0).await;
            let cancel = async {
                eventually("it is followed", async || gateway.metric("open_streams", &[("agent", name)]).await > 0.0)
                    .await;
                call(V1.cancel(&waiting)).await
            };
            let (followed, canceled) = tokio::join!(call(V1.subscribe(&waiting)), cancel);
            assert_eq!([followed.outcome().state, canceled.outcome().state], ["canceled"; 2], "{name} {binding:?}");
        }
    }
}

#[tokio::test]
async fn webhook_configurations_and_the_extended_card_work_over_each_binding() {
    let (agent, receiver) = (SampleAgent::start(Sample::V03).await, Mock::start(|_| Reply::status(200)).await);
    let gateway = crate::webhooks::relaying(agent.config("a")).await;
    for binding in Binding::ALL {
        let call = async |rpc| gateway.client().over(binding, "a", rpc).await;
        let (task, url) = (call(V1.send("ask")).await.outcome().task, receiver.url() + "/hook");
        assert_eq!(call(V1.create_webhook(&task, json!({"id": "w", "url": url}))).await.results[0]["url"], url);
        assert_eq!(call(V1.get_webhook(&task, "w")).await.results[0]["url"], url);
        assert_eq!(call(V1.list_webhooks(&task)).await.results[0]["configs"][0]["id"], "w");
        assert_eq!(call(V1.delete_webhook(&task, "w")).await.status, "OK");
        assert_eq!(call(V1.get_webhook(&task, "w")).await.status, "NOT_FOUND");
        let card = call(V1.call("GetExtendedAgentCard", json!({}))).await.results.remove(0);
        assert_contains(&card["skills"].to_string(), "extended");
        for offered in ["JSONRPC", "HTTP+JSON", "GRPC"] {
            assert_contains(&card["supportedInterfaces"].to_string(), offered);
        }
        assert_lacks(&card.to_string(), &agent.address.to_string());
    }
}

#[tokio::test]
async fn each_binding_has_its_own_form_of_each_error() {
    let (agent, closed) = (SampleAgent::start(Sample::V1).await, ClosedPort::new());
    let hanging = Mock::agent(|_| Reply::status(200).hang()).await;
    let config = [
        agent.config("a") + "limits.body = '2KiB'\n",
        agent.config("rationed") + "limits = { rate = '1/h', burst = 1 }\n",
        hanging.config("hanging", "1.0") + "limits.timeout = '200ms'\n",
        format!("[agents.down]\nurl = '{}'\ndialect = '1.0'\n", closed.url()),
    ];
    let gateway = Gateway::start(config.concat()).await;
    let (alice, reader, nobody) = (gateway.client(), gateway.caller("alice", "a2a:read"), gateway.anonymous());
    let (hi, finished) = (V1.send("hi"), alice.run("a", V1.send("echo hi")).await.task);
    alice.ping("rationed").await;
    let rows = [
        (&nobody, "a", hi.clone(), 401, "UNAUTHENTICATED"),
        (&reader, "a", hi.clone(), 403, "PERMISSION_DENIED"),
        (&alice, "unknown", hi.clone(), 404, "NOT_FOUND"),
        (&alice, "a", V1.send(&"x".repeat(3000)), 413, "RESOURCE_EXHAUSTED"),
        (&alice, "rationed", hi.clone(), 429, "RESOURCE_EXHAUSTED"),
        (&alice, "a", V1.call("SendMessage", json!({})), 400, "INVALID_ARGUMENT"),
        (&alice, "a", V1.get("unknown"), 404, "NOT_FOUND"),
        (&alice, "a", V1.cancel(&finished), 400, "FAILED_PRECONDITION"),
        (&alice, "a", V1.subscribe(&finished), 400, "FAILED_PRECONDITION"),
        (&alice, "down", hi.clone(), 502, "UNAVAILABLE"),
        (&alice, "hanging", hi, 504, "DEADLINE_EXCEEDED"),
    ];
    for (client, name, rpc, http, status) in rows {
        let error = client.call(name, rpc.clone()).await.error();
        let reason = error["data"][0]["reason"].as_str().unwrap_or_else(|| panic!("no reason: {error}"));
        let rest = client.over(Binding::Rest, name, rpc.clone()).await;
        assert_eq!((rest.head.status, rest.error()), (http, (status, reason)), "{rest:?}");
        assert_eq!(rest.head.header("www-authenticate").is_empty(), !matches!(http, 401 | 403));
        assert_eq!(rest.head.header("retry-after").is_empty(), http != 429);
        assert_eq!(client.over(Binding::Grpc, name, rpc).await.error(), (status, reason), "{name} {http}");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_off_ends_in_the_bindings_error() {
    let agent = SampleAgent::start(Sample::V03).await;
    let gateway = Gateway::start(agent.config("a")).await;
    for binding in Binding::ALL {
        let exchange = gateway.client().over(binding, "a", V1.stream("crash")).await;
        assert!(!exchange.results.is_empty() && exchange.status != "OK", "{exchange:?}");
    }
}

#[tokio::test]
async fn grpc_refuses_what_it_cannot_read_or_carry() {
    let agent = Mock::agent(|seen| {
        let mut reply = seen.task("COMPLETED", "");
        reply["result"]["task"]["metadata"] = json!({"number": seen.text().parse::<u64>().unwrap()});
        Reply::json(reply)
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let client = gateway.client();
    assert_eq!(client.grpc_bytes("Dance", vec![0; 5]).await.status, "UNIMPLEMENTED");
    for body in [vec![], vec![0, 0, 0, 0, 9, 1], vec![0, 0, 0, 0, 2, 0xff, 0xff]] {
        assert_eq!(client.grpc_bytes("SendMessage", body).await.status, "INVALID_ARGUMENT");
    }
    assert!(agent.calls().is_empty());
    // With no tenant, the call is for the default agent.
    assert_eq!(client.grpc(&V1.send("7")).await.outcome().metadata["number"].as_f64(), Some(7.0));
    assert_eq!(client.grpc(&V1.send("9007199254740993")).await.status, "INTERNAL");
}

#[tokio::test]
async fn every_client_reaches_an_agent_that_has_only_rest_or_only_grpc() {
    let agent = SampleAgent::start(Sample::V1).await;
    let inner = Gateway::start(agent.config("a")).await;
    for (binding, path) in [("rest", "/agents/a/rest"), ("grpc", "")] {
        let table = format!("[agents.a]\nurl = '{}{path}'\ndialect = '1.0'\nbinding = '{binding}'\n", inner.url());
        let setup = Setup::new(table + "credential.bearer.file = 'inner'").file("inner", token("outer", "a2a:all"));
        let outer = setup.start().await;
        let client = outer.client();
        for dialect in [V1, V03, Intugle] {
            let sent = client.run("a", dialect.send("echo hi")).await;
            sent.assert("completed", "hi");
            client.run("a", V03.get(&sent.task)).await.assert("completed", "hi");
            assert_eq!(client.call("a", V03.cancel(&sent.task)).await.codes(), (200, -32002), "{binding}");
            client.run("a", dialect.stream("chunks")).await.assert("completed", "c0 c1 c2 c3 c4 ");
            let waiting = client.follow("a", dialect.stream("wait")).await;
            let subscriber = client.follow("a", V03.subscribe(&waiting.task())).await;
            assert_eq!(client.run("a", dialect.cancel(&waiting.task())).await.state, "canceled");
            assert_eq!([waiting.finish().await.state, subscriber.finish().await.state], ["canceled"; 2]);
        }
        for facing in Binding::ALL {
            client.over(facing, "a", V1.stream("chunks")).await.outcome().assert("completed", "c0 c1 c2 c3 c4 ");
        }
        assert_ne!(client.call("a", V03.stream("crash")).await.codes().1, 0, "{binding}");
    }
}

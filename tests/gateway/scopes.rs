//! Scopes, by operation and by agent.

use crate::support::*;

const SCOPES: [&str; 4] = ["a2a:send", "a2a:read", "a2a:cancel", "a2a:push"];

#[tokio::test]
async fn each_operation_needs_its_own_scope_in_every_dialect() {
    let (agent, receiver) = (SampleAgent::start(Sample::V1).await, Mock::completing().await);
    let gateway = Gateway::start(agent.config("a")).await;
    let mut calls = vec![
        ("a2a:read", V1.call("ListTasks", json!({}))),
        ("a2a:read", V1.call("GetExtendedAgentCard", json!({}))),
        ("a2a:read", V03.call("agent/getAuthenticatedExtendedCard", json!({}))),
        ("a2a:push", V1.call("CreateTaskPushNotificationConfig", json!({"taskId": "t", "url": receiver.url()}))),
        ("a2a:push", V1.call("GetTaskPushNotificationConfig", json!({"taskId": "t", "id": "c"}))),
        ("a2a:push", V1.call("ListTaskPushNotificationConfigs", json!({"taskId": "t"}))),
        ("a2a:push", V1.call("DeleteTaskPushNotificationConfig", json!({"taskId": "t", "id": "c"}))),
    ];
    for verb in ["get", "list", "delete"] {
        let params = json!({"id": "t", "pushNotificationConfigId": "c"});
        calls.push(("a2a:push", V03.call(&format!("tasks/pushNotificationConfig/{verb}"), params)));
    }
    let set = json!({"taskId": "t", "pushNotificationConfig": {"url": receiver.url()}});
    calls.push(("a2a:push", V03.call("tasks/pushNotificationConfig/set", set)));
    for dialect in [V1, V03, Intugle] {
        calls.extend([("a2a:send", dialect.send("echo")), ("a2a:send", dialect.stream("echo"))]);
        calls.push(("a2a:cancel", dialect.cancel("t")));
        if dialect != Intugle {
            calls.extend([("a2a:read", dialect.get("t")), ("a2a:read", dialect.subscribe("t"))]);
        }
    }
    for (needed, rpc) in calls {
        for scope in [needed, "a2a:all"] {
            assert_eq!(
                gateway.caller("alice", scope).call("a", rpc.clone()).await.status,
                200,
                "{scope}: {}",
                rpc.body
            );
        }
        let others = SCOPES.into_iter().filter(|scope| *scope != needed).collect::<Vec<_>>().join(" ");
        let answer = gateway.caller("alice", &others).call("a", rpc.clone()).await;
        assert_eq!(answer.codes(), (403, -32000), "{}", rpc.body);
        assert_contains(&answer.header("www-authenticate"), needed);
    }
}

#[tokio::test]
async fn a_send_that_registers_a_webhook_needs_the_push_scope_too() {
    let (agent, receiver) = (Mock::completing().await, Mock::completing().await);
    let gateway = agent.fronted("1.0", "").await;
    let spellings =
        [(V1, "taskPushNotificationConfig"), (V1, "task_push_notification_config"), (V03, "pushNotificationConfig")];
    for (dialect, key) in spellings {
        let rpc = dialect.send("hi").set(&format!("configuration.{key}.url"), receiver.url());
        let answer = gateway.caller("alice", "a2a:send").call("a", rpc.clone()).await;
        assert_eq!(answer.status, 403, "{key}");
        assert_contains(&answer.header("www-authenticate"), "a2a:push");
        assert_eq!(gateway.caller("alice", "a2a:push").call("a", rpc.clone()).await.status, 403);
        assert!(agent.calls().is_empty());
        assert_eq!(gateway.caller("alice", "a2a:send a2a:push").call("a", rpc).await.status, 200);
    }
}

#[tokio::test]
async fn scopes_are_a_string_or_a_list_and_match_whole() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let cases = [
        (json!({"scope": "openid  a2a:send"}), 200),
        (json!({"scope": ["openid", "a2a:send"]}), 200),
        (json!({"scope": null, "scp": "a2a:send"}), 200),
        (json!({"scope": "openid", "scp": ["a2a:all"]}), 200),
        (json!({"scope": null}), 403),
        (json!({"scope": null, "roles": ["a2a:all"]}), 403),
        (json!({"scope": "a2a:sender not-a2a:send a2a: a2a a2a:* A2A:SEND a2a:allow"}), 403),
    ];
    for (changes, status) in cases {
        let client = gateway.anonymous().bearer(hs256(SECRET, &with(claims("alice", ""), changes.clone())));
        assert_eq!(client.ping("a").await.status, status, "{changes}");
    }
}

#[tokio::test]
async fn an_agents_own_scopes_are_all_needed_on_top() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "scopes = ['sales', 'emea']").await;
    for (scope, missing) in [("a2a:all emea", "sales"), ("a2a:all sales", "emea"), ("sales emea", "a2a:send")] {
        let answer = gateway.caller("alice", scope).ping("a").await;
        assert_eq!(answer.codes(), (403, -32000), "{scope}");
        assert_contains(&answer.header("www-authenticate"), missing);
    }
    assert!(agent.calls().is_empty());
    assert_eq!(gateway.caller("alice", "a2a:send sales emea").ping("a").await.codes(), (200, 0));
}

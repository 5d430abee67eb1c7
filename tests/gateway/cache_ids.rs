//! A `cache_id` is as private as a context.

use crate::support::*;

/// An Intugle agent that hands out the message's text as a cache id, and echoes the message's own parts.
async fn handing_out() -> Mock {
    Mock::agent(|seen| {
        let mut parts = seen.json()["params"]["message"]["parts"].clone();
        parts[0] = json!({"text": "rows", "media_type": "text/plain", "metadata": {"cache_id": seen.text()}});
        Reply::sse()
            .event(
                json!({"type": "task.created", "task": {"id": uuid::Uuid::new_v4().to_string(), "state": "submitted"}}),
            )
            .event(json!({"type": "artifact.updated", "artifact": {"parts": parts}}))
            .event(json!({"type": "task.updated", "task": {"state": "completed"}}))
    })
    .await
}

/// The id that the agent is sent when a caller names `id`.
async fn sent(agent: &Mock, gateway: &Gateway, target: &str, caller: &str, id: &str) -> String {
    let payload = format!(r#"{{"deterministic_cache" : true, "Cache_ID":"{id}"}}"#);
    let request = gateway.caller(caller, "a2a:all").rpc(target, &V1.send("other"));
    assert_eq!(request.header("x-cache-payload", payload).send().await.codes(), (200, 0));
    let sent = agent.last_call().header("x-cache-payload");
    sent.strip_prefix(r#"{"deterministic_cache" : true, "Cache_ID":""#).unwrap().strip_suffix(r#""}"#).unwrap().into()
}

#[tokio::test]
async fn each_caller_has_ids_of_their_own_directly_and_through_a_group() {
    let agent = handing_out().await;
    let gateway = agent.fronted("intugle", "[groups.g]\nmembers = ['a']").await;
    let alices = sent(&agent, &gateway, "a", "alice", "k1").await;
    assert!(uuid::Uuid::try_parse(&alices).is_ok(), "{alices}");
    assert_eq!(sent(&agent, &gateway, "g", "alice", r"\u006b1").await, alices);
    for id in ["k1", &alices] {
        assert!(![id, &alices].contains(&&*sent(&agent, &gateway, "a", "bob", id).await));
    }
}

#[tokio::test]
async fn an_id_that_the_agent_hands_out_is_that_callers() {
    let agent = handing_out().await;
    let gateway = agent.fronted("intugle", "").await;
    for (dialect, id) in [(Intugle, "abc123"), (V1, "def456")] {
        assert_contains(&gateway.client().call("a", dialect.stream(id)).await.text, id);
        let echoed = json!({"text": "mine", "metadata": {"cacheId": "x", "cache_id": id}});
        assert_contains(&gateway.caller("bob", "a2a:all").call("a", dialect.stream("x").part(echoed)).await.text, id);
        assert_eq!(sent(&agent, &gateway, "a", "alice", id).await, id);
        assert_ne!(sent(&agent, &gateway, "a", "bob", id).await, id);
    }
}

#[tokio::test]
async fn where_names_are_passed_on_an_id_is_its_first_callers() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", "client_contexts = true").await;
    let cases =
        [("alice", "k1", 0), ("bob", "k1", -32602), ("bob", r"\u006b1", -32602), ("bob", "k2", 0), ("alice", "k1", 0)];
    for (caller, id, code) in cases {
        let request = gateway.caller(caller, "a2a:all").rpc("a", &V1.send("hi"));
        let answer = request.header("x-cache-payload", format!(r#"{{"cache_id": "{id}"}}"#)).send().await;
        assert_eq!(answer.codes(), (200, code), "{caller} {id}");
    }
    assert_eq!(agent.calls().len(), 3);
    assert_eq!(agent.last_call().header("x-cache-payload"), r#"{"cache_id": "k1"}"#);
}

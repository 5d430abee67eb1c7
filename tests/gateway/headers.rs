//! Which headers cross the gateway.

use crate::support::*;

#[tokio::test]
async fn only_the_listed_headers_reach_the_agent() {
    let passed = [
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
        ("tracestate", "vendor=1"),
        ("x-request-id", "request-7"),
        ("accept-language", "ja"),
        ("last-event-id", "41"),
        ("x-extra-params", r#"{"region": "emea"}"#),
        ("x-cache-payload", r#"{"deterministic_cache": true}"#),
        ("x-tenant", "blue"),
    ];
    let stopped = ["cookie", "x-session-id", "x-user-id", "proxy-authorization", "forwarded", "x-real-ip"];
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "forward_headers = ['X-Tenant']").await;
    for dialect in [V1, V03] {
        let request = gateway.client().rpc("a", &dialect.send("hi")).header("accept-encoding", "gzip");
        let headers = passed.into_iter().chain(stopped.map(|name| (name, "mine")));
        let answer = headers.fold(request, |request, (name, value)| request.header(name, value)).send().await;
        assert_eq!((answer.codes(), answer.header("x-request-id").as_str()), ((200, 0), "request-7"));
        let seen = agent.last_call();
        passed.iter().for_each(|(name, value)| assert_eq!(seen.header(name), *value, "{name}"));
        stopped.iter().for_each(|name| assert_lacks(&seen.header(name), "mine"));
        assert_eq!(seen.header("host"), agent.address.to_string());
        assert_eq!(seen.header("accept-encoding"), "identity");
    }
}

#[tokio::test]
async fn the_agent_gets_the_version_and_extensions_in_its_own_dialects_headers() {
    const EXTENSION: &str = "https://extension.test/v1";
    let name_in = |dialect: Dialect| if dialect == V1 { "a2a-extensions" } else { "x-a2a-extensions" };
    for (native, version) in [(V1, "1.0"), (V03, "0.3")] {
        let agent = Mock::agent(move |seen| {
            let task = json!({"kind": "task", "id": "t", "contextId": "c", "status": {"state": "completed"}});
            let body = if native == V1 { seen.new_task("COMPLETED") } else { seen.success(task) };
            let reply = Reply::status(200).header("content-type", "application/json");
            reply.header(name_in(native), EXTENSION).body(body.to_string())
        })
        .await;
        let gateway = agent.fronted(version, "").await;
        for dialect in [V1, V03] {
            let answer =
                gateway.client().rpc("a", &dialect.send("hi")).header(name_in(dialect), EXTENSION).send().await;
            assert_eq!(answer.header(name_in(dialect)), EXTENSION, "{dialect:?} to {native:?}");
            let seen = agent.last_call();
            assert_eq!([seen.header("a2a-version"), seen.header(name_in(native))], [version, EXTENSION]);
        }
    }
}

#[tokio::test]
async fn x_forwarded_for_is_believed_only_from_a_trusted_proxy() {
    for (trusted, believed) in [("[]", false), ("['10.0.0.0/8']", false), ("['127.0.0.0/8']", true)] {
        let agent = Mock::completing().await;
        let gateway = agent.fronted("1.0", &format!("[server]\ntrusted_proxies = {trusted}")).await;
        let request = gateway.client().rpc("a", &V1.send("hi")).header("x-forwarded-for", "203.0.113.7");
        request.header("x-forwarded-host", "forged.test").header("x-forwarded-proto", "forged").send().await;
        let seen = agent.last_call();
        let first = seen.header("x-forwarded-for").split(',').next().unwrap().to_owned();
        assert_eq!(first, if believed { "203.0.113.7" } else { "127.0.0.1" }, "{trusted}");
        if !believed {
            assert_eq!(seen.header("x-forwarded-proto"), "http");
            assert_lacks(&seen.header("x-forwarded-host"), "forged");
        }
    }
}

#[tokio::test]
async fn cookies_and_the_agents_addresses_do_not_come_back() {
    let agent = Mock::agent(|seen| {
        let reply = Reply::status(200).header("content-type", "application/json").header("set-cookie", "session=inner");
        let places = ["location", "content-location", "link", "alt-svc", "via"];
        let reply = places.iter().fold(reply, |reply, name| reply.header(name, "http://inner.test/"));
        reply.body(seen.new_task("COMPLETED").to_string())
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    for dialect in [V1, V03] {
        let answer = gateway.client().call("a", dialect.send("hi")).await;
        assert_eq!(answer.codes(), (200, 0));
        assert_lacks(&format!("{:?}", answer.headers), "inner");
    }
}

#[tokio::test]
async fn every_request_gets_an_id_of_its_own() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let answers =
        [gateway.client().ping("a").await, gateway.anonymous().ping("a").await, gateway.client().ping("nobody").await];
    let ids = answers.map(|answer| answer.header("x-request-id"));
    assert_eq!(agent.last_call().header("x-request-id"), ids[0]);
    assert!(ids.iter().all(|id| !id.is_empty()) && ids[0] != ids[1] && ids[1] != ids[2], "{ids:?}");
}

//! Where things are served: agents, the directory, CORS and the admin listener.

use crate::support::*;

const CARD: &str = "/.well-known/agent-card.json";

/// The agents "a" and "b". `more` continues b's table.
async fn two_agents(more: &str) -> (Mock, Mock, Gateway) {
    let (a, b) = (Mock::completing().await, Mock::completing().await);
    let gateway = Gateway::start(a.config("a", "1.0") + &b.config("b", "1.0") + more).await;
    (a, b, gateway)
}

#[tokio::test]
async fn every_spelling_of_the_only_agents_url_works_without_a_redirect() {
    let agent = Mock::completing().await;
    let gateway = Gateway::start(format!("agents.a = {{ url = '{}/rpc/v1?k=1', dialect = '1.0' }}", agent.url())).await;
    for base in ["/agents/a", ""] {
        for end in ["", "/", "/a2a", "/a2a/", "/api/v1/a2a", "/api/v1/a2a/"] {
            let path = format!("{base}{end}");
            let path = if path.is_empty() { "/" } else { &path };
            assert_eq!(gateway.client().ping(path).await.codes(), (200, 0), "{path}");
            assert_eq!(agent.last_call().path, "/rpc/v1?k=1");
        }
        for middle in ["", "/a2a", "/intugle"] {
            for end in [CARD, "/.well-known/agent.json", "/.well-known/agent-card.json/"] {
                let answer = gateway.anonymous().get(&format!("{base}{middle}{end}")).send().await;
                assert!(answer.status == 200 && answer.json()["name"].is_string(), "{base}{middle}{end}: {answer:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_name_picks_its_agent_and_the_root_has_none_by_default() {
    let (a, b, gateway) = two_agents("").await;
    for name in ["a", "b", "b"] {
        assert_eq!(gateway.client().ping(name).await.codes(), (200, 0));
    }
    for path in ["/", "/a2a", "/agents/c", "/agents/ab", "/agents/a/other", "/agents/a/../b", "/agents/a%2f..%2fb"] {
        assert_eq!(gateway.client().ping(path).await.status, 404, "{path}");
    }
    assert_eq!(gateway.anonymous().get(CARD).send().await.status, 404);
    assert_eq!((a.calls().len(), b.calls().len()), (1, 2));
}

#[tokio::test]
async fn the_root_is_the_default_agent_unless_the_host_names_another() {
    let (a, b, gateway) = two_agents("host = 'b.test'\n[server]\ndefault_agent = 'a'").await;
    for (host, calls) in [("other.test", (1, 0)), ("b.test", (1, 1)), ("B.Test:8443", (1, 2))] {
        let answer = gateway.client().rpc("/", &V1.send("hi")).header("host", host).send().await;
        assert_eq!((answer.codes(), (a.calls().len(), b.calls().len())), ((200, 0), calls), "{host}");
    }
}

#[tokio::test]
async fn the_intugle_url_pins_the_dialect() {
    let agent = SampleAgent::start(Sample::V1).await;
    let gateway = Gateway::start(agent.config("a")).await;
    // With no message_id this would be read as 0.3 anywhere else.
    let rpc = Intugle.send("").set("message", json!({"parts": [{"text": "echo hi"}]}));
    gateway.client().run("/agents/a/intugle", rpc).await.assert("completed", "hi");
    let card = gateway.anonymous().get(&format!("/agents/a/intugle{CARD}")).send().await.json();
    assert_contains(card["supported_interfaces"][0]["url"].as_str().unwrap(), "/agents/a/intugle");
    assert!(card["default_input_modes"].is_array() && card.get("defaultInputModes").is_none(), "{card}");
}

#[tokio::test]
async fn the_directory_lists_the_agents_that_this_caller_may_use() {
    let agent = SampleAgent::start(Sample::V03).await;
    let gateway = Gateway::start(agent.config("open") + &agent.config("sales") + "scopes = ['sales']").await;
    assert_eq!(gateway.anonymous().get("/agents").send().await.status, 401);
    for (scope, path, expected) in
        [("a2a:all", "/agents", &["open"][..]), ("a2a:all sales", "/agents/", &["open", "sales"])]
    {
        let listed = gateway.caller("alice", scope).get(path).send().await.json();
        let names: Vec<_> = listed["agents"].as_array().unwrap().iter().map(|agent| &agent["name"]).collect();
        assert_eq!(names, expected);
    }
    let entry = async || gateway.client().get("/agents").send().await.json()["agents"][0].clone();
    eventually("the card's skills are listed", async || entry().await["skills"].to_string().contains("scenarios"))
        .await;
    let entry = entry().await;
    assert_contains(entry["description"].as_str().unwrap(), "A sample");
    assert_eq!(entry["cardUrl"], format!("{}/agents/open{CARD}", gateway.url()));
}

fn preflight(gateway: &Gateway, origin: &str) -> Request {
    let request = gateway.anonymous().request("OPTIONS", "/agents/a").header("origin", origin);
    let headers = "authorization,content-type,a2a-version";
    request.header("access-control-request-method", "POST").header("access-control-request-headers", headers)
}

#[tokio::test]
async fn cors_admits_only_the_listed_origins() {
    const APP: &str = "https://app.test";
    let (agent, _b, gateway) = two_agents(&format!("[server]\ncors_origins = ['{APP}']")).await;
    let answer = preflight(&gateway, APP).send().await;
    assert!((200..300).contains(&answer.status), "{answer:?}");
    assert_eq!(answer.header("access-control-allow-origin"), APP);
    assert_contains(&answer.header("access-control-allow-methods"), "POST");
    for name in ["authorization", "content-type", "a2a-version"] {
        assert_contains(&answer.header("access-control-allow-headers").to_lowercase(), name);
    }
    assert!(agent.calls().is_empty());
    // A page has to be able to read a refusal too.
    for (client, status) in [(gateway.client(), 200), (gateway.anonymous(), 401)] {
        for (origin, allowed) in [(APP, APP), ("https://app.test.other.test", "")] {
            let answer = client.rpc("a", &V1.send("hi")).header("origin", origin).send().await;
            assert_eq!((answer.status, answer.header("access-control-allow-origin").as_str()), (status, allowed));
        }
    }
}

#[tokio::test]
async fn cors_is_off_by_default_whatever_the_agent_says() {
    let agent = Mock::agent(|seen| {
        let reply = Reply::status(200).header("content-type", "application/json");
        reply.header("access-control-allow-origin", "*").body(seen.new_task("COMPLETED").to_string())
    })
    .await;
    let gateway = agent.fronted("1.0", "").await;
    let call = gateway.client().rpc("a", &V1.send("hi")).header("origin", "https://app.test");
    for request in [preflight(&gateway, "https://app.test"), call] {
        assert_eq!(request.send().await.header("access-control-allow-origin"), "");
    }
}

#[tokio::test]
async fn admin_pages_are_only_on_the_admin_listener_and_need_no_agent_up() {
    let down = ClosedPort::new();
    let gateway = Gateway::start(format!("agents.a.url = '{}'", down.url())).await;
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(gateway.admin().get(path).send().await.status, 200, "{path}");
        assert_eq!(gateway.client().get(path).send().await.status, 404, "{path}");
    }
    assert_eq!(gateway.admin().get("/").send().await.status, 200);
    assert_ne!(gateway.client().get("/").send().await.status, 200);
    assert_eq!(gateway.admin().get(&format!("/agents/a{CARD}")).send().await.status, 404);
}

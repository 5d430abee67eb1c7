//! Agent cards: where they are fetched, what is learnt from them, and what is served.

use crate::support::*;

const CARD: &str = "/agents/a/.well-known/agent-card.json";
const INNER: &str = "http://inner.test/";

fn card_03() -> Value {
    json!({
        "name": "Weather", "description": "from the agent", "version": "2.1", "protocolVersion": "0.3.0", "url": INNER,
        "capabilities": {"streaming": true}, "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "rain", "name": "Rain", "description": "Will it?", "tags": ["sky"], "x-cost": 3}],
    })
}

fn card_1(interface: Value) -> Value {
    let interface = with(json!({"protocolBinding": "JSONRPC", "protocolVersion": "1.0"}), interface);
    with(card_03(), json!({"url": null, "protocolVersion": null, "supportedInterfaces": [interface]}))
}

/// Serves `card` at `path` alone, and completes every call in 1.0.
async fn serving(path: &'static str, card: Value) -> Mock {
    Mock::start(move |seen| match seen.method.as_str() {
        "POST" => Reply::json(seen.new_task("COMPLETED")),
        _ if seen.path == path => Reply::json(&card),
        _ => Reply::status(404),
    })
    .await
}

async fn agent_with(card: Value) -> Mock {
    serving("/.well-known/agent-card.json", card).await
}

/// The card as served once the agent's own has been fetched.
async fn fetched(request: Request) -> Answer {
    eventually("the agent's card is served", async || request.clone().send().await.text.contains("Weather")).await;
    request.send().await
}

#[tokio::test]
async fn the_card_is_looked_for_below_the_url_and_then_at_its_origin() {
    let places = [
        "/deep/rpc/.well-known/agent-card.json",
        "/deep/rpc/.well-known/agent.json",
        "/.well-known/agent-card.json",
        "/.well-known/agent.json",
    ];
    for (index, place) in places.into_iter().enumerate() {
        let agent = serving(place, card_03()).await;
        let gateway = Gateway::start(format!("agents.a.url = '{}/deep/rpc/'", agent.url())).await;
        for _ in 0..3 {
            fetched(gateway.anonymous().get(CARD)).await;
        }
        let asked: Vec<_> =
            agent.requests().into_iter().map(|seen| seen.path).filter(|path| path.ends_with(".json")).collect();
        assert_eq!(asked, places[..=index], "in this order, and cached");
    }
}

#[tokio::test]
async fn card_url_and_card_file_take_the_place_of_the_search() {
    let (agent, host) = (Mock::completing().await, serving("/weather.json", card_03()).await);
    for source in [format!("card_url = '{}/weather.json'", host.url()), "card_file = 'card.json'".to_owned()] {
        let gateway =
            Setup::new(agent.config("a", "auto") + &source).file("card.json", card_03().to_string()).start().await;
        fetched(gateway.anonymous().get(CARD)).await;
    }
    assert!(agent.requests().iter().all(|seen| !seen.path.ends_with(".json")));
}

#[tokio::test]
async fn auto_reads_the_dialect_from_the_card() {
    for sample in [Sample::V1, Sample::V03, Sample::Intugle] {
        let agent = SampleAgent::start(sample).await;
        let gateway = Gateway::start(agent.config("a").replace("dialect =", "# dialect =")).await;
        for dialect in Dialect::ALL {
            gateway.client().run("a", dialect.stream("echo hi")).await.assert("completed", "hi");
        }
    }
}

#[tokio::test]
async fn a_call_waits_for_the_first_card_and_takes_its_tenant_but_not_its_address() {
    let named = Mock::completing().await;
    let card = card_1(json!({"url": named.url(), "tenant": "blue"})).to_string();
    let agent = Mock::start(move |seen| match seen.method.as_str() {
        "POST" => Reply::json(seen.new_task("COMPLETED")),
        _ => Reply::status(200).header("content-type", "application/json").pause_ms(500).body(&card),
    })
    .await;
    let gateway = agent.fronted("auto", "").await;
    for rpc in [V03.send("hi"), V1.send("hi"), V1.send("hi").set("tenant", "red")] {
        assert_eq!(gateway.client().call("a", rpc).await.codes(), (200, 0));
        let seen = agent.last_call();
        assert_eq!((&seen.json()["method"], &seen.json()["params"]["tenant"]), (&json!("SendMessage"), &json!("blue")));
        assert_lacks(&seen.body, "red");
    }
    assert_eq!(named.connections(), 0);
}

#[tokio::test]
async fn under_auto_a_reply_that_belies_the_card_is_translated() {
    let agent = Mock::start(|seen| match seen.method.as_str() {
        "POST" => Reply::json(
            seen.success(json!({"kind": "task", "id": "t", "contextId": "c", "status": {"state": "completed"}})),
        ),
        _ => Reply::json(card_1(json!({"url": INNER}))),
    })
    .await;
    let gateway = agent.fronted("auto", "").await;
    for dialect in [V1, V1, V03] {
        gateway.client().run("a", dialect.send("hi")).await.assert("completed", "");
    }
}

/// Each has what its schema requires, and tells of the gateway at `base` and of nothing behind it.
#[track_caller]
fn assert_valid(modern: &Value, classic: &Value, base: &str) {
    for card in [modern, classic] {
        assert!(["name", "description", "version"].iter().all(|key| card[key].is_string()), "{card}");
        assert!(["skills", "defaultInputModes", "defaultOutputModes"].iter().all(|key| card[key].is_array()), "{card}");
        assert!(card["capabilities"].is_object() && card.get("signatures").is_none(), "{card}");
        for skill in card["skills"].as_array().unwrap() {
            assert!(["id", "name", "description"].iter().all(|key| skill[key].is_string()) && skill["tags"].is_array());
        }
        let interfaces = card["supportedInterfaces"].as_array().unwrap();
        let wanted = json!({"url": base, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        assert!(
            interfaces.iter().any(|interface| with(interface.clone(), json!({"tenant": null})) == wanted),
            "{card}"
        );
        let schemes = card["securitySchemes"].as_object().unwrap();
        assert!(schemes.values().any(|scheme| scheme["httpAuthSecurityScheme"]["scheme"].is_string()), "{card}");
        ["inner.test", ":null", "X-Inner-Key"].iter().for_each(|text| assert_lacks(&card.to_string(), text));
    }
    let old = ["url", "protocolVersion", "preferredTransport", "additionalInterfaces", "security"];
    assert!(old.iter().all(|key| modern.get(key).is_none()) && modern["securityRequirements"].is_array(), "{modern}");
    assert_eq!((&classic["url"], &classic["preferredTransport"]), (&json!(base), &json!("JSONRPC")));
    assert!(classic["protocolVersion"].as_str().unwrap().starts_with("0.3") && classic["security"].is_array());
    assert!(classic["securitySchemes"].as_object().unwrap().values().all(|scheme| scheme["type"].is_string()));
}

#[tokio::test]
async fn an_untidy_card_is_served_as_a_valid_one() {
    let untidy = [
        card_03(),
        card_1(json!({"url": INNER})),
        json!({"name": "Weather"}),
        with(card_03(), json!({"protocolVersion": null, "version": null, "url": null})),
        with(card_03(), json!({"protocolVersion": "1.0"})),
        with(card_03(), json!({"protocolVersion": "0.2.5", "capabilities": ["streaming"]})),
        with(card_03(), json!({"skills": [{"name": "Rain", "tags": null, "examples": null}]})),
        json!({"name": "Weather", "url": INNER, "description": null, "provider": null, "skills": null, "capabilities": null}),
        json!({"name": "Weather", "supported_interfaces": [{"url": INNER}], "default_input_modes": ["text/plain"]}),
        with(
            card_03(),
            json!({
                "preferredTransport": "GRPC", "additionalInterfaces": [{"transport": "JSONRPC", "url": INNER}],
                "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Inner-Key"}},
                "security": [{"key": []}], "signatures": [{"protected": "e30", "signature": "c3RhbGU"}],
            }),
        ),
    ];
    let (mut agents, mut config) = (Vec::new(), "server.public_url = 'https://public.test/gw/'\n".to_owned());
    for (index, card) in untidy.into_iter().enumerate() {
        agents.push(agent_with(card).await);
        config += &agents[index].config(&format!("a{index}"), "auto");
    }
    let gateway = Gateway::start(config).await;
    for index in 0..agents.len() {
        let request = gateway.anonymous().get(&format!("/agents/a{index}/.well-known/agent-card.json"));
        let request = request.header("host", "inner.test").header("x-forwarded-host", "inner.test");
        let (modern, classic) = (fetched(request.clone().header("a2a-version", "1.0")).await, request.send().await);
        assert_valid(&modern.json(), &classic.json(), &format!("https://public.test/gw/agents/a{index}"));
    }
}

#[tokio::test]
async fn with_a_stated_dialect_and_no_card_a_minimal_one_is_served() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let request = gateway.anonymous().get("/.well-known/agent-card.json");
    let (modern, classic) = (request.clone().header("a2a-version", "1.0").send().await, request.send().await);
    assert_valid(&modern.json(), &classic.json(), &format!("{}/agents/a", gateway.url()));
    assert_eq!(modern.json()["capabilities"]["streaming"], true);
}

#[tokio::test]
async fn skills_extensions_and_unknown_fields_are_kept() {
    let extensions = json!([{"uri": "https://extension.test/v1", "params": {"snake_key": {"url": "kept"}}}]);
    let changes = json!({"capabilities": {"streaming": false, "extensions": extensions}, "x-owner": {"team": "sky"}});
    let agent = agent_with(with(card_03(), changes)).await;
    let gateway = agent.fronted("auto", "").await;
    for version in ["1.0", "0.3"] {
        let card = fetched(gateway.anonymous().get(CARD).header("a2a-version", version)).await.json();
        assert_eq!((&card["skills"], &card["capabilities"]["extensions"]), (&card_03()["skills"], &extensions));
        assert_eq!((&card["x-owner"]["team"], &card["version"]), (&json!("sky"), &json!("2.1")));
        assert_eq!(card["capabilities"]["streaming"], true, "the gateway streams for an agent that cannot");
    }
}

#[tokio::test]
async fn the_extended_card_is_rewritten_too() {
    let (agents, config) = SampleAgent::all().await;
    let gateway = Gateway::start(config).await;
    for agent in &agents[..2] {
        let (client, name) = (gateway.client(), agent.sample.name());
        let modern = client.call(name, V1.call("GetExtendedAgentCard", json!({}))).await.result();
        let classic = client.call(name, V03.call("agent/getAuthenticatedExtendedCard", json!({}))).await.result();
        assert_valid(&modern, &classic, &format!("{}/agents/{name}", gateway.url()));
        for card in [modern, classic] {
            assert_eq!(card["skills"][1]["id"], "extended");
            assert_lacks(&card.to_string(), &format!("{}/", agent.address));
        }
    }
}

#[tokio::test]
async fn a_card_can_be_cached_and_revalidated() {
    let agent = agent_with(card_03()).await;
    let gateway = agent.fronted("auto", "").await;
    let request = gateway.anonymous().get(CARD);
    let first = fetched(request.clone()).await;
    assert_contains(&first.header("vary").to_lowercase(), "a2a-version");
    assert_contains(&first.header("cache-control"), "max-age");
    let conditional = request.clone().header("if-none-match", first.header("etag"));
    let unchanged = conditional.clone().send().await;
    assert_eq!((unchanged.status, unchanged.text.as_str(), unchanged.header("etag")), (304, "", first.header("etag")));
    assert_eq!(conditional.header("a2a-version", "1.0").send().await.status, 200, "the other version is another card");
    assert_eq!(request.header("if-none-match", "\"stale\"").send().await.text, first.text);
}

#[tokio::test]
async fn a_private_card_needs_a_token_and_is_the_default_where_the_agents_does() {
    let open = agent_with(card_03()).await;
    let guarded = Mock::start(|seen| match seen.header("authorization") == format!("Bearer {SAMPLE_TOKEN}") {
        true => Reply::json(card_03()),
        false => Reply::status(401),
    })
    .await;
    let cases = [
        (&open, "card = 'private'"),
        (&guarded, "credential.bearer.file = 'sample-token'"),
        (&guarded, "credential = 'forward'\ncard_credential.bearer.file = 'sample-token'"),
    ];
    for (agent, keys) in cases {
        let gateway = agent.fronted("auto", keys).await;
        assert_lacks(&fetched(gateway.client().get(CARD)).await.header("cache-control"), "public");
        assert_eq!(gateway.anonymous().get(CARD).send().await.status, 401, "{keys}");
    }
}

//! Which tokens are taken, and who their caller is.

use crate::support::*;

fn changed(changes: Value) -> String {
    hs256(SECRET, &with(claims("alice", "a2a:all"), changes))
}

#[tokio::test]
async fn every_wrong_token_gets_401_and_no_agent_is_called() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let (good, alice) = (token("alice", "a2a:all"), claims("alice", "a2a:all"));
    // Taken once first, so that its altered copies cannot ride on a remembered result.
    assert_eq!(gateway.anonymous().bearer(&good).ping("a").await.codes(), (200, 0));
    let (signed, signature) = good.rsplit_once('.').unwrap();
    let root = token("root", "a2a:all");
    let hs512 = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA512, SECRET.as_bytes());
    let hs512 = |input: &[u8]| aws_lc_rs::hmac::sign(&hs512, input).as_ref().to_vec();
    let stranger = Key::new("ES256", "k");
    let wrong = [
        ("not a JWT", "opaque".to_owned()),
        ("not base64", "!!.!!.!!".to_owned()),
        ("two segments", signed.to_owned()),
        ("four segments", format!("{good}.{signature}")),
        ("no signature", format!("{signed}.")),
        ("a shortened signature", good[..good.len() - 4].to_owned()),
        ("another token's signature", format!("{}.{signature}", root.rsplit_once('.').unwrap().0)),
        ("another secret", hs256("another-secret-of-at-least-32-bytes", &alice)),
        ("alg none", jwt(&json!({"alg": "none"}), &alice, |_| Vec::new())),
        ("an alg that it was not signed with", jwt(&json!({"alg": "HS256"}), &alice, hs512)),
        (
            "a key in its header",
            jwt(&json!({"alg": "ES256", "jwk": stranger.jwk()}), &alice, |input| stranger.sign(input)),
        ),
        ("claims that are no object", hs256(SECRET, &json!(["alice"]))),
        ("expired", changed(json!({"exp": now() - 90}))),
        ("no exp", changed(json!({"exp": null}))),
        ("exp as a word", changed(json!({"exp": "never"}))),
        ("not valid yet", changed(json!({"nbf": now() + 600}))),
        ("another issuer", changed(json!({"iss": "https://other.test"}))),
        ("no issuer", changed(json!({"iss": null}))),
        ("another audience", changed(json!({"aud": "gateway2"}))),
        ("other audiences", changed(json!({"aud": ["x", "y"]}))),
        ("an empty list of audiences", changed(json!({"aud": []}))),
        ("no audience", changed(json!({"aud": null}))),
        ("no subject", changed(json!({"sub": null}))),
        ("an empty subject", changed(json!({"sub": ""}))),
    ];
    let call = gateway.anonymous().rpc("a", &V1.send("hi"));
    let mut requests = vec![
        ("no header", call.clone()),
        ("no token", call.clone().header("authorization", "Bearer")),
        ("no scheme", call.clone().header("authorization", &good)),
        ("another scheme", call.clone().header("authorization", format!("Basic {good}"))),
        ("in the query", gateway.anonymous().rpc(&format!("/agents/a?access_token={good}"), &V1.send("hi"))),
    ];
    requests.extend(wrong.map(|(case, token)| (case, call.clone().header("authorization", format!("Bearer {token}")))));
    for (case, request) in requests {
        let answer = request.send().await;
        assert_eq!(answer.codes(), (401, -32000), "{case}");
        assert!(answer.header("www-authenticate").starts_with("Bearer"), "{case}: {answer:?}");
        assert_lacks(&answer.text, signature);
    }
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_minute_of_clock_drift_and_usual_variations_are_taken() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let variations = [
        json!({"exp": now() - 20}),
        json!({"nbf": now() + 40}),
        json!({"exp": now() as f64 + 600.5}),
        json!({"aud": ["other", AUDIENCE]}),
        json!({"sub": "zoë\r\nx-injected: 1"}),
    ];
    for changes in variations {
        let answer = gateway.anonymous().bearer(changed(changes.clone())).ping("a").await;
        assert_eq!(answer.codes(), (200, 0), "{changes}");
    }
    assert_eq!(agent.last_call().header("x-injected"), "");
    let lower_case = format!("bearer {}", token("alice", "a2a:all"));
    let answer = gateway.client().rpc("a", &V1.send("hi")).header("authorization", lower_case).send().await;
    assert_eq!(answer.codes(), (200, 0));
}

#[tokio::test]
async fn a_remembered_token_stops_working_when_it_expires() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    let client = gateway.anonymous().bearer(changed(json!({"exp": now() - 56})));
    assert_eq!(client.ping("a").await.status, 200);
    eventually("the token is refused", async || client.ping("a").await.status == 401).await;
}

const INTUGLE_SECRET: &str = "intugle-secret-of-at-least-32-bytes";

#[tokio::test]
async fn intugles_tokens_need_no_issuer_audience_subject_or_scope() {
    let agent = Mock::completing().await;
    let issuer = r#"
        [[auth.issuers]]
        name = "intugle"
        secret = { env = "INTUGLE_JWT_SECRET" }
        subject_claims = ["subscription_uuid", "user_id"]
        required_claims = ["subscription_id", "subscription_uuid", "user_id"]
        grant_scopes = ["a2a:all"]"#;
    let gateway = Setup::new(agent.config("a", "1.0") + issuer).env("INTUGLE_JWT_SECRET", INTUGLE_SECRET).start().await;
    let base = json!({"subscription_id": 7, "subscription_uuid": "s", "user_id": 8, "exp": now() + 600});
    let status = async |changes| {
        gateway.anonymous().bearer(hs256(INTUGLE_SECRET, &with(base.clone(), changes))).ping("a").await.status
    };
    assert_eq!(status(json!({"chatapp_id": "latest"})).await, 200);
    for claim in ["subscription_id", "subscription_uuid", "user_id", "exp"] {
        assert_eq!(status(json!({claim: null})).await, 401, "without {claim}");
    }
    assert_eq!(status(json!({"subscription_uuid": ""})).await, 401);
    let impostor = gateway.anonymous().bearer(hs256(SECRET, &base));
    assert_eq!(impostor.ping("a").await.status, 401, "another issuer's secret");

    let mut callers = std::collections::HashSet::new();
    for joint in ["", ":", "/", "|", ",", " ", "\\", "%2F"] {
        for (first, second) in [(format!("a{joint}b"), "c".to_owned()), ("a".to_owned(), format!("b{joint}c"))] {
            assert_eq!(status(json!({"subscription_uuid": first, "user_id": second})).await, 200);
            assert!(callers.insert(agent.last_call().header("x-a2a-caller")), "({first}, {second}) is ambiguous");
        }
    }
}

#[tokio::test]
async fn a_caller_is_its_issuer_and_its_subject_and_an_agent_can_choose_issuers() {
    let agent = Mock::completing().await;
    let partner = "[[auth.issuers]]\nname = 'partner'\nissuer = 'partner'\naudience = ['x', 'y']\nsecret.file = 'p'";
    let config = agent.config("a", "1.0") + &agent.config("ours", "1.0") + "issuers = ['test']\n" + partner;
    let gateway = Setup::new(config).file("p", format!("{INTUGLE_SECRET}\n")).start().await;
    let theirs = with(claims("alice", "a2a:all"), json!({"iss": "partner", "aud": "y"}));
    let partner = gateway.anonymous().bearer(hs256(INTUGLE_SECRET, &theirs));
    for (client, issuer) in [(gateway.client(), "test"), (partner.clone(), "partner")] {
        let answer = client.rpc("a", &V1.send("hi")).header("x-a2a-caller", "root").send().await;
        assert_eq!(answer.codes(), (200, 0));
        let caller = agent.last_call().header("x-a2a-caller");
        assert!(caller.contains(issuer) && caller.contains("alice") && !caller.contains("root"), "{caller}");
    }
    assert_eq!(gateway.anonymous().bearer(hs256(SECRET, &theirs)).ping("a").await.status, 401);
    assert!(matches!(partner.ping("ours").await.status, 401 | 403));
    assert_eq!(agent.calls().len(), 2);
    assert_eq!(gateway.client().ping("ours").await.codes(), (200, 0));
    assert_lacks(&partner.get("/agents").send().await.text, "ours");
}

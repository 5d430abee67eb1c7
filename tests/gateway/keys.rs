//! Public keys: each type, each place they come from, and the tokens of the usual identity providers.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

const IDP: &str = "https://idp.test";

fn claims_from(issuer: &str) -> Value {
    with(claims("alice", "a2a:all"), json!({"iss": issuer}))
}

fn issuer_table(issuer: &str, more: &str) -> String {
    format!("[[auth.issuers]]\nissuer = '{issuer}'\naudience = '{AUDIENCE}'\n{more}\n")
}

async fn status(gateway: &Gateway, token: String) -> u16 {
    gateway.anonymous().bearer(token).ping("a").await.status
}

#[tokio::test]
async fn a_key_set_takes_every_algorithm_and_the_key_decides_which() {
    let rsa = Key::new("RS256", "RS256");
    let mut keys =
        Vec::from(["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"].map(|alg| rsa.relabelled(alg, alg)));
    keys.extend(["ES256", "ES384", "EdDSA"].map(|alg| Key::new(alg, alg)));
    let mut set: Vec<_> = keys.iter().map(Key::jwk).collect();
    set.extend([
        with(rsa.jwk(), json!({"kid": "plain", "alg": null})),
        json!({"kty": "oct", "kid": "shared", "alg": "HS256", "k": "YWFh".repeat(12)}),
        json!({"kty": "of the future", "kid": "unknown"}),
    ]);
    let agent = Mock::completing().await;
    let setup = Setup::new(agent.config("a", "1.0") + &issuer_table(IDP, "jwks_file = 'jwks.json'"));
    let gateway = setup.file("jwks.json", json!({"keys": set}).to_string()).start().await;
    let claims = claims_from(IDP);
    for key in keys.iter().chain([&rsa.relabelled("RS256", "plain")]) {
        assert_eq!(status(&gateway, key.token(&claims)).await, 200, "{}", key.id);
    }
    let hmac = |kid: &str, secret: &str| {
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, secret.as_bytes());
        jwt(&json!({"alg": "HS256", "kid": kid}), &claims, |input| aws_lc_rs::hmac::sign(&key, input).as_ref().into())
    };
    let wrong = [
        ("another algorithm than the key's", rsa.relabelled("PS256", "RS256").token(&claims)),
        ("anything but RS256 for a key with no alg", rsa.relabelled("RS512", "plain").token(&claims)),
        ("the public key as a secret", hmac("RS256", &rsa.public_pem())),
        ("a symmetric key in the set", hmac("shared", &"a".repeat(36))),
        ("another issuer's secret", hs256(SECRET, &claims)),
        ("another key with a known id", Key::new("ES256", "ES256").token(&claims)),
        ("a known key for another issuer", rsa.token(&claims_from(ISSUER))),
    ];
    for (case, token) in wrong {
        assert_eq!(status(&gateway, token).await, 401, "{case}");
    }
}

#[tokio::test]
async fn a_public_key_file_can_hold_each_type_of_key() {
    let keys = ["RS256", "ES256", "ES384", "EdDSA"].map(|alg| Key::new(alg, "any"));
    let agent = Mock::completing().await;
    let mut setup = Setup::new(agent.config("a", "1.0"));
    for key in &keys {
        let name = key.algorithm;
        let table = issuer_table(name, &format!("public_key_file = '{name}'"));
        setup = setup.file(name, key.public_pem().replace('\n', "\r\n")).toml(table);
    }
    let gateway = setup.start().await;
    for (key, issuer) in keys.iter().flat_map(|key| keys.iter().map(move |issuer| (key, issuer.algorithm))) {
        let expected = if key.algorithm == issuer { 200 } else { 401 };
        assert_eq!(status(&gateway, key.token(&claims_from(issuer))).await, expected, "{} at {issuer}", key.algorithm);
    }
}

/// An OpenID provider over TLS, and a gateway that trusts it.
struct Provider {
    server: Mock,
    /// `None` is an outage.
    published: Arc<Mutex<Option<Value>>>,
    gateway: Gateway,
    _agent: Mock,
}

impl Provider {
    async fn start(key: Option<&Key>, discovery: bool) -> Self {
        let (published, certificate) = (Arc::new(Mutex::new(key.map(Key::jwk))), Certificate::new());
        let current = published.clone();
        let server = Mock::listen(Some(&certificate), move |seen| {
            let origin = format!("https://{}", seen.header("host"));
            match (seen.path.as_str(), &*current.lock()) {
                (_, None) => Reply::status(500),
                ("/realm/.well-known/openid-configuration", _) => {
                    Reply::json(json!({"issuer": format!("{origin}/realm/"), "jwks_uri": format!("{origin}/keys")}))
                }
                ("/keys", Some(key)) => Reply::json(json!({"keys": [key]})),
                _ => Reply::status(404),
            }
        })
        .await;
        let source = if discovery { String::new() } else { format!("jwks_url = '{}/keys'", server.url()) };
        let table = issuer_table(&format!("{}/realm/", server.url()), &format!("ca_file = 'ca.pem'\n{source}"));
        let agent = Mock::completing().await;
        let gateway = Setup::new(agent.config("a", "1.0") + &table).file("ca.pem", &certificate.pem).start().await;
        Self { server, published, gateway, _agent: agent }
    }

    fn token(&self, key: &Key) -> String {
        key.token(&claims_from(&format!("{}/realm/", self.server.url())))
    }

    async fn status(&self, key: &Key) -> u16 {
        status(&self.gateway, self.token(key)).await
    }

    async fn await_status(&self, key: &Key, expected: u16) {
        // One refresh every 30 s, and then some.
        for _ in 0..120 {
            if self.status(key).await == expected {
                return;
            }
            sleep_ms(500).await;
        }
        panic!("the key {} never got {expected}", key.id);
    }
}

#[tokio::test]
async fn keys_come_from_a_jwks_url_or_from_discovery() {
    let key = Key::new("ES256", "k1");
    for discovery in [false, true] {
        let provider = Provider::start(Some(&key), discovery).await;
        provider.await_status(&key, 200).await;
        let discovered = provider.server.requests().iter().any(|seen| seen.path.ends_with("openid-configuration"));
        assert_eq!(discovered, discovery);
        assert_eq!(provider.status(&Key::new("ES256", "k1")).await, 401);
    }
}

#[tokio::test]
async fn unknown_key_ids_cause_one_fetch_and_the_last_good_set_outlives_an_outage() {
    let key = Key::new("ES256", "k1");
    let provider = Provider::start(Some(&key), false).await;
    provider.await_status(&key, 200).await;
    *provider.published.lock() = None;
    let before = provider.server.requests().len();
    let strangers: Vec<_> = (0..20).map(|index| Key::new("ES256", &format!("x{index}"))).collect();
    for _ in 0..2 {
        assert_eq!(join_all(strangers.iter().map(|key| provider.status(key))).await, [401; 20]);
    }
    assert!(provider.server.requests().len() <= before + 1, "{:?}", provider.server.requests());
    // ECDSA signs differently each time, so this is not a remembered token.
    assert_eq!(provider.status(&key).await, 200);
}

#[tokio::test]
async fn with_no_keys_yet_that_issuers_callers_get_503() {
    let provider = Provider::start(None, true).await;
    let answer = provider.gateway.anonymous().bearer(provider.token(&Key::new("ES256", "k1"))).ping("a").await;
    assert_eq!(answer.codes(), (503, -32000));
    assert_ne!(answer.header("retry-after"), "");
    assert_eq!(provider.gateway.client().ping("a").await.codes(), (200, 0));
}

#[tokio::test]
#[ignore = "slow"]
async fn an_issuer_that_was_down_at_the_start_is_picked_up() {
    let (provider, key) = (Provider::start(None, true).await, Key::new("ES256", "k1"));
    assert_eq!(provider.status(&key).await, 503);
    *provider.published.lock() = Some(key.jwk());
    provider.await_status(&key, 200).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_rotation_admits_the_new_key_and_ends_the_old_ones_remembered_tokens() {
    let (old, new) = (Key::new("ES256", "k1"), Key::new("ES256", "k2"));
    let provider = Provider::start(Some(&old), true).await;
    provider.await_status(&old, 200).await;
    let remembered = provider.token(&old);
    assert_eq!(status(&provider.gateway, remembered.clone()).await, 200);
    *provider.published.lock() = Some(new.jwk());
    provider.await_status(&new, 200).await;
    assert_eq!(status(&provider.gateway, remembered).await, 401);
}

#[tokio::test]
async fn the_tokens_of_entra_auth0_keycloak_and_cognito_work() {
    let key = Key::new("RS256", "k");
    let encryption = with(key.jwk(), json!({"kid": "enc", "alg": "RSA-OAEP", "use": "enc"}));
    let unmarked = with(key.jwk(), json!({"kid": "enc2", "alg": null, "use": "enc"}));
    let set = json!({"keys": [encryption, unmarked, with(key.jwk(), json!({"alg": null, "x5t": "abc"}))]});
    let providers = [
        (
            "entra",
            "audience = 'api://gw'",
            json!({"aud": "api://gw", "scp": "profile a2a:send"}),
            json!({"scp": "profile"}),
            403,
        ),
        (
            "entra-app",
            "audience = 'api://gw'\nscope_claims = ['roles']\nclaims = { tid = 't1' }",
            json!({"aud": "api://gw", "roles": ["a2a:send"], "tid": "t1"}),
            json!({"tid": "t2"}),
            401,
        ),
        (
            "auth0",
            "audience = 'https://gw.test'\nscope_claims = ['scope', 'permissions']",
            json!({"aud": ["https://gw.test", "userinfo"], "sub": "auth0|1", "scope": "openid", "permissions": ["a2a:all"]}),
            json!({"permissions": []}),
            403,
        ),
        (
            "keycloak",
            "audience = 'gw'\nscope_claims = ['realm_access.roles']",
            json!({"aud": ["account", "gw"], "realm_access": {"roles": ["offline_access", "a2a:all"]}}),
            json!({"realm_access": null, "scope": "a2a:all"}),
            403,
        ),
        (
            "cognito",
            "audience = 'app1'\naudience_claim = 'client_id'\nscope_prefix = 'gw/'\nclaims = { token_use = 'access' }",
            json!({"client_id": "app1", "token_use": "access", "scope": "gw/a2a:send"}),
            json!({"client_id": "app2", "aud": "app1"}),
            401,
        ),
    ];
    let agent = Mock::completing().await;
    let mut setup = Setup::new(agent.config("a", "1.0")).file("jwks.json", set.to_string());
    for (name, keys, ..) in &providers {
        setup =
            setup.toml(format!("[[auth.issuers]]\nissuer = 'https://{name}.test/'\njwks_file = 'jwks.json'\n{keys}"));
    }
    let gateway = setup.start().await;
    for (name, _, own, spoilt, refusal) in providers {
        let claims = with(json!({"iss": format!("https://{name}.test/"), "sub": "u1", "exp": now() + 600}), own);
        assert_eq!(status(&gateway, key.token(&claims)).await, 200, "{name}");
        assert_eq!(status(&gateway, key.token(&with(claims.clone(), spoilt))).await, refusal, "{name}");
        assert_eq!(status(&gateway, key.relabelled("RS256", "enc2").token(&claims)).await, 401, "an encryption key");
    }
}

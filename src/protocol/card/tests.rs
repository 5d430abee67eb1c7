use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{JwkSet, ThumbprintHash};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const BASE: &str = "https://gw.test/agents/maps";
const DIALECTS: [Dialect; 3] = [Dialect::V1, Dialect::V03, Dialect::Intugle];

fn front() -> Front {
    Front {
        base_url: BASE.to_owned(),
        grpc_authority: Some("gw.test:443".to_owned()),
        grpc_tenant: "maps".to_owned(),
        streaming: true,
        push: true,
        scopes: vec!["geo".to_owned()],
        hidden_origins: vec!["http://10.0.0.7:8080".to_owned()],
        ..Front::default()
    }
}

fn read(card: &Value) -> Card {
    Card::read(card.to_string().as_bytes(), "fallback").unwrap()
}

fn served(card: &Card, dialect: Dialect, front: &Front) -> Value {
    serde_json::from_slice(&card.write(dialect, front)).unwrap()
}

/// A faultless 0.3 card, with `changes` applied.
fn tidy(changes: Value) -> Value {
    let mut card = json!({
        "name": "Maps", "description": "Finds routes", "version": "2.1", "protocolVersion": "0.3.0",
        "url": "http://maps:9000/rpc", "capabilities": {"streaming": true, "stateTransitionHistory": true},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["image/png"],
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}, "security": [{"key": []}],
        "skills": [{"id": "route", "name": "Route", "description": "A to B", "tags": ["geo"], "security": [{"key": []}]}],
        "signatures": [{"protected": "stale", "signature": "stale"}],
    });
    card.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    card
}

#[test]
fn the_dialect_comes_from_the_shape() {
    let interface = |version| json!({"url": "http://maps/", "protocolBinding": "JSONRPC", "protocolVersion": version});
    for (changes, dialect) in [
        (json!({}), Dialect::V03),
        (json!({"protocolVersion": "1.0"}), Dialect::V03),
        (json!({"supportedInterfaces": []}), Dialect::V03),
        (json!({"supportedInterfaces": [interface("0.3")]}), Dialect::V03),
        (json!({"supportedInterfaces": [interface("0.3"), interface("1.0")]}), Dialect::V1),
        (json!({"supported_interfaces": [interface("1.0")]}), Dialect::Intugle),
    ] {
        assert_eq!(read(&tidy(changes.clone())).dialect, dialect, "{changes}");
    }
    assert_eq!(read(&tidy(json!({}))).faults, [""; 0]);
    assert_eq!(read(&tidy(json!({"protocolVersion": "1.0"}))).faults, ["claims 1.0 but has the 0.3 shape"]);
}

#[test]
fn the_tenant_is_that_of_the_binding_in_the_cards_dialect() {
    let card = read(&json!({"supportedInterfaces": [
        {"url": "http://maps/", "protocolBinding": "JSONRPC", "protocolVersion": "0.3", "tenant": "old"},
        {"url": "http://maps/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "new"},
        {"url": "maps:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": ""},
        {"url": "ws://maps/", "protocolBinding": "WEBSOCKET", "protocolVersion": "1.0", "tenant": "other"},
    ]}));
    assert_eq!([Binding::JsonRpc, Binding::Grpc, Binding::Rest].map(|it| card.tenant(it)), [Some("new"), None, None]);
}

#[test]
fn an_untidy_card_is_mended() {
    let json = json!({
        "name": null, "version": 2, "capabilities": ["streaming", {"name": "push_notifications"}],
        "default_input_modes": "text", "provider": "Acme", "supportsAuthenticatedExtendedCard": "true",
        "skills": ["plan", {"id": "plan", "example": "Plan a trip", "tags": null}, null],
    });
    let card = Card::read(format!("\u{feff} {json}").as_bytes(), "fallback").unwrap();
    assert!(card.streaming && card.push && card.extended);
    for fault in ["name is missing", "capabilities is not an object", "two skills share an id", "names no endpoint"] {
        assert!(card.faults.iter().any(|found| found == fault), "{fault}: {:?}", card.faults);
    }
    let out = served(&card, Dialect::V1, &front());
    assert_eq!([&out["name"], &out["version"], &out["defaultInputModes"][0]], ["fallback", "2", "text"]);
    assert_eq!(out["provider"], json!({"organization": "Acme", "url": BASE}));
    let skills = json!([
        {"id": "plan", "name": "plan", "description": "plan", "tags": []},
        {"id": "plan-2", "name": "plan", "description": "plan", "tags": [], "examples": ["Plan a trip"]},
    ]);
    assert_eq!(out["skills"], skills);
    assert_eq!(card.skills_json(), skills.to_string());
}

#[test]
fn what_is_no_card_is_refused() {
    let deep = format!(r#"{{"name":"a","x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for text in ["", "<html>", "[]", "{}", r#"{"detail":"Not Found"}"#, r#"{"name":"Error","message":"no"}"#, &deep] {
        assert!(Card::read(text.as_bytes(), "a").is_err(), "{text}");
    }
}

#[test]
fn the_current_card_is_pure_and_describes_the_gateway() {
    let expected = json!({
        "name": "Maps", "description": "Finds routes", "version": "2.1",
        "capabilities": {"streaming": true, "pushNotifications": true, "extendedAgentCard": false},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["image/png"],
        "skills": [{"id": "route", "name": "Route", "description": "A to B", "tags": ["geo"]}],
        "supportedInterfaces": [
            {"url": BASE, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
            {"url": format!("{BASE}/rest"), "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
            {"url": "gw.test:443", "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "maps"},
            {"url": BASE, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
        ],
        "securitySchemes": {"bearerAuth": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}}},
        "securityRequirements": [{"schemes": {"bearerAuth": {"list": ["a2a:all", "geo"]}}}],
    });
    assert_eq!(served(&read(&tidy(json!({}))), Dialect::V1, &front()), expected);
}

#[test]
fn the_legacy_card_has_both_shapes() {
    let front = Front { mutual_tls: true, openid_urls: vec!["http://10.0.0.7/openid".to_owned()], ..front() };
    let out = served(&read(&tidy(json!({}))), Dialect::V03, &front);
    assert_eq!([&out["url"], &out["protocolVersion"], &out["supportedInterfaces"][0]["url"]], [BASE, "0.3.0", BASE]);
    let bearer = &out["securitySchemes"]["bearerAuth"];
    assert_eq!(
        [&bearer["type"], &bearer["scheme"], &bearer["httpAuthSecurityScheme"]["scheme"]],
        ["http", "bearer", "bearer"]
    );
    assert_eq!(out["securitySchemes"]["openId"]["openIdConnectUrl"], "http://10.0.0.7/openid");
    let scopes = ["a2a:all", "geo"];
    assert_eq!(out["security"], json!([{"bearerAuth": scopes, "mutualTls": []}, {"openId": scopes, "mutualTls": []}]));
    assert_eq!(out["capabilities"]["stateTransitionHistory"], true);
}

#[test]
fn the_intugle_card_is_in_snake_case() {
    let out = served(&Card::minimal("maps", Dialect::V1), Dialect::Intugle, &front());
    let interface = json!({"url": format!("{BASE}/intugle"), "protocol_binding": "JSONRPC", "protocol_version": "1.0"});
    assert_eq!(out["supported_interfaces"], json!([interface]));
    assert_eq!(out["capabilities"], json!({"streaming": true, "push_notifications": false}));
    assert_eq!(out["security_schemes"]["bearerAuth"]["http_auth_security_scheme"]["bearer_format"], "JWT");
    assert_eq!(read(&out).dialect, Dialect::Intugle);
}

#[test]
fn parameters_and_unknown_fields_keep_their_bytes() {
    let raw = r#"{"z": 1.50, "someKey":"\u00e9", "n":12345678901234567890123}"#;
    let json = format!(
        r#"{{"xCard":{raw},"skills":[{{"xSkill":{raw}}}],"capabilities":{{"extensions":[{{"uri":"u","params":{raw}}}]}}}}"#
    );
    for dialect in DIALECTS {
        let out = String::from_utf8(Card::read(json.as_bytes(), "a").unwrap().write(dialect, &front())).unwrap();
        for key in ["xCard", "xSkill", "params"] {
            assert!(out.contains(&format!(r#""{key}":{raw}"#)), "{key} in {out}");
        }
    }
}

#[test]
fn no_backend_address_is_left() {
    let json = tidy(json!({
        "description": "See http://10.0.0.7:8080/help", "documentationUrl": "http://maps:9000/docs",
        "iconUrl": "https://cdn.test/i.png", "provider": {"organization": "Acme", "url": "http://10.0.0.7:8080"},
        "http://maps:9000": {"http://maps:9000/a": ["maps:9000"]}, "skills": [{"examples": ["GET http://maps:9000/x"]}],
    }));
    let card = Card::read(json.to_string().replace('/', "\\/").as_bytes(), "a").unwrap();
    let group = Card::group("all", "", &[("maps", &card)]);
    let mut outputs = vec![card.skills_json(), card.listing_json("maps", &front())];
    outputs.extend(DIALECTS.iter().flat_map(|&it| [&card, &group].map(|card| served(card, it, &front()).to_string())));
    for out in outputs {
        assert!(!["10.0.0.7", "maps:9000", "stale"].iter().any(|secret| out.contains(secret)), "{out}");
    }
    let out = served(&card, Dialect::V1, &front());
    assert_eq!(out["description"], format!("See {BASE}/help"));
    assert_eq!((out.get("documentationUrl"), &out["iconUrl"]), (None, &json["iconUrl"]));
}

#[test]
fn a_group_has_what_its_members_have() {
    let extension = |required| json!({"extensions": [{"uri": "urn:x", "required": required}]});
    let first = read(&tidy(json!({"capabilities": extension(false)})));
    let second = read(&tidy(json!({"capabilities": extension(true), "defaultOutputModes": ["text/csv"]})));
    let out = served(&Card::group("all", "Both", &[("a", &first), ("b", &second)]), Dialect::V1, &front());
    assert_eq!([&out["skills"][0]["id"], &out["skills"][1]["id"]], ["a.route", "b.route"]);
    assert_eq!(out["skills"][1]["outputModes"], json!(["text/csv"]));
    assert_eq!(out["defaultInputModes"], json!(["text/plain"]));
    assert_eq!(out["defaultOutputModes"], json!(["image/png", "text/csv"]));
    assert_eq!(out["capabilities"]["extensions"], extension(true)["extensions"]);
}

fn is_signed(form: &Value, signatures: &Value, keys: &JwkSet) -> bool {
    let payload = URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(form).unwrap());
    signatures.as_array().unwrap().iter().any(|entry| {
        let [protected, signature] = ["protected", "signature"].map(|key| entry[key].as_str().unwrap());
        let header = jsonwebtoken::decode_header(format!("{protected}.{payload}.{signature}")).unwrap();
        let key = DecodingKey::from_jwk(keys.find(&header.kid.unwrap()).unwrap()).unwrap();
        jsonwebtoken::crypto::verify(signature, format!("{protected}.{payload}").as_bytes(), &key, header.alg).unwrap()
    })
}

#[test]
fn each_canonical_form_is_signed_with_each_kind_of_key() {
    let algorithms =
        [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519, &rcgen::PKCS_RSA_SHA256];
    for algorithm in algorithms {
        let pem = rcgen::KeyPair::generate_for(algorithm).unwrap().serialize_pem();
        let signer = Signer::from_pem(pem.as_bytes(), "https://gw.test/jwks.json".to_owned()).unwrap();
        let keys: JwkSet = serde_json::from_slice(&signer.jwks()).unwrap();
        assert_eq!(keys.keys[0].common.key_id, keys.keys[0].thumbprint(ThumbprintHash::SHA256).ok());
        let front = Front { signer: Some(Arc::new(signer)), ..front() };
        let card = read(&tidy(json!({"skills": [], "region": "eu"})));
        assert_eq!(served(&card, Dialect::V03, &front).get("signatures"), None);

        let mut form = served(&card, Dialect::V1, &front);
        let signatures = form["signatures"].clone();
        for dropped in ["signatures", "region", "skills", "securitySchemes"] {
            form.as_object_mut().unwrap().remove(dropped).unwrap();
            assert!(is_signed(&form, &signatures, &keys), "without {dropped}");
        }
        form["name"] = json!("Other");
        assert!(!is_signed(&form, &signatures, &keys));
    }
}

#[test]
fn what_is_no_signing_key_is_refused() {
    let p521 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
    for pem in [String::new(), p521.public_key_pem(), p521.serialize_pem()] {
        assert!(Signer::from_pem(pem.as_bytes(), String::new()).unwrap_err().starts_with("expected"));
    }
}

fn any_card_like_json() -> impl Strategy<Value = Value> {
    let key = "name|url|id|uri|skills|tags|capabilities|extensions|params|provider|supportedInterfaces|icon_url|x";
    let text = r"(http://|10\.0\.0\.7|:8080|[@%\[\]é/ .a2])*";
    let leaf = prop_oneof![Just(Value::Null), any::<bool>().prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_is_read_is_served_well_formed(skills in any_card_like_json(), rest in any_card_like_json()) {
        let card = read(&json!({"skills": skills, "capabilities": rest, "provider": rest, "description": rest}));
        for dialect in DIALECTS {
            let mut faults = read(&served(&card, dialect, &front())).faults;
            faults.retain(|fault| fault != "lists no skills" && fault != "a skill has no tags");
            prop_assert_eq!(faults, [""; 0]);
        }
    }
}

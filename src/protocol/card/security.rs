//! The gateway's authentication, as a card declares it.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::Front;
use super::object::Object;
use crate::protocol::{Dialect, Scope};

const MUTUAL_TLS: &str = "mutualTls";

/// Adds the security schemes and requirements to a card.
pub fn with_security(card: Object, dialect: Dialect, front: &Front) -> Object {
    let object = || Object::new(dialect == Dialect::Intugle);
    // 1.0 wraps a scheme's fields where 0.3 tags them. Clients of both read one that does both.
    let scheme = |tag: &str, wrapper: &str, fields: Object| {
        let wrapped = object().with(wrapper, &fields);
        if dialect == Dialect::V03 {
            object().with("type", tag).with_all(fields.members).with_all(wrapped.members)
        } else {
            wrapped
        }
    };

    let bearer = object().with("scheme", "bearer").with("bearerFormat", "JWT");
    let mut schemes = IndexMap::from([("bearerAuth".to_owned(), scheme("http", "httpAuthSecurityScheme", bearer))]);
    for (index, url) in front.openid_urls.iter().enumerate() {
        let name = if index == 0 { "openId".to_owned() } else { format!("openId{}", index + 1) };
        let fields = object().with("openIdConnectUrl", url);
        schemes.insert(name, scheme("openIdConnect", "openIdConnectSecurityScheme", fields));
    }

    // Any one way to a token will do; a certificate is needed beside each.
    let scopes: Vec<_> = std::iter::once(Scope::All.name()).chain(front.scopes.iter().map(String::as_str)).collect();
    let requirements = |token: Value, certificate: Value| -> Vec<Value> {
        let certificate = front.mutual_tls.then_some((MUTUAL_TLS, certificate));
        let beside_certificate = |name| [(name, token.clone())].into_iter().chain(certificate.clone()).collect();
        schemes.keys().map(String::as_str).map(beside_certificate).collect()
    };
    let legacy = (dialect == Dialect::V03).then(|| requirements(json!(scopes), json!([])));
    let current = requirements(json!({"list": scopes}), json!({}));
    let current: Vec<_> = current.into_iter().map(|schemes| json!({"schemes": schemes})).collect();

    if front.mutual_tls {
        let fields = object().with("description", "A client certificate");
        schemes.insert(MUTUAL_TLS.to_owned(), scheme("mutualTLS", "mtlsSecurityScheme", fields));
    }
    card.with("securitySchemes", schemes).with("securityRequirements", current).with("security", legacy)
}

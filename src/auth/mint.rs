//! Makes tokens for an issuer whose secret the gateway has.

use std::time::Duration;

use super::claims::{Claims, find};
use crate::config;

/// A token that this issuer, which must have a secret, accepts.
pub fn mint(
    config: &config::Issuer,
    subject: &str,
    scopes: &[String],
    extra: Claims,
    ttl: Duration,
) -> Result<String, String> {
    let secret = config.secret.as_ref().ok_or("the issuer has no secret")?;
    let now = super::now() as u64;
    let mut claims: Claims = config.claims.clone().into_iter().collect();
    claims.extend([("iat".to_owned(), now.into()), ("exp".to_owned(), now.saturating_add(ttl.as_secs()).into())]);
    claims.extend(config.issuer.clone().map(|issuer| ("iss".to_owned(), issuer.into())));
    claims.extend(config.audience.as_ref().map(|all| (config.audience_claim().to_owned(), all[0].clone().into())));
    claims.extend(config.subject_claims().into_iter().map(|claim| (claim.to_owned(), subject.into())));
    if !scopes.is_empty() {
        claims.insert(config.scope_claims()[0].to_owned(), scopes.join(" ").into());
    }
    claims.extend(extra);
    if let Some(name) = config.required_claims.iter().find(|name| find(&claims, name).is_none()) {
        return Err(format!("the issuer requires the claim {name}: add --claim {name}=VALUE"));
    }
    let key = jsonwebtoken::EncodingKey::from_secret(secret.expose().as_bytes()).map_err(|error| error.to_string())?;
    let header = jsonwebtoken::Header::new(config.algorithm.unwrap_or_default());
    jsonwebtoken::encode(&header, &claims, &key).map_err(|error| error.to_string())
}

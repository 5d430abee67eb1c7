//! Reads the claims of a token whose signature holds.

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value};

use super::{Grant, Issuer, LEEWAY_SECONDS, invalid, refusal};
use crate::{
    agent::Caller,
    config,
    protocol::{Error, Reason},
};

pub(super) type Claims = Map<String, Value>;

/// With these escaped, the parts of a caller's name can be joined by `|` in only one way.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'|').add(b'%').add(b' ');

/// A claim by its own name, which may have dots in it, or else by a dotted path.
pub(super) fn find<'a>(claims: &'a Claims, path: &str) -> Option<&'a Value> {
    let nested = || {
        let mut splits = path.match_indices('.').map(|(dot, _)| (&path[..dot], &path[dot + 1..]));
        splits.find_map(|(outer, inner)| find(claims.get(outer)?.as_object()?, inner))
    };
    claims.get(path).or_else(nested).filter(|value| !value.is_null())
}

/// A list's items, or the value alone.
fn each(value: Option<&Value>) -> &[Value] {
    value.map_or(&[], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

pub(super) fn read(issuer: &Arc<Issuer>, claims: &Claims, now: f64, keys_version: u64) -> Result<Grant, Error> {
    let config = &issuer.config;
    let expires = claims.get("exp").and_then(Value::as_f64).ok_or_else(|| invalid("it has no exp claim"))?;
    let expires = expires + LEEWAY_SECONDS;
    if now >= expires {
        return Err(refusal(Reason::TokenExpired, "it has expired"));
    }
    if find(claims, "nbf").is_some_and(|start| start.as_f64().is_none_or(|start| now < start - LEEWAY_SECONDS)) {
        return Err(invalid("it is not valid yet (nbf)"));
    }
    if let Some(audiences) = &config.audience {
        let mut named = each(find(claims, config.audience_claim())).iter();
        if !named.any(|named| audiences.iter().any(|audience| named == audience)) {
            return Err(invalid(format!("its audience ({}) is not this gateway's", config.audience_claim())));
        }
    }
    if let Some(name) = config.required_claims.iter().find(|name| find(claims, name).is_none()) {
        return Err(invalid(format!("it has no {name} claim")));
    }
    for (name, demanded) in &config.claims {
        let found = find(claims, name);
        if found != Some(demanded) && !each(found).contains(demanded) {
            return Err(invalid(format!("its {name} claim does not have the required value")));
        }
    }
    let caller = caller(config, claims)?;
    let scopes = scopes(config, claims);
    Ok(Grant { caller, issuer: issuer.clone(), scopes, expires, keys_version })
}

fn caller(config: &config::Issuer, claims: &Claims) -> Result<Arc<Caller>, Error> {
    let mut name = utf8_percent_encode(config.label(), ESCAPED).to_string();
    for claim in config.subject_claims() {
        let subject = match find(claims, claim) {
            Some(Value::String(text)) if !text.trim().is_empty() => text.clone(),
            // A fraction or a huge number has been rounded by now, and might be another caller's.
            Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
            _ => return Err(invalid(format!("its {claim} claim is missing or empty"))),
        };
        name.push('|');
        name.extend(utf8_percent_encode(&subject, ESCAPED));
    }
    Ok(Caller::named(&name))
}

/// A caller's name as an operator writes it: as the access log has it, or with its spaces and letters unescaped.
pub fn caller_name(config: &config::Config, written: &str) -> Result<String, String> {
    let plain = |part: &str| percent_decode_str(part.trim()).decode_utf8_lossy().into_owned();
    let parts: Vec<_> = written.split('|').map(plain).collect();
    let issuers = &config.auth.issuers;
    let form = |issuer: &config::Issuer| {
        let claims: Vec<_> = issuer.subject_claims().iter().map(|claim| format!("<{claim}>")).collect();
        format!("{}|{}", issuer.label(), claims.join("|"))
    };
    let fits = |issuer: &config::Issuer| issuer.label() == parts[0] && issuer.subject_claims().len() + 1 == parts.len();
    if !issuers.iter().any(fits) || parts.iter().any(String::is_empty) {
        let forms: Vec<_> = issuers.iter().map(form).collect();
        return Err(format!(
            "{written:?} is not a caller; expected {}, with %7C for a | in a claim",
            forms.join(" or ")
        ));
    }
    Ok(parts.iter().map(|part| utf8_percent_encode(part, ESCAPED).to_string()).collect::<Vec<_>>().join("|"))
}

fn scopes(config: &config::Issuer, claims: &Claims) -> Vec<Box<str>> {
    let prefix = config.scope_prefix.as_deref().unwrap_or("");
    let mut scopes: Vec<Box<str>> = config.grant_scopes.iter().map(|scope| scope.0.as_str().into()).collect();
    let mut add = |scope: &str| scopes.push(scope.strip_prefix(prefix).unwrap_or(scope).into());
    for claim in config.scope_claims() {
        match find(claims, claim) {
            Some(Value::String(text)) => text.split_whitespace().for_each(&mut add),
            // An item is one scope, so a role called "no a2a:all" grants nothing.
            list => each(list).iter().filter_map(Value::as_str).for_each(&mut add),
        }
    }
    scopes
}

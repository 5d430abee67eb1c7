//! Who is calling, and what they may do.

mod claims;
mod key;
mod key_set;
mod mint;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, header::AUTHORIZATION};
use quick_cache::{Weighter, sync::Cache};
use serde_json::{Map, Value};

pub use key_set::KeySet;
pub use mint::mint;

pub use claims::caller_name;

use crate::{
    agent::Caller,
    config::{self, Problem},
    protocol::{Error, Reason, Scope},
};

const LEEWAY_SECONDS: f64 = 60.0;
const REMEMBERED_BYTES: u64 = 32 << 20;

pub struct Issuer {
    pub config: config::Issuer,
    pub keys: Arc<KeySet>,
}

/// What a verified token says.
pub struct Grant {
    pub caller: Arc<Caller>,
    pub issuer: Arc<Issuer>,
    scopes: Vec<Box<str>>,
    expires: f64,
    /// The key set's version when the token was verified. A later one may have withdrawn its key.
    keys_version: u64,
}

impl Grant {
    pub fn has(&self, scope: &str) -> bool {
        self.scopes.iter().any(|held| **held == *scope)
    }

    pub fn require(&self, scope: Scope) -> Result<(), Error> {
        if self.has(Scope::All.name()) { Ok(()) } else { self.require_named(scope.name()) }
    }

    pub fn require_named(&self, scope: &str) -> Result<(), Error> {
        if self.has(scope) {
            return Ok(());
        }
        let mut error = Error::new(Reason::ScopeMissing, format!("The token lacks the scope {scope}"));
        error.challenge = Some(format!("Bearer error=\"insufficient_scope\", scope=\"{scope}\""));
        Err(error)
    }
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Box<[u8]>, Arc<Grant>> for ByLength {
    fn weight(&self, token: &Box<[u8]>, _: &Arc<Grant>) -> u64 {
        token.len() as u64 + 400
    }
}

pub struct Issuers {
    pub all: Vec<Arc<Issuer>>,
    /// Verified tokens. Checking a signature costs more than all the rest of a small call.
    remembered: Cache<Box<[u8]>, Arc<Grant>, ByLength>,
}

impl Issuers {
    /// Keeps each issuer of `previous` that has not changed, and its keys with it.
    pub fn new(configs: &[config::Issuer], previous: Option<&Self>) -> Result<Self, Problem> {
        let issuer = |(index, config): (usize, &config::Issuer)| {
            if let Some(kept) = previous.and_then(|old| old.all.iter().find(|issuer| issuer.config == *config)) {
                return Ok(kept.clone());
            }
            let at = |(key, why)| Problem::at(&["auth", "issuers", &index.to_string(), key], why);
            Ok(Arc::new(Issuer { config: config.clone(), keys: KeySet::new(config).map_err(at)? }))
        };
        let all = configs.iter().enumerate().map(issuer).collect::<Result<_, Problem>>()?;
        Ok(Self { all, remembered: Cache::with_weighter(4096, REMEMBERED_BYTES, ByLength) })
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Grant>, Error> {
        let token = bearer(headers)?;
        let now = now();
        let is_good = |grant: &Arc<Grant>| now < grant.expires && grant.keys_version == grant.issuer.keys.version();
        if let Some(grant) = self.remembered.get(token).filter(is_good) {
            return Ok(grant);
        }
        let grant = Arc::new(Box::pin(self.verify(token, now)).await?);
        self.remembered.insert(token.into(), grant.clone());
        Ok(grant)
    }

    async fn verify(&self, token: &[u8], now: f64) -> Result<Grant, Error> {
        let token = Token::parse(token).ok_or_else(|| invalid("it is not a signed JWT"))?;
        if token.header.contains_key("crit") {
            return Err(invalid("it has a critical header that is not supported"));
        }
        let named = token.claims.get("iss").and_then(Value::as_str);
        let by_name = self.all.iter().filter(|issuer| named.is_some() && issuer.config.issuer.as_deref() == named);
        let nameless = self.all.iter().filter(|issuer| issuer.config.issuer.is_none());
        // What is wrong with the claims under a good signature says more than another issuer's key not fitting.
        let mut bad_claims = None;
        let mut bad_signature = None;
        for issuer in by_name.chain(nameless) {
            match issuer.keys.verify(&token).await {
                Err(error) => bad_signature = bad_signature.or(Some(error)),
                Ok(keys_version) => match claims::read(issuer, &token.claims, now, keys_version) {
                    Ok(grant) => return Ok(grant),
                    Err(error) => bad_claims = bad_claims.or(Some(error)),
                },
            }
        }
        Err(bad_claims.or(bad_signature).unwrap_or_else(|| invalid("its issuer (iss) is not one that is trusted")))
    }
}

/// A JWT taken apart. Nothing in it is to be believed until a key has verified it.
struct Token<'a> {
    header: Map<String, Value>,
    claims: Map<String, Value>,
    signed: &'a str,
    signature: &'a str,
}

impl<'a> Token<'a> {
    fn parse(token: &'a [u8]) -> Option<Self> {
        let (signed, signature) = std::str::from_utf8(token).ok()?.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let object = |encoded| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok();
        Some(Self { header: object(header)?, claims: object(claims)?, signed, signature })
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.header.get(name)?.as_str()
    }
}

fn bearer(headers: &HeaderMap) -> Result<&[u8], Error> {
    let mut values = headers.get_all(AUTHORIZATION).into_iter();
    let first = values.next();
    let second = values.next();
    if second.is_some() {
        return Err(invalid("there are two Authorization headers"));
    }
    match first.and_then(|value| value.as_bytes().split_at_checked("Bearer ".len())) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => Ok(token.trim_ascii()),
        _ => {
            let mut error = Error::new(Reason::TokenMissing, "A token is required: send Authorization: Bearer TOKEN");
            error.challenge = Some("Bearer".to_owned());
            Err(error)
        }
    }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    refusal(Reason::TokenInvalid, why)
}

fn refusal(reason: Reason, why: impl std::fmt::Display) -> Error {
    let mut error = Error::new(reason, format!("The token is not valid: {why}"));
    error.challenge = Some("Bearer error=\"invalid_token\"".to_owned());
    error
}

fn now() -> f64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::MAX).as_secs_f64()
}

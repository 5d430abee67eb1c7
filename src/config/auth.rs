//! `[[auth.issuers]]`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{File, HttpUrl, OneOrMany, ScopeName, Secret};

#[derive(Clone, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// At least one: there is no anonymous mode.
    pub issuers: Vec<Issuer>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// What it is called in `issuers` lists and in callers' names. Required where `issuer` is absent.
    pub name: Option<String>,
    /// The `iss` claim. Keys come from its OpenID discovery document, unless another source is set.
    pub issuer: Option<String>,
    /// One audience or a list. Required with `issuer`.
    pub audience: Option<OneOrMany<String>>,
    /// The claim that holds the audience. Default: `aud`.
    pub audience_claim: Option<String>,
    pub jwks_url: Option<HttpUrl>,
    pub jwks_file: Option<File>,
    /// A public key or a certificate, in PEM.
    pub public_key_file: Option<File>,
    /// An HMAC secret of 32 bytes or more.
    pub secret: Option<Secret>,
    /// The algorithm of a key that does not name one. Default: `RS256` for RSA, `HS256` for a secret.
    #[schemars(with = "Option<String>")]
    pub algorithm: Option<jsonwebtoken::Algorithm>,
    /// The authorities that the issuer's certificate comes from. Default: the system's.
    pub ca_file: Option<File>,
    /// The claims that together name a caller. Default: `sub`.
    pub subject_claims: Option<OneOrMany<String>>,
    /// Claims that must be present.
    #[serde(default, deserialize_with = "super::values::list")]
    pub required_claims: Vec<String>,
    /// Claims that must have these values.
    #[serde(default)]
    pub claims: BTreeMap<String, serde_json::Value>,
    /// The claims that hold scopes; dots reach into objects. Default: `scope` and `scp`.
    pub scope_claims: Option<OneOrMany<String>>,
    /// Removed from the front of each scope.
    pub scope_prefix: Option<String>,
    /// Scopes that each of its callers has.
    #[serde(default, deserialize_with = "super::values::list")]
    pub grant_scopes: Vec<ScopeName>,
}

impl Issuer {
    /// The first part of its callers' names.
    pub fn label(&self) -> &str {
        self.name.as_deref().or(self.issuer.as_deref()).unwrap_or_default()
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name) || self.issuer.as_deref() == Some(name)
    }

    /// Whether every one of `lists` names it.
    pub fn is_in_each(&self, lists: &[Vec<String>]) -> bool {
        lists.iter().all(|names| names.iter().any(|name| self.is_called(name)))
    }

    pub fn key_sources(&self) -> usize {
        let sources = [self.jwks_url.is_some(), self.jwks_file.is_some(), self.public_key_file.is_some()];
        sources.into_iter().filter(|set| *set).count() + usize::from(self.secret.is_some())
    }

    /// Where its keys are discovered, if they are.
    pub fn discovery_url(&self) -> Option<String> {
        let issuer = self.issuer.as_ref().filter(|_| self.key_sources() == 0)?;
        Some(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')))
    }

    pub fn audience_claim(&self) -> &str {
        self.audience_claim.as_deref().unwrap_or("aud")
    }

    pub fn subject_claims(&self) -> Vec<&str> {
        self.subject_claims.as_ref().map_or(vec!["sub"], |claims| claims.iter().map(String::as_str).collect())
    }

    pub fn scope_claims(&self) -> Vec<&str> {
        self.scope_claims.as_ref().map_or(vec!["scope", "scp"], |claims| claims.iter().map(String::as_str).collect())
    }
}

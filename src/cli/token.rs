//! `token`

use std::time::Duration;

use serde_json::Value;

use crate::{auth, config::Config, net::BoxError, protocol::Scope};

#[derive(clap::Args)]
pub struct Options {
    /// Who the token is for
    #[arg(long, value_name = "NAME")]
    subject: String,
    /// What it allows: a2a:all, a2a:send, a2a:read, a2a:cancel, a2a:push, or an agent's own scopes [default: a2a:all]
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    scope: Vec<String>,
    /// A further claim. A value that is JSON is taken as JSON
    #[arg(long, value_name = "KEY=VALUE", value_parser = claim)]
    claim: Vec<(String, Value)>,
    /// How long it lasts
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// The issuer's name or URL, where several have a secret [default: the first that has one]
    #[arg(long, value_name = "NAME")]
    issuer: Option<String>,
}

fn claim(pair: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = pair.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub fn mint(config: &Config, mut options: Options) -> Result<String, BoxError> {
    let mut with_secret = config.auth.issuers.iter().filter(|issuer| issuer.secret.is_some());
    let issuer = with_secret.find(|issuer| options.issuer.as_ref().is_none_or(|name| issuer.is_called(name)));
    let issuer = issuer.ok_or(match options.issuer {
        Some(_) => "no issuer of that name has a secret",
        None => "no issuer has a secret, so tokens must come from the issuers themselves",
    })?;
    if options.subject.trim().is_empty() {
        return Err("--subject must not be empty".into());
    }
    if options.scope.is_empty() {
        options.scope.push(Scope::All.name().to_owned());
    }
    Ok(auth::mint(issuer, &options.subject, &options.scope, options.claim.into_iter().collect(), options.ttl)?)
}

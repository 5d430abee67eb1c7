//! The rules that tie one part of the file to another.

use std::collections::HashSet;

use http::header;

use super::{Agent, BindingSetting, Config, Credential, Group, Issuer, LimitSettings, Problem, Strategy};
use crate::protocol::Dialect;

const MAX_MEMBERS: usize = 16;

/// Refuses the value at `key`, below `table`, if `broken`.
fn refuse(broken: bool, table: &[&str], key: &str, message: impl std::fmt::Display) -> Result<(), Problem> {
    if broken { Err(Problem::at(&[table, &[key]].concat(), message)) } else { Ok(()) }
}

impl Config {
    pub(super) fn check(&self) -> Result<(), Problem> {
        refuse(
            self.auth.issuers.is_empty(),
            &["auth"],
            "issuers",
            "expected at least one: there is no anonymous mode",
        )?;
        let mut labels = HashSet::new();
        for (index, issuer) in self.auth.issuers.iter().enumerate() {
            let table = ["auth", "issuers", &index.to_string()];
            check_issuer(issuer, &table)?;
            let same = "another issuer is called the same, so their callers would be mixed up; give each a name";
            refuse(!labels.insert(issuer.label()), &table, "name", same)?;
        }
        refuse(self.agents.is_empty(), &[], "agents", "expected at least one [agents.NAME]")?;
        self.agents.iter().try_for_each(|(name, agent)| self.check_agent(agent, &["agents", name]))?;
        self.groups.iter().try_for_each(|(name, group)| {
            refuse(self.agents.contains_key(name), &["groups"], name, "an agent has this name too")?;
            self.check_group(group, &["groups", name])
        })?;
        if let Some(name) = &self.server.default_agent {
            let dangles = !self.agents.contains_key(name) && !self.groups.contains_key(name);
            refuse(dangles, &["server"], "default_agent", format!("there is no agent or group called {}", &**name))?;
        }
        let public_url = self.server.public_url.as_ref();
        let has_query = public_url.is_some_and(|url| url.query().is_some() || url.fragment().is_some());
        refuse(has_query, &["server"], "public_url", "expected a URL without a query or a fragment")?;
        check_limits(Some(&self.limits), &[])?;
        self.check_hosts()?;
        self.check_store()
    }

    fn check_agent(&self, agent: &Agent, table: &[&str]) -> Result<(), Problem> {
        let is_v1 = agent.dialect.stated().is_none_or(|dialect| dialect.spelling == Dialect::V1);
        refuse(agent.binding != BindingSetting::JsonRpc && !is_v1, table, "binding", "only dialect 1.0 has it")?;
        for name in agent.issuers.iter().flatten() {
            let dangles = !self.auth.issuers.iter().any(|issuer| issuer.is_called(name));
            refuse(dangles, table, "issuers", format!("there is no issuer called {name}"))?;
        }
        let leaks = agent.forwards_token() && agent.issuers.is_none() && self.auth.issuers.len() > 1;
        let why =
            "\"forward\" needs `issuers` where there are several, so that one party's token never goes to another";
        refuse(leaks, table, "credential", why)?;
        let forwards = agent.card_credential == Some(Credential::Forward);
        refuse(
            forwards,
            table,
            "card_credential",
            "cards are fetched without a caller, so there is no token to forward",
        )?;
        let half = agent.client_cert.is_some() != agent.client_key.is_some();
        refuse(half, table, "client_cert", "client_cert and client_key go together")?;
        refuse(agent.card_url.is_some() && agent.card_file.is_some(), table, "card_file", "card_url is set too")?;
        let repeats = agent.url.iter().enumerate().any(|(index, url)| agent.url[..index].contains(url));
        refuse(repeats, table, "url", "a replica is listed twice")?;
        for name in agent.forward_headers.iter().map(|name| &name.0) {
            let framing = [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION];
            let others = [header::AUTHORIZATION, header::ACCEPT_ENCODING, header::UPGRADE, header::TE, header::EXPECT];
            let is_own = framing.contains(name)
                || others.contains(name)
                || name == "x-a2a-caller"
                || name.as_str().starts_with("x-forwarded-")
                || agent.session_header.as_ref().is_some_and(|session| session.0 == name);
            refuse(is_own, table, "forward_headers", format!("the gateway writes {name} itself"))?;
        }
        check_limits(agent.limits.as_ref(), table)
    }

    fn check_group(&self, group: &Group, table: &[&str]) -> Result<(), Problem> {
        let count = group.members.len();
        refuse(!(1..=MAX_MEMBERS).contains(&count), table, "members", "expected from 1 to 16 agents")?;
        for (index, member) in group.members.iter().enumerate() {
            let name = &**member;
            refuse(self.groups.contains_key(member), table, "members", format!("{name} is a group; expected agents"))?;
            refuse(!self.agents.contains_key(member), table, "members", format!("there is no agent called {name}"))?;
            refuse(group.members[..index].contains(member), table, "members", format!("{name} is listed twice"))?;
        }
        if let Some(minimum) = group.min_success {
            refuse(group.strategy != Strategy::All, table, "min_success", "only the strategy \"all\" has it")?;
            refuse(minimum.get() > count, table, "min_success", format!("expected at most {count}, the members"))?;
        }
        let is_zero = group.member_timeout.is_some_and(|span| span.0.is_zero());
        refuse(is_zero, table, "member_timeout", "expected more than zero")?;
        check_limits(group.limits.as_ref(), table)
    }

    fn check_hosts(&self) -> Result<(), Problem> {
        let agents = self.agents.iter().map(|(name, agent)| ("agents", name, &agent.host));
        let groups = self.groups.iter().map(|(name, group)| ("groups", name, &group.host));
        let mut seen = HashSet::new();
        for (table, name, host) in agents.chain(groups) {
            let Some(host) = host else { continue };
            let is_bare = url::Host::parse(host).is_ok();
            refuse(!is_bare, &[table, name], "host", "expected a host name without a scheme or a port")?;
            refuse(!seen.insert(host.to_ascii_lowercase()), &[table, name], "host", "another agent has this host")?;
        }
        Ok(())
    }

    fn check_store(&self) -> Result<(), Problem> {
        let store = &self.store;
        let table = &["store"];
        let urls = store.url.as_deref().unwrap_or_default();
        let is_redis = |url: &String| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "redis" | "rediss"));
        let is_file = store.folder().is_some_and(|folder| folder.components().next().is_some()) && urls.len() <= 1;
        refuse(!is_file && !urls.iter().all(is_redis), table, "url", "expected file:FOLDER, redis:// or rediss://")?;
        refuse(store.retention().as_secs() == 0, table, "retention", "expected a second or more")?;
        refuse(store.context_retention().as_secs() == 0, table, "context_retention", "expected a second or more")?;
        let is_sentinel = store.sentinel_master.is_some();
        let is_cluster = store.cluster;
        let for_redis = is_sentinel || is_cluster || store.password.is_some() || store.ca_file.is_some();
        refuse(is_file && for_redis, table, "url", "expected redis:// or rediss://, as Redis's keys are set")?;
        refuse(is_sentinel && is_cluster, table, "cluster", "sentinel_master is set too")?;
        let is_list = urls.len() > 1 && !is_sentinel && !is_cluster;
        refuse(is_list, table, "url", "a list needs sentinel_master or cluster = true")
    }
}

fn check_issuer(issuer: &Issuer, table: &[&str]) -> Result<(), Problem> {
    let is_untidy = issuer.issuer.as_ref().is_some_and(|url| url.is_empty() || url.trim() != url);
    refuse(is_untidy, table, "issuer", "expected the tokens' iss claim exactly, with no space around it")?;
    refuse(issuer.label().is_empty(), table, "name", "required where `issuer` is absent")?;
    let unbound = issuer.issuer.is_some() && issuer.audience.is_none();
    refuse(unbound, table, "audience", "required with `issuer`, or a token meant for any service would pass")?;
    let sources = "expected exactly one of jwks_url, jwks_file, public_key_file and secret";
    refuse(issuer.key_sources() > 1, table, "secret", sources)?;
    let discovers = issuer.discovery_url().is_some_and(|url| url.starts_with("https://") || url.starts_with("http://"));
    refuse(
        issuer.key_sources() == 0 && !discovers,
        table,
        "issuer",
        format!("{sources}, or a URL to discover keys at"),
    )?;
    let is_short = issuer.secret.as_ref().is_some_and(|secret| secret.expose().len() < 32);
    refuse(is_short, table, "secret", "expected 32 bytes or more")
}

fn check_limits(limits: Option<&LimitSettings>, table: &[&str]) -> Result<(), Problem> {
    let Some(limits) = limits else { return Ok(()) };
    let table = [table, &["limits"]].concat();
    for (key, span) in
        [("timeout", limits.timeout), ("stream_idle", limits.stream_idle), ("task_time", limits.task_time)]
    {
        refuse(span.is_some_and(|span| span.0.is_zero()), &table, key, "expected more than zero")?;
    }
    for (key, size) in [("body", limits.body), ("response", limits.response), ("task_size", limits.task_size)] {
        refuse(size.is_some_and(|size| size.0 > 1 << 30), &table, key, "expected at most 1GiB")?;
    }
    Ok(())
}

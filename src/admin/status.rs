//! `/status.json`: all that the status page shows. It holds no token and no message content.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Subject,
    traffic::{Summary, Traffic},
};
use crate::{
    config::{Config, Name, Strategy},
    gateway::Route,
    telemetry::{failures, metrics::METRICS},
    upstream::Remote,
};

/// The part of an agent's entry in the directory that the page shows.
#[derive(Default, Deserialize)]
struct Listing {
    description: String,
    skills: Vec<Skill>,
}

#[derive(Deserialize, Serialize)]
struct Skill {
    name: String,
    description: String,
}

pub fn of(subject: &dyn Subject) -> Value {
    subject.sample_gauges();
    let gateway = subject.gateway();
    let config = subject.config();
    let families = METRICS.gather();
    let Summary { total, mut by_agent, latency_bounds } = Summary::of(&families);
    let routes = gateway.routes.by_name.iter();
    let agents = routes.map(|(name, route)| agent(route, &config, by_agent.remove(&**name).unwrap_or_default()));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time": jiff::Timestamp::now().as_millisecond() as f64 / 1e3,
        "ready": subject.is_ready(),
        "certificate_expiry": Some(METRICS.certificate_expiry.get()).filter(|time| *time != 0),
        "reload": {"time": METRICS.last_reload.get(), "successful": METRICS.last_reload_successful.get() == 1},
        "store": {
            "kind": if config.store.folder().is_some() { "embedded" } else { "redis" },
            "up": METRICS.store_up.get() == 1,
            "bytes": METRICS.store_size.get(),
        },
        "connections": METRICS.open_connections.get(),
        "held_tasks": METRICS.held_tasks.get(),
        "latency_bounds": latency_bounds,
        "traffic": total,
        "agents": agents.collect::<Vec<_>>(),
        "failures": failures::recent(),
    })
}

fn agent(route: &Route, config: &Config, traffic: Traffic) -> Value {
    let name = &route.backend.name;
    let profile = route.backend.about.profile();
    let listing = profile.map(|profile| profile.card.listing_json(name, &route.front));
    let listing: Listing = listing.and_then(|listing| serde_json::from_str(&listing).ok()).unwrap_or_default();
    let group = config.groups.get(&Name(name.clone())).map(|group| {
        let strategy = match group.strategy {
            Strategy::All => "all",
            Strategy::First => "first",
            Strategy::Fallback => "fallback",
        };
        json!({"strategy": strategy, "members": group.members.iter().map(|name| &name.0).collect::<Vec<_>>()})
    });
    let remote = route.remote.as_deref();
    let dialect = remote.and_then(Remote::dialect);
    json!({
        "name": name,
        "description": listing.description,
        "skills": listing.skills,
        "dialect": dialect.map(|dialect| dialect.name),
        "spelling": dialect.map(|dialect| dialect.spelling.name()),
        "card_error": remote.and_then(Remote::card_status).and_then(Result::err),
        "replicas": remote.map(replicas).unwrap_or_default(),
        "group": group,
        "open_streams": route.metrics.open_streams.get(),
        "traffic": traffic,
    })
}

fn replicas(remote: &Remote) -> Vec<Value> {
    let replicas = remote.replicas();
    replicas
        .iter()
        .map(|it| json!({"address": it.label, "healthy": it.is_healthy(), "in_flight": it.in_flight()}))
        .collect()
}

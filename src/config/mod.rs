//! The configuration file, parsed into types and checked once.
//!
//! Loading reads every file and variable that it names, so two equal values of [`Config`] behave alike and a
//! reload can keep whatever did not change. The doc comments here become the JSON Schema's descriptions.

mod agents;
mod auth;
mod check;
mod load;
mod values;

use std::{net::SocketAddr, num::NonZero, path::PathBuf, time::Duration};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use agents::*;
pub use auth::*;
pub use load::{ConfigError, Problem, Source};
pub use values::*;

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub server: Server,
    #[serde(default)]
    pub admin: Admin,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub store: Store,
    #[serde(default)]
    #[schemars(!default)]
    pub auth: Auth,
    #[serde(default)]
    pub limits: LimitSettings,
    #[serde(default)]
    pub agents: IndexMap<Name, Agent>,
    #[serde(default)]
    pub groups: IndexMap<Name, Group>,
    #[serde(default)]
    pub push: Push,
    #[serde(default)]
    pub cards: Cards,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// The address that clients call. Default: `0.0.0.0:8443`.
    #[serde(default = "default_listen", deserialize_with = "values::address")]
    pub listen: SocketAddr,
    /// What cards advertise. It may have a path. Default: the address listened on.
    pub public_url: Option<HttpUrl>,
    /// The certificate and key, or `false` behind a balancer that terminates TLS.
    pub tls: TlsSetting,
    /// Threads that serve requests. Default: the available cores.
    pub workers: Option<NonZero<usize>>,
    /// The agent that is also served at the root. Default: the agent, if there is only one.
    pub default_agent: Option<Name>,
    /// The networks whose `X-Forwarded-For` is believed.
    #[serde(default, deserialize_with = "values::list")]
    pub trusted_proxies: Vec<Network>,
    /// The origins whose pages may call the gateway, or `"*"`.
    #[serde(default, deserialize_with = "values::list")]
    pub cors_origins: Vec<CorsOrigin>,
    /// What all buffered bodies may take together. Default: a quarter of what the process may use.
    pub memory: Option<Size>,
    /// How long calls and held tasks may take to finish at shutdown. Default: `5m`.
    pub drain: Option<Span>,
    /// How long to keep accepting after readiness fails at shutdown. Default: `0s`.
    pub drain_delay: Option<Span>,
}

fn default_listen() -> SocketAddr {
    ([0, 0, 0, 0], 8443).into()
}

impl Server {
    pub fn drain(&self) -> Duration {
        self.drain.map_or(Duration::from_secs(300), |span| span.0)
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM.
    pub cert: File,
    /// Its private key, in PEM.
    pub key: File,
    /// Requires of every client a certificate from one of these authorities.
    pub client_ca: Option<File>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Admin {
    /// Where metrics, health and the status page are served. Default: `127.0.0.1:9090`.
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    /// The host names that the status page answers to, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 9090).into(), hosts: Vec::new() }
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Log {
    /// Writes one JSON line a request to standard output. Default: `true`.
    pub access: bool,
    /// The least severe events that are written to standard error.
    #[serde(deserialize_with = "values::keyword")]
    pub level: LogLevel,
}

#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    #[serde(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

impl Default for Log {
    fn default() -> Self {
        Self { access: true, level: LogLevel::default() }
    }
}

#[derive(Clone, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Store {
    /// `file:FOLDER`, or `redis://` or `rediss://`; a list names sentinels or cluster nodes. Default: `file:state`.
    pub url: Option<OneOrMany<String>>,
    /// How long a task is kept after its last use. Default: `30d`.
    pub retention: Option<Span>,
    /// How long a context is kept after its last use. Default: `400d`.
    pub context_retention: Option<Span>,
    /// Past this size the embedded store takes no new task. Default: `20GiB`.
    pub max_size: Option<Size>,
    /// Redis's password.
    pub password: Option<Secret>,
    /// The authorities that Redis's certificate comes from. Default: the system's.
    pub ca_file: Option<File>,
    /// Makes `url` the sentinels of the master with this name.
    pub sentinel_master: Option<String>,
    /// The sentinels' own password.
    pub sentinel_password: Option<Secret>,
    /// Makes `url` nodes of a Redis Cluster.
    #[serde(default)]
    pub cluster: bool,
}

impl Store {
    pub fn retention(&self) -> Duration {
        self.retention.map_or(Duration::from_secs(30 * 86_400), |span| span.0)
    }

    pub fn context_retention(&self) -> Duration {
        self.context_retention.map_or(Duration::from_secs(400 * 86_400), |span| span.0)
    }

    pub fn max_size(&self) -> u64 {
        self.max_size.map_or(20 << 30, |size| size.0 as u64)
    }

    /// The embedded store's folder, as it was written. `None` means Redis.
    pub fn folder(&self) -> Option<PathBuf> {
        let url = self.url.as_ref().map_or("file:state", |urls| &urls[0]);
        url.strip_prefix("file://").or_else(|| url.strip_prefix("file:")).map(PathBuf::from)
    }
}

#[derive(Clone, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Push {
    /// Networks that webhooks may be delivered to although they are not public, over `http` too.
    #[serde(default, deserialize_with = "values::list")]
    pub allow_networks: Vec<Network>,
    /// Where agents reach the gateway. Default: `server.public_url`.
    pub callback_url: Option<HttpUrl>,
    /// The authorities that receivers' certificates come from. Default: the system's.
    pub ca_file: Option<File>,
}

#[derive(Clone, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cards {
    /// A private key in PEM that 1.0 cards are signed with.
    pub signing_key: Option<File>,
}

/// Under an agent or a group, a key that is absent keeps the value in `[limits]`.
#[derive(Clone, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitSettings {
    /// The largest request. Default: `8MiB`.
    pub body: Option<Size>,
    /// The largest reply, or event, that the gateway has to read. Default: `32MiB`.
    pub response: Option<Size>,
    /// Calls for each caller. Default: `100/s`.
    pub rate: Option<Rate>,
    /// How many calls may come at once. Default: 200.
    pub burst: Option<NonZero<u32>>,
    /// Open calls and streams for each caller. Default: 256.
    pub in_flight: Option<NonZero<u32>>,
    /// How long a blocking call may take. Default: `10m`.
    pub timeout: Option<Span>,
    /// How long an agent's stream may be silent. Default: `15m`.
    pub stream_idle: Option<Span>,
    /// The largest held or group task. Default: `32MiB`.
    pub task_size: Option<Size>,
    /// How long a held or group task may run. Default: `24h`.
    pub task_time: Option<Span>,
}

/// The limits that hold for one agent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub body: usize,
    pub response: usize,
    /// The time between two calls, at the rate.
    pub interval: Duration,
    pub burst: NonZero<u32>,
    pub in_flight: u32,
    pub timeout: Duration,
    pub stream_idle: Duration,
    pub task_size: usize,
    pub task_time: Duration,
}

impl Config {
    /// The setting in force for an agent or a group. An agent that tells callers apart itself is sent their own names.
    pub fn client_contexts_of(&self, name: &str) -> ClientContexts {
        let name = Name(name.into());
        match self.agents.get(&name) {
            Some(agent) if agent.isolation == Isolation::Agent && agent.client_contexts == ClientContexts::Private => {
                ClientContexts::FirstCome
            }
            Some(agent) => agent.client_contexts,
            None => self.groups.get(&name).map(|group| group.client_contexts).unwrap_or_default(),
        }
    }

    pub fn limits_with(&self, own: Option<&LimitSettings>) -> Limits {
        let own = own.unwrap_or(&self.limits);
        let shared = &self.limits;
        let size = |own: Option<Size>, shared, mebibytes: usize| own.or(shared).map_or(mebibytes << 20, |size| size.0);
        let span =
            |own: Option<Span>, shared, minutes| own.or(shared).map_or(Duration::from_mins(minutes), |span| span.0);
        Limits {
            body: size(own.body, shared.body, 8),
            response: size(own.response, shared.response, 32),
            interval: own.rate.or(shared.rate).map_or(Duration::from_millis(10), |rate| rate.interval),
            burst: own.burst.or(shared.burst).unwrap_or(NonZero::<u32>::MIN.saturating_add(199)),
            in_flight: own.in_flight.or(shared.in_flight).map_or(256, NonZero::get),
            timeout: span(own.timeout, shared.timeout, 10),
            stream_idle: span(own.stream_idle, shared.stream_idle, 15),
            task_size: size(own.task_size, shared.task_size, 32),
            task_time: span(own.task_time, shared.task_time, 24 * 60),
        }
    }

    pub fn default_agent(&self) -> Option<&Name> {
        self.server.default_agent.as_ref().or_else(|| self.agents.keys().next().filter(|_| self.agents.len() == 1))
    }
}

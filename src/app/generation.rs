//! Builds what serves requests from a configuration, keeping from the last one whatever has not changed.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use url::Url;

use super::{Shared, wiring::Builder};
use crate::{
    auth::Issuers,
    config::{self, Config, Name, Problem},
    gateway::{self, Gateway, Routes},
    limits::{Admission, Capacity},
    protocol::card::{Front, Signer},
    push::Destinations,
    server,
    tasks::SharedOrigins,
    telemetry::metrics::AgentMetrics,
    upstream::{Remote, Settings},
};

/// The parts of a configuration that can be wrong in ways that reading it does not show. They need no store.
pub struct Parts {
    pub tls: Option<server::tls::Tls>,
    pub issuers: Issuers,
    pub remotes: Vec<Arc<Remote>>,
    destinations: Destinations,
    signer: Option<Arc<Signer>>,
    public_url: Url,
}

pub fn validate(config: &Config) -> Result<Parts, Problem> {
    Parts::new(config, config.server.listen, &Capacity::of_process(None), None)
}

impl Parts {
    fn new(
        config: &Config,
        address: SocketAddr,
        capacity: &Capacity,
        previous: Option<&Generation>,
    ) -> Result<Self, Problem> {
        let public_url = public_url(config, address)?;
        let remote = |(name, agent): (&Name, &config::Agent)| {
            let old = previous.and_then(|generation| generation.gateway.routes.by_name.get(&name.0)?.remote.as_ref());
            let settings = Settings {
                name: name.0.clone(),
                agent: agent.clone(),
                limits: config.limits_with(agent.limits.as_ref()),
                public_url: public_url.clone(),
                is_one_of_several: config.agents.len() > 1,
            };
            match old {
                Some(old) if old.settings == settings => Ok(old.clone()),
                old => Remote::new(settings, capacity, old.map(|old| &**old)),
            }
        };
        let jwks_url = format!("{}/.well-known/jwks.json", public_url.as_str().trim_end_matches('/'));
        let signer = config.cards.signing_key.as_ref().map(|key| Signer::from_pem(&key.0, jwks_url).map(Arc::new));
        Ok(Self {
            tls: config.server.tls.0.as_ref().map(server::tls::load).transpose()?,
            issuers: Issuers::new(&config.auth.issuers, previous.map(|generation| &generation.gateway.issuers))?,
            destinations: Destinations::new(&config.push)?,
            signer: signer.transpose().map_err(|why| Problem::at(&["cards", "signing_key"], why))?,
            remotes: config.agents.iter().map(remote).collect::<Result<_, _>>()?,
            public_url,
        })
    }
}

fn public_url(config: &Config, address: SocketAddr) -> Result<Url, Problem> {
    if let Some(url) = &config.server.public_url {
        return Ok(url.0.clone());
    }
    let scheme = if config.server.tls.0.is_some() { "https" } else { "http" };
    let authority =
        if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
    Url::parse(&format!("{scheme}://{authority}")).map_err(|error| Problem::at(&["server", "public_url"], error))
}

/// All that is built from one reading of the configuration.
pub struct Generation {
    pub config: Arc<Config>,
    pub gateway: Arc<Gateway>,
    pub tls: Option<server::tls::Tls>,
    pub destinations: Arc<Destinations>,
    /// By the name of the agent that counts apart. The shared one has none.
    pub(super) admissions: HashMap<Arc<str>, Arc<Admission>>,
}

impl Generation {
    pub fn remotes(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.gateway.routes.by_name.values().filter_map(|route| route.remote.as_ref())
    }

    pub fn build(config: Config, shared: &Shared, previous: Option<&Self>) -> Result<Self, Problem> {
        let Parts { tls, issuers, remotes, destinations, signer, public_url } =
            Parts::new(&config, shared.address, &shared.capacity, previous)?;
        let base_url = public_url.as_str().trim_end_matches('/');
        let front = Front {
            base_url: base_url.to_owned(),
            // A gRPC address has no room for a path.
            grpc_authority: public_url
                .host_str()
                .zip(public_url.port_or_known_default())
                .filter(|_| public_url.path() == "/")
                .map(|(host, port)| format!("{host}:{port}")),
            mutual_tls: config.server.tls.0.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
            signer: signer.clone(),
            ..Front::default()
        };
        let callback_url =
            config.push.callback_url.as_ref().map_or(base_url, |url| url.as_str().trim_end_matches('/')).into();
        let routes = Routes { prefix: public_url.path().trim_end_matches('/').to_owned(), ..Routes::default() };
        let shared_origins = SharedOrigins::of(&config);
        let admissions = HashMap::new();
        let old_admissions = previous.map(|generation| &generation.admissions);
        let mut builder = Builder {
            config: &config,
            shared,
            old_admissions,
            shared_origins,
            front,
            callback_url,
            admissions,
            routes,
        };
        remotes.into_iter().for_each(|remote| builder.add_agent(remote));
        config.groups.iter().for_each(|(name, group)| builder.add_group(name, group));
        let admission = builder.admission("");
        let Builder { mut routes, admissions, .. } = builder;
        routes.default = config.default_agent().and_then(|name| routes.by_name.get(&name.0)).cloned();

        let gateway = Gateway {
            routes,
            issuers,
            limits: config.limits_with(None),
            admission,
            memory: shared.capacity.memory.clone(),
            metrics: AgentMetrics::new(""),
            store: shared.store.clone(),
            webhooks: shared.webhooks.clone(),
            signer,
            cors: gateway::cors(&config.server.cors_origins),
            trusted_proxies: config.server.trusted_proxies.iter().map(|network| network.0).collect(),
            logs_access: config.log.access,
        };
        Ok(Self {
            config: Arc::new(config),
            gateway: Arc::new(gateway),
            tls,
            destinations: Arc::new(destinations),
            admissions,
        })
    }
}

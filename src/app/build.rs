//! Builds what serves requests from a configuration, keeping from the last one whatever has not changed.

use std::{collections::HashMap, net::SocketAddr, path::Path, sync::Arc};

use url::Url;

use crate::{
    agent::{Agent, Backend, Describe},
    auth::Issuers,
    config::{self, Config, Isolation, Limits, Name, Problem, Secret},
    fanout::{Group, GroupCard, GroupEngine},
    files::FileRelay,
    gateway::{self, Gateway, Route, Routes},
    limits::{Admission, Capacity},
    net::Budget,
    protocol::card::{Front, Signer},
    push::{Destinations, PushLayer, Relay},
    server,
    store::{self, Location, RedisLocation, Retention, Store, StoreError, Topology},
    tasks::{
        Ledger, Neighbourhood, Owned, Rules, Supplied,
        held::{Engine, Held, Holder, StreamOnly},
    },
    telemetry::metrics::AgentMetrics,
    upstream::{Remote, Settings},
};

pub async fn open_store(config: &Config, folder: &Path) -> Result<Arc<dyn Store>, StoreError> {
    let store = &config.store;
    let expose = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.expose().to_owned());
    let location = match store.folder() {
        Some(own) => {
            Location::Embedded { folder: folder.join(own), max_size: store.max_size(), retention: store.retention() }
        }
        None => Location::Redis(RedisLocation {
            urls: store.url.as_deref().unwrap_or_default().to_vec(),
            topology: match store.sentinel_master.clone() {
                Some(master) => Topology::Sentinel { master, password: expose(&store.sentinel_password) },
                None if store.cluster => Topology::Cluster,
                None => Topology::Single,
            },
            password: expose(&store.password),
            ca_pem: store.ca_file.clone().map(|file| file.0),
        }),
    };
    store::open(&location).await
}

/// What lasts as long as the process does.
pub struct Shared {
    pub store: Arc<dyn Store>,
    pub capacity: Capacity,
    pub holder: Arc<Holder>,
    pub relay: Arc<Relay>,
    retention: Retention,
    address: SocketAddr,
}

impl Shared {
    pub fn new(config: &Config, store: Arc<dyn Store>, address: SocketAddr) -> Self {
        let (capacity, retention) =
            (Capacity::of_process(config.server.memory.map(|size| size.0)), Retention(config.store.retention()));
        let relay = Relay::new(store.clone(), retention, &capacity.calls);
        Self {
            holder: Holder::new(store.clone(), retention, relay.clone()),
            store,
            capacity,
            relay,
            retention,
            address,
        }
    }
}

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
        previous: Option<&State>,
    ) -> Result<Self, Problem> {
        let public_url = public_url(config, address)?;
        let remote = |(name, agent): (&Name, &config::Agent)| {
            let (name, agent, limits) = (name.0.clone(), agent.clone(), config.limits_with(agent.limits.as_ref()));
            let old = previous.and_then(|state| state.gateway.routes.by_name.get(&name)?.remote.as_ref());
            let settings = Settings {
                name,
                agent,
                limits,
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
            issuers: Issuers::new(&config.auth.issuers, previous.map(|state| &state.gateway.issuers))?,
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

pub struct State {
    pub config: Arc<Config>,
    pub gateway: Arc<Gateway>,
    pub tls: Option<server::tls::Tls>,
    pub destinations: Arc<Destinations>,
    /// By the name of the agent that counts apart. The shared one has none.
    admissions: HashMap<Arc<str>, Arc<Admission>>,
}

impl State {
    pub fn remotes(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.gateway.routes.by_name.values().filter_map(|route| route.remote.as_ref())
    }

    pub fn build(config: Config, shared: &Shared, previous: Option<&Self>) -> Result<Self, Problem> {
        let Parts { tls, issuers, remotes, destinations, signer, public_url } =
            Parts::new(&config, shared.address, &shared.capacity, previous)?;
        let mut neighbourhood = Neighbourhood::default();
        config.agents.iter().for_each(|(name, agent)| neighbourhood.add(name, agent.origins()));
        config.groups.keys().for_each(|name| neighbourhood.add(name, Vec::new()));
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
        let (neighbourhood, admissions) = (Arc::new(neighbourhood), HashMap::new());
        let mut builder =
            Builder { config: &config, shared, previous, neighbourhood, front, callback_url, admissions, routes };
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
            relay: shared.relay.clone(),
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

struct Builder<'a> {
    config: &'a Config,
    shared: &'a Shared,
    previous: Option<&'a State>,
    neighbourhood: Arc<Neighbourhood>,
    /// What every card says of the gateway.
    front: Front,
    callback_url: Arc<str>,
    admissions: HashMap<Arc<str>, Arc<Admission>>,
    routes: Routes,
}

/// What an agent or a group brings to its route.
struct Core<'a> {
    held: Arc<Held>,
    agent: Arc<dyn Agent>,
    about: Arc<dyn Describe>,
    remote: Option<Arc<Remote>>,
    rules: Rules,
    /// The agents whose scopes and issuers apply: itself, or its members.
    agents: Vec<&'a config::Agent>,
    own_scopes: &'a [config::ScopeName],
    host: Option<&'a String>,
    counts_apart: bool,
}

impl<'a> Builder<'a> {
    fn admission(&mut self, scope: &str) -> Arc<Admission> {
        let kept = self.previous.and_then(|state| state.admissions.get(scope)).cloned();
        self.admissions.entry(scope.into()).or_insert_with(|| kept.unwrap_or_else(|| Admission::new(scope))).clone()
    }

    fn held(&self, name: &Arc<str>, engine: impl Engine + 'static, limits: Limits, memory: &Arc<Budget>) -> Arc<Held> {
        Arc::new(Held {
            name: name.clone(),
            engine: Arc::new(engine),
            holder: self.shared.holder.clone(),
            limits,
            memory: memory.clone(),
        })
    }

    fn add_agent(&mut self, remote: Arc<Remote>) {
        let Settings { name, limits, .. } = &remote.settings;
        let Some(config) = self.config.agents.get(&Name(name.clone())) else { return };
        let held = self.held(name, StreamOnly(remote.clone()), *limits, &remote.capacity.memory);
        let rules = Rules {
            checks: config.isolation == Isolation::Gateway,
            client_contexts: config.takes_client_contexts(),
            needs_context: config.is_agentic_star(),
            has_sessions: config.session_header.is_some(),
        };
        let (agent, about) = (Supplied::new(remote.clone(), held.clone()), remote.clone());
        let (host, counts_apart) = (config.host.as_ref(), config.limits.is_some());
        self.add(Core {
            held,
            agent,
            about,
            remote: Some(remote),
            rules,
            agents: vec![config],
            own_scopes: &[],
            host,
            counts_apart,
        });
    }

    fn add_group(&mut self, name: &Name, config: &'a config::Group) {
        let (shared, limits) = (self.shared, self.config.limits_with(config.limits.as_ref()));
        let agents: Vec<_> = config.members.iter().filter_map(|member| self.config.agents.get(member)).collect();
        let members = config.members.iter().filter_map(|member| self.routes.by_name.get(&member.0));
        let group = Arc::new(Group {
            name: name.0.clone(),
            config: config.clone(),
            members: members.map(|route| route.backend.clone()).collect(),
            limits,
            store: shared.store.clone(),
            retention: shared.retention,
            memory: shared.capacity.memory.half(),
            work: shared.holder.work.clone(),
            forwards_token: agents.iter().any(|agent| agent.forwards_token()),
        });
        let held = self.held(&name.0, GroupEngine(group.clone()), limits, &group.memory);
        let rules = Rules { checks: true, client_contexts: true, needs_context: false, has_sessions: false };
        let (host, counts_apart) = (config.host.as_ref(), config.limits.is_some());
        self.add(Core {
            agent: held.clone(),
            held,
            about: GroupCard::new(group),
            remote: None,
            rules,
            agents,
            own_scopes: &config.scopes,
            host,
            counts_apart,
        });
    }

    /// Puts the layers around a core. Ownership is outermost, so that nothing acts on an id before it is checked.
    fn add(&mut self, core: Core) {
        let Core { held, mut agent, about, remote, rules, agents, .. } = core;
        let (shared, name) = (self.shared, held.name.clone());
        let (metrics, base_url) = (AgentMetrics::new(&name), format!("{}/agents/{name}", self.front.base_url));
        let ledger = Ledger::new(shared.store.clone(), shared.retention, name.clone(), self.neighbourhood.clone());
        let files = remote.clone().filter(|remote| remote.settings.agent.relays_files()).map(|remote| {
            Arc::new(FileRelay { inner: agent.clone(), remote, ledger: ledger.clone(), base_url: base_url.clone() })
        });
        if let Some(files) = &files {
            agent = files.clone();
        }
        agent = Arc::new(PushLayer {
            name: name.clone(),
            inner: agent,
            relay: shared.relay.clone(),
            callback_url: self.callback_url.clone(),
        });
        agent = Arc::new(Owned {
            inner: agent,
            ledger: ledger.clone(),
            rules,
            remote: remote.clone(),
            metrics: metrics.clone(),
        });

        let issuers: Vec<_> = agents.iter().filter_map(|agent| agent.issuers.clone()).collect();
        let taken = self.config.auth.issuers.iter().filter(|issuer| issuer.is_in_each(&issuers));
        let scopes = agents.iter().flat_map(|agent| &agent.scopes).chain(core.own_scopes).map(|scope| scope.0.clone());
        let card_origins =
            agents.iter().filter_map(|agent| Some(agent.card_url.as_ref()?.origin().ascii_serialization()));
        let front = Front {
            base_url,
            grpc_tenant: name.to_string(),
            scopes: scopes.collect::<indexmap::IndexSet<_>>().into_iter().collect(),
            openid_urls: taken.filter_map(config::Issuer::discovery_url).collect(),
            hidden_origins: agents.iter().flat_map(|agent| agent.origins()).chain(card_origins).collect(),
            ..self.front.clone()
        };
        let route = Arc::new(Route {
            extension_methods: remote
                .as_ref()
                .map(|remote| remote.settings.agent.extension_methods.clone())
                .unwrap_or_default(),
            admission: self.admission(if core.counts_apart { &name } else { "" }),
            backend: Backend { name: name.clone(), agent, about },
            limits: held.limits,
            memory: held.memory.clone(),
            cards: Default::default(),
            remote,
            held,
            ledger,
            files,
            metrics,
            issuers,
            front,
        });
        self.routes.by_host.extend(core.host.map(|host| (host.to_ascii_lowercase(), route.clone())));
        self.routes.by_name.insert(name, route);
    }
}

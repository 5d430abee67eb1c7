//! Wires each agent and group into a route, with its layers around it.

use std::{collections::HashMap, sync::Arc};

use super::Shared;
use crate::{
    agent::{Agent, Backend, Describe},
    config::{self, ClientContexts, Config, Isolation, Limits, Name},
    fanout::{Group, GroupCard, GroupProducer},
    files::FileRelay,
    gateway::{Route, Routes},
    limits::Admission,
    net::Budget,
    protocol::card::Front,
    push::PushLayer,
    store::Retention,
    tasks::{
        Emulation, Ledger, Owned, Rules, SharedOrigins,
        held::{Held, Producer, StreamOnly},
    },
    telemetry::metrics::AgentMetrics,
    upstream::{Remote, Settings},
};

pub(super) struct Builder<'a> {
    pub config: &'a Config,
    pub shared: &'a Shared,
    /// Those of the configuration before, whose counts carry on.
    pub old_admissions: Option<&'a HashMap<Arc<str>, Arc<Admission>>>,
    pub shared_origins: Arc<SharedOrigins>,
    /// What every card says of the gateway.
    pub front: Front,
    pub callback_url: Arc<str>,
    pub admissions: HashMap<Arc<str>, Arc<Admission>>,
    pub routes: Routes,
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
    pub fn admission(&mut self, bucket: &str) -> Arc<Admission> {
        let kept = self.old_admissions.and_then(|old| old.get(bucket)).cloned();
        self.admissions.entry(bucket.into()).or_insert_with(|| kept.unwrap_or_else(|| Admission::new(bucket))).clone()
    }

    fn held(
        &self,
        name: &Arc<str>,
        producer: impl Producer + 'static,
        limits: Limits,
        memory: &Arc<Budget>,
    ) -> Arc<Held> {
        Arc::new(Held {
            name: name.clone(),
            producer: Arc::new(producer),
            holder: self.shared.holder.clone(),
            limits,
            memory: memory.clone(),
        })
    }

    pub fn add_agent(&mut self, remote: Arc<Remote>) {
        let Settings { name, limits, .. } = &remote.settings;
        let Some(config) = self.config.agents.get(&Name(name.clone())) else { return };
        let held = self.held(name, StreamOnly(remote.clone()), *limits, &remote.capacity.memory);
        let rules =
            Rules { checks: config.isolation == Isolation::Gateway, has_sessions: config.session_header.is_some() };
        let agent = Emulation::new(remote.clone(), held.clone());
        let about = remote.clone();
        let host = config.host.as_ref();
        let counts_apart = config.limits.is_some();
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

    pub fn add_group(&mut self, name: &Name, config: &'a config::Group) {
        let shared = self.shared;
        let limits = self.config.limits_with(config.limits.as_ref());
        let agents: Vec<_> = config.members.iter().filter_map(|member| self.config.agents.get(member)).collect();
        let members = config.members.iter().filter_map(|member| self.routes.by_name.get(&member.0));
        let is_private = |member: &&Name| self.config.client_contexts_of(member) == ClientContexts::Private;
        let group = Arc::new(Group {
            name: name.0.clone(),
            config: config.clone(),
            members: members.map(|route| route.backend.clone()).collect(),
            private_members: config.members.iter().filter(is_private).map(|member| member.0.clone()).collect(),
            limits,
            store: shared.store.clone(),
            context_retention: Retention(self.config.store.context_retention()),
            memory: shared.capacity.memory.half(),
            work: shared.holder.work.clone(),
            forwards_token: agents.iter().any(|agent| agent.forwards_token()),
        });
        let held = self.held(&name.0, GroupProducer(group.clone()), limits, &group.memory);
        let rules = Rules { checks: true, has_sessions: false };
        let host = config.host.as_ref();
        let counts_apart = config.limits.is_some();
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
        let shared = self.shared;
        let name = held.name.clone();
        let metrics = AgentMetrics::new(&name);
        let base_url = format!("{}/agents/{name}", self.front.base_url);
        let ledger = Ledger::new(shared.store.clone(), self.config, name.clone(), self.shared_origins.clone());
        let files = remote.clone().filter(|remote| remote.settings.agent.relays_files()).map(|remote| {
            Arc::new(FileRelay { inner: agent.clone(), remote, ledger: ledger.clone(), base_url: base_url.clone() })
        });
        if let Some(files) = &files {
            agent = files.clone();
        }
        agent = Arc::new(PushLayer {
            name: name.clone(),
            inner: agent,
            webhooks: shared.webhooks.clone(),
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

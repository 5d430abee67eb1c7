//! An agent or a group, as clients meet it.

use std::sync::Arc;

use super::card_cache::CardCache;
use crate::{
    agent::Backend,
    auth::Grant,
    config::Limits,
    files::FileRelay,
    limits::Admission,
    net::Budget,
    protocol::{Error, Reason, card::Front},
    tasks::{Ledger, held::Held},
    telemetry::metrics::AgentMetrics,
    upstream::Remote,
};

pub struct Route {
    pub backend: Backend,
    /// `None` for a group.
    pub remote: Option<Arc<Remote>>,
    pub held: Arc<Held>,
    pub ledger: Arc<Ledger>,
    pub files: Option<Arc<FileRelay>>,
    pub limits: Limits,
    pub admission: Arc<Admission>,
    pub memory: Arc<Budget>,
    pub metrics: Arc<AgentMetrics>,
    /// Each list must name the caller's issuer. A group has one for each member that has one.
    pub issuers: Vec<Vec<String>>,
    pub extension_methods: Vec<String>,
    /// What its card says of the gateway, its own scopes included.
    pub front: Front,
    pub cards: CardCache,
}

impl Route {
    /// Checks the caller's issuer and the agent's own scopes, which `a2a:all` does not replace.
    pub fn authorize(&self, grant: &Grant) -> Result<(), Error> {
        if !grant.issuer.config.is_in_each(&self.issuers) {
            return Err(Error::new(
                Reason::IssuerNotAllowed,
                "The agent does not take callers from this token's issuer",
            ));
        }
        self.front.scopes.iter().try_for_each(|scope| grant.require_named(scope))
    }
}

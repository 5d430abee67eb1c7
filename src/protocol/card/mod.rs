//! Agent cards: an agent's own is read liberally, and the gateway's is written from it, in any dialect.

mod conceal;
mod group;
mod interface;
mod object;
mod read;
mod security;
mod sign;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use serde_json::value::RawValue;

pub use interface::Interface;
use object::Members;
pub use sign::Signer;

use crate::protocol::{Binding, Dialect};

const DEFAULT_MODE: &str = "text/plain";
const DEFAULT_VERSION: &str = "0.0.0";

/// What an agent says about itself, less its security and signatures, which do not hold for the gateway.
#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    /// As the agent wrote it, so it may name the agent's address. What `write` and `listing_json` return does not.
    pub description: String,
    pub dialect: Dialect,
    pub streaming: bool,
    pub push: bool,
    pub extended: bool,
    /// What the card gets wrong, in a few words each.
    pub faults: Vec<String>,
    pub interfaces: Vec<Interface>,
    version: String,
    provider: Option<Provider>,
    documentation_url: Option<String>,
    icon_url: Option<String>,
    input_modes: Vec<String>,
    output_modes: Vec<String>,
    skills: Vec<Skill>,
    extensions: Vec<Extension>,
    /// Only 0.3 has this capability.
    state_transition_history: Option<bool>,
    /// The interface URLs of a group's members.
    member_urls: Vec<String>,
    unknown_capabilities: Members,
    unknown: Members,
}

#[derive(Clone, Debug)]
struct Provider {
    organization: String,
    url: Option<String>,
    unknown: Members,
}

#[derive(Clone, Debug)]
struct Skill {
    id: String,
    name: String,
    description: String,
    tags: Vec<String>,
    examples: Vec<String>,
    input_modes: Vec<String>,
    output_modes: Vec<String>,
    unknown: Members,
}

#[derive(Clone, Debug)]
struct Extension {
    uri: String,
    description: Option<String>,
    required: bool,
    params: Option<Box<RawValue>>,
    unknown: Members,
}

/// How the gateway presents one agent to clients.
#[derive(Clone, Debug, Default)]
pub struct Front {
    /// `https://host/prefix/agents/NAME`, with no trailing slash.
    pub base_url: String,
    /// `host:port`, where gRPC is served.
    pub grpc_authority: Option<String>,
    pub grpc_tenant: String,
    pub streaming: bool,
    pub push: bool,
    pub extended: bool,
    /// The scopes that this agent needs on top of an operation's.
    pub scopes: Vec<String>,
    /// The discovery documents of the issuers whose tokens are taken.
    pub openid_urls: Vec<String>,
    /// Whether a client certificate is needed as well as the token.
    pub mutual_tls: bool,
    /// The agent's own `scheme://host:port`s.
    pub hidden_origins: Vec<String>,
    pub signer: Option<Arc<Signer>>,
}

impl Card {
    /// Stands in for an agent that has no card: it is taken to have all of its dialect's operations.
    pub(crate) fn minimal(name: &str, dialect: Dialect) -> Self {
        Self {
            name: name.to_owned(),
            description: name.to_owned(),
            dialect,
            streaming: true,
            push: dialect.description().agents.notifications.is_some(),
            extended: dialect.description().agents.have_extended_card,
            faults: Vec::new(),
            interfaces: Vec::new(),
            version: DEFAULT_VERSION.to_owned(),
            provider: None,
            documentation_url: None,
            icon_url: None,
            input_modes: vec![DEFAULT_MODE.to_owned()],
            output_modes: vec![DEFAULT_MODE.to_owned()],
            skills: Vec::new(),
            extensions: Vec::new(),
            state_transition_history: None,
            member_urls: Vec::new(),
            unknown_capabilities: Members::new(),
            unknown: Members::new(),
        }
    }

    /// The tenant that calls over `binding` must name. An interface in the card's own dialect comes first.
    pub fn tenant(&self, binding: Binding) -> Option<&str> {
        let offered = self.interfaces.iter().filter(|interface| interface.binding == Some(binding));
        offered.min_by_key(|interface| interface.dialect != self.dialect)?.tenant.as_deref()
    }

    /// The addresses that the card gives for the agent, or for a group's members.
    fn own_urls(&self) -> impl Iterator<Item = &String> {
        self.interfaces.iter().map(|interface| &interface.url).chain(&self.member_urls)
    }
}

/// `id`, with a number after it if it is taken. `taken` holds the last number given to each.
fn unique_id(id: String, taken: &mut std::collections::HashMap<String, usize>) -> String {
    let mut unique = id.clone();
    while taken.contains_key(&unique) {
        let number = taken.entry(id.clone()).or_default();
        *number += 1;
        unique = format!("{id}-{number}");
    }
    taken.insert(unique.clone(), 1);
    unique
}

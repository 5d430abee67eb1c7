//! The one interface for whatever answers an operation.
//!
//! A remote agent has it, and so does a group. So does each layer that goes around one: ownership, webhooks,
//! file links and held tasks. None of them knows which of the others it is wrapped in.

mod answer;
mod call;
mod pulse;
mod timeout;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use answer::{Answer, Batch, Feed, Item, Payload};
pub use call::{Call, Caller, Client, Origin, Placement, Presence, ReplicaId, Witness};
pub use pulse::{BEAT, Pulse};

use crate::protocol::{Error, Wire, card::Card};

pub type Pending = BoxFuture<'static, Result<Answer, Error>>;

pub trait Agent: Send + Sync {
    fn perform(self: Arc<Self>, call: Call) -> Pending;
}

/// What is known of an agent from its card and its configuration.
pub struct Profile {
    pub card: Card,
    pub wire: Wire,
    /// The gateway keeps its tasks, and so supplies every operation.
    pub is_held: bool,
    /// Its card needs a token.
    pub is_private: bool,
}

pub trait Describe: Send + Sync {
    /// Enough to make a call, if that is known without waiting.
    fn profile(&self) -> Option<Arc<Profile>>;

    /// The profile with the agent's card in it, waiting a little for the first one.
    fn discover(&self) -> BoxFuture<'_, Result<Arc<Profile>, Error>>;
}

/// An agent or a group, with all its layers around it.
#[derive(Clone)]
pub struct Backend {
    pub name: Arc<str>,
    pub agent: Arc<dyn Agent>,
    pub about: Arc<dyn Describe>,
}

impl Backend {
    pub async fn profile(&self) -> Result<Arc<Profile>, Error> {
        match self.about.profile() {
            Some(profile) => Ok(profile),
            None => self.about.discover().await,
        }
    }
}

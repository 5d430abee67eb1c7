//! What is known of an agent from its card and its configuration.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::protocol::{
    Error, Wire,
    card::Card,
    dialect::{Description, Notifications},
};

pub struct Profile {
    pub card: Card,
    pub wire: Wire,
    pub description: &'static Description,
    /// The gateway keeps its tasks, and so supplies every operation.
    pub is_held: bool,
    /// Its card needs a token.
    pub is_private: bool,
}

impl Profile {
    /// What reaches a webhook that is registered with it. `None` if it takes none.
    pub fn notifications(&self) -> Option<Notifications> {
        if self.is_held {
            Some(Notifications::WholeTasks)
        } else {
            self.description.agents.notifications.filter(|_| self.card.push)
        }
    }

    pub fn has_extended_card(&self) -> bool {
        !self.is_held && self.description.agents.have_extended_card && self.card.extended
    }
}

pub trait Describe: Send + Sync {
    /// Enough to make a call, if that is known without waiting.
    fn profile(&self) -> Option<Arc<Profile>>;

    /// The profile with the agent's card in it, waiting a little for the first one.
    fn discover(&self) -> BoxFuture<'_, Result<Arc<Profile>, Error>>;
}

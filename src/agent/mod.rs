//! The one interface for whatever answers an operation.
//!
//! A remote agent has it, and so does each layer that goes around one. `app::wiring` stacks them, outermost first:
//! `Owned`, `PushLayer`, `FileRelay`, `Emulation`, and then `Remote` or `Held`. A group is a `Held` in the first two.
//!
//! A [`Call`] goes in through the layers, and an [`Answer`] made of [`Frame`]s comes back. A layer changes a call with
//! [`Call::edit`]. It sees and changes frames with an [`Observer`].

mod answer;
mod call;
mod frame;
mod keep_alive;
mod observer;
mod placement;
mod profile;
mod timeout;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use answer::{Answer, Feed, Payload};
pub use call::{Call, Caller, Client, Origin, Reading, RequestGuard};
pub use frame::{Batch, Frame, Output};
pub use keep_alive::{KEEP_ALIVE_GAP, KeepAlive};
pub use observer::{Observer, Observers, Sighting, Source};
pub use placement::{Placement, ReplicaId};
pub use profile::{Describe, Profile};

use crate::{protocol::Error, store::Digest};

pub type Pending = BoxFuture<'static, Result<Answer, Error>>;

pub trait Agent: Send + Sync {
    fn perform(self: Arc<Self>, call: Call) -> Pending;

    /// A layer adds the observer that it would add to a call, and then asks the agent inside it to. This is for
    /// frames that no call is waiting for: an agent's notification, or a held task whose gateway is gone.
    fn watch(self: Arc<Self>, _: &mut Observers) {}
}

/// An agent or a group, with all its layers around it.
#[derive(Clone)]
pub struct Backend {
    pub name: Arc<str>,
    pub agent: Arc<dyn Agent>,
    pub about: Arc<dyn Describe>,
}

impl Backend {
    /// Every layer's observer, for frames of this caller's that no call is waiting for.
    pub fn observers(&self, caller: Digest) -> Observers {
        let mut observers = Observers::new(caller);
        self.agent.clone().watch(&mut observers);
        observers
    }

    pub async fn profile(&self) -> Result<Arc<Profile>, Error> {
        match self.about.profile() {
            Some(profile) => Ok(profile),
            None => self.about.discover().await,
        }
    }
}

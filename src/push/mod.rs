//! Clients' webhooks. An agent is given a gateway URL in place of the client's. What it posts there, or what a held
//! task produces, is queued in the store and then delivered in the client's dialect.

mod delivery;
mod destination;
mod hook;
mod layer;
mod notify;
mod queue;

use std::sync::{Arc, atomic::AtomicU64};

use arc_swap::ArcSwap;
use quick_cache::sync::Cache;

pub use destination::Destinations;
pub use hook::Hook;
pub use layer::PushLayer;

use crate::{
    net::Budget,
    store::{Key, Leases, Retention, Store},
};

const REMEMBERED_TASKS: usize = 16_384;

/// There is one for the process. It outlives reloads, as its deliveries do.
pub struct Webhooks {
    store: Arc<dyn Store>,
    leases: Leases,
    retention: Retention,
    pub destinations: ArcSwap<Destinations>,
    /// How many hooks this process has attached, and what that was when each task was last found to have none. A held
    /// task asks with every batch of its events.
    attached: AtomicU64,
    without_hooks: Cache<Key, u64>,
    /// Bounds the connections to receivers.
    attempts: Arc<Budget>,
    this: std::sync::Weak<Self>,
}

impl Webhooks {
    pub fn new(store: Arc<dyn Store>, retention: Retention, calls: &Arc<Budget>) -> Arc<Self> {
        let leases = Leases::new(store.clone(), "webhooks");
        let destinations = ArcSwap::default();
        Arc::new_cyclic(|this| Self {
            store,
            leases,
            retention,
            destinations,
            attached: AtomicU64::new(0),
            without_hooks: Cache::new(REMEMBERED_TASKS),
            attempts: calls.half(),
            this: this.clone(),
        })
    }
}

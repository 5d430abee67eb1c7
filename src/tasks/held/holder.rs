//! What all held tasks share across reloads: their store, their leases, and the turns that run in this process.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use super::running::RunningTurn;
use crate::{
    protocol::model::Id,
    store::{Key, Leases, Record, Retention, Store},
    telemetry::metrics::METRICS,
};

/// What a lease says of its task.
#[derive(Serialize, Deserialize)]
pub(super) struct Whereabouts {
    pub agent: Arc<str>,
    pub caller: Arc<str>,
    pub task: Id,
}

impl Record for Whereabouts {}

pub struct Holder {
    pub(super) store: Arc<dyn Store>,
    pub(super) leases: Leases,
    pub(super) retention: Retention,
    running: Mutex<HashMap<Key, Arc<RunningTurn>>>,
    /// What a shutdown waits for.
    pub work: TaskTracker,
}

impl Holder {
    pub fn new(store: Arc<dyn Store>, retention: Retention) -> Arc<Self> {
        let leases = Leases::new(store.clone(), "held");
        Arc::new(Self { store, leases, retention, running: Mutex::default(), work: TaskTracker::new() })
    }

    pub(super) fn running_turn(&self, key: &Key) -> Option<Arc<RunningTurn>> {
        self.running.lock().get(key).cloned()
    }

    pub(super) fn enter(&self, key: Key, turn: Arc<RunningTurn>) {
        let mut running = self.running.lock();
        running.insert(key, turn);
        METRICS.held_tasks.set(running.len() as i64);
    }

    /// Forgets a turn, unless a later one has taken its place.
    pub(super) fn leave(&self, key: &Key, turn: &Arc<RunningTurn>) {
        let mut running = self.running.lock();
        if running.get(key).is_some_and(|current| Arc::ptr_eq(current, turn)) {
            running.remove(key);
        }
        METRICS.held_tasks.set(running.len() as i64);
    }
}

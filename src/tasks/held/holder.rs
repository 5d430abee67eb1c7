//! The held tasks that run in this process, across reloads, and the search for those that run nowhere.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Held,
    journal::{Head, Saved},
};
use crate::{
    agent::{Backend, Batch, Call, Caller, Origin},
    protocol::{
        Error, Operation,
        fold::Fold,
        model::{Event, Id, Request, Task},
    },
    store::{Digest, Key, Leases, Retention, Store, decode},
    telemetry::metrics::METRICS,
};

/// Is told of a held task's events, for its webhooks.
#[async_trait]
pub trait Notifier: Send + Sync {
    /// `task` gives the whole task, for those who want it at each change of state.
    async fn notify(
        &self,
        agent: &str,
        caller: &Digest,
        events: &[Event],
        task: &(dyn Fn() -> Task + Sync),
        has_new_state: bool,
    );
}

/// What a lease says of its task.
#[derive(Serialize, Deserialize)]
pub(super) struct Whereabouts {
    pub agent: Arc<str>,
    pub caller: Arc<str>,
    pub task: Id,
}

/// A batch with its number in the journal. One of comments alone has none.
pub(super) type Published = (Option<u64>, Arc<Batch>);

/// A turn that runs here.
pub(super) struct Live {
    pub state: Mutex<LiveState>,
    pub stop: CancellationToken,
    pub settled: CancellationToken,
}

pub(super) struct LiveState {
    pub head: Head,
    pub fold: Fold,
    pub notes: Bytes,
    pub next: u64,
    /// `None` once the turn is over.
    pub published: Option<broadcast::Sender<Published>>,
}

impl Live {
    pub fn new(saved: Saved, stop: CancellationToken) -> Arc<Self> {
        // A subscriber that falls further behind than this reads on from the store.
        let published = Some(broadcast::Sender::new(16));
        let state = LiveState {
            head: saved.head,
            fold: Fold::new(saved.task),
            notes: saved.notes,
            next: saved.next,
            published,
        };
        Arc::new(Self { state: Mutex::new(state), stop, settled: CancellationToken::new() })
    }

    pub fn saved(&self) -> Saved {
        self.state.lock().saved()
    }

    /// The task, and the batches from there on.
    pub fn join(&self) -> (Saved, Option<broadcast::Receiver<Published>>) {
        let mut state = self.state.lock();
        (state.saved(), state.published.as_ref().map(broadcast::Sender::subscribe))
    }
}

impl LiveState {
    pub fn saved(&mut self) -> Saved {
        Saved { head: self.head.clone(), task: self.fold.task().clone(), notes: self.notes.clone(), next: self.next }
    }
}

pub struct Holder {
    pub(super) store: Arc<dyn Store>,
    pub(super) leases: Leases,
    pub(super) retention: Retention,
    running: Mutex<HashMap<Key, Arc<Live>>>,
    pub(super) notifier: Arc<dyn Notifier>,
    /// What a shutdown waits for.
    pub work: TaskTracker,
}

impl Holder {
    pub fn new(store: Arc<dyn Store>, retention: Retention, notifier: Arc<dyn Notifier>) -> Arc<Self> {
        let leases = Leases::new(store.clone(), "held");
        Arc::new(Self { store, leases, retention, running: Mutex::default(), notifier, work: TaskTracker::new() })
    }

    pub(super) fn live(&self, key: &Key) -> Option<Arc<Live>> {
        self.running.lock().get(key).cloned()
    }

    pub(super) fn enter(&self, key: Key, live: Arc<Live>) {
        let mut running = self.running.lock();
        running.insert(key, live);
        METRICS.held_tasks.set(running.len() as i64);
    }

    /// Forgets a turn, unless a later one has taken its place.
    pub(super) fn leave(&self, key: &Key, live: &Arc<Live>) {
        let mut running = self.running.lock();
        if running.get(key).is_some_and(|current| Arc::ptr_eq(current, live)) {
            running.remove(key);
        }
        METRICS.held_tasks.set(running.len() as i64);
    }

    /// Takes over each task whose gateway is gone, but for those that must wait for their caller's token.
    pub async fn adopt_orphans(&self, find: impl Fn(&str) -> Option<(Arc<Held>, Backend)>) -> Result<(), Error> {
        for (work, about) in self.leases.lapsed().await? {
            let whereabouts = decode::<Whereabouts>(&about).ok();
            let known =
                whereabouts.and_then(|at| Some((find(&at.agent).filter(|(held, _)| !held.engine.needs_token())?, at)));
            let Some(((held, backend), Whereabouts { agent, caller, task })) = known else {
                // Nothing can be done for it from here. Its caller's next read takes it over.
                if let Some(lease) = self.leases.acquire(work, about).await? {
                    lease.release().await;
                }
                continue;
            };
            let Some(profile) = backend.about.profile() else { continue };
            let request = Request::about(Operation::Subscribe, Some(task));
            let call = Call::new(Box::new(request), Origin::background(Caller::named(&caller)), profile, None);
            if let Err(cause) = held.take_over(call).await {
                tracing::warn!(event = "takeover_failed", %agent, %cause);
            }
        }
        Ok(())
    }
}

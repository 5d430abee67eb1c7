//! A turn that runs in this process, as its readers see it.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::stored::{Head, Saved};
use crate::{agent::Batch, protocol::fold::Fold};

/// A batch on its way to subscribers.
#[derive(Clone)]
pub(super) struct Published {
    /// Its number in the store. A batch of comments alone is not stored.
    pub number: Option<u64>,
    pub frames: Arc<Batch>,
}

pub(super) struct Subscription {
    /// `None` once the turn is over.
    pub published: Option<broadcast::Receiver<Published>>,
    /// Keeps the turn's batches in the store, for a subscriber who has fallen behind.
    _token: TaskTrackerToken,
}

pub(super) struct RunningTurn {
    pub state: Mutex<TurnState>,
    /// Cancelled to ask the turn to stop.
    pub stop: CancellationToken,
    /// Cancelled once the turn is over.
    pub settled: CancellationToken,
    pub subscribers: TaskTracker,
}

pub(super) struct TurnState {
    pub head: Head,
    pub fold: Fold,
    pub notes: Bytes,
    /// The number of the next batch.
    pub next: u64,
    /// `None` once the turn is over.
    pub published: Option<broadcast::Sender<Published>>,
}

impl RunningTurn {
    pub fn new(saved: Saved, stop: CancellationToken) -> Arc<Self> {
        // A subscriber that falls further behind than this reads on from the store.
        let published = Some(broadcast::Sender::new(16));
        let state = TurnState {
            head: saved.head,
            fold: Fold::new(saved.task),
            notes: saved.notes,
            next: saved.next,
            published,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            stop,
            settled: CancellationToken::new(),
            subscribers: TaskTracker::new(),
        })
    }

    pub fn saved(&self) -> Saved {
        self.state.lock().saved()
    }

    /// For a subscriber who reads every batch from the store.
    pub fn keep_batches(&self) -> Subscription {
        Subscription { published: None, _token: self.subscribers.token() }
    }

    /// The task, and the batches from there on.
    pub fn join(&self) -> (Saved, Option<Subscription>) {
        let mut state = self.state.lock();
        let published = state.published.as_ref().map(broadcast::Sender::subscribe);
        (state.saved(), Some(Subscription { published, ..self.keep_batches() }))
    }
}

impl TurnState {
    pub fn saved(&mut self) -> Saved {
        Saved { head: self.head.clone(), task: self.fold.task().clone(), notes: self.notes.clone(), next: self.next }
    }
}

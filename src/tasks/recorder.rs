//! Writes what one call shows of its task and context into the ledger.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{
    Ledger,
    ledger::{ContextRecord, Namespace, TaskRecord},
};
use crate::{
    agent::{ReplicaId, Witness},
    protocol::{
        Error,
        model::{Event, Id, Ids, State, Status, detach},
    },
    store::{Change, Digest, now},
    telemetry::metrics::AgentMetrics,
};

/// For how long a record is tried again while the store is down.
const RETRIES: u32 = 120;
const RETRY_GAP: Duration = Duration::from_millis(500);

/// What the ledger has, as far as this call knows.
#[derive(Clone, Default)]
pub struct Known {
    pub task: Option<TaskRecord>,
    pub context: Option<(Id, ContextRecord)>,
    pub session: Option<Id>,
    /// A message is being sent, so the task has moved even if its state reads the same.
    pub is_new_turn: bool,
}

pub struct Recorder {
    ledger: Arc<Ledger>,
    metrics: Arc<AgentMetrics>,
    caller: Digest,
    known: Mutex<Known>,
}

impl Recorder {
    pub fn new(ledger: Arc<Ledger>, metrics: Arc<AgentMetrics>, caller: Digest, known: Known) -> Arc<Self> {
        Arc::new(Self { ledger, metrics, caller, known: Mutex::new(known) })
    }

    /// What records the task and context of the first of `events` that names them, and the last state among them.
    pub fn observe<'a>(
        &self,
        events: impl DoubleEndedIterator<Item = &'a Event> + Clone,
        replica: Option<ReplicaId>,
    ) -> Vec<Change> {
        let with_task = events.clone().find(|event| event.ids().0.is_some());
        let Some((task, context)) = with_task.or(events.clone().next()).map(Event::ids) else { return Vec::new() };
        let status = events.rev().filter(|event| event.ids().0 == task).find_map(Event::task_status);
        self.changes(task, context, status, replica)
    }

    /// A result that the agent has produced is delivered even if it cannot be recorded yet.
    pub async fn save(&self, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        if let Err(cause) = self.ledger.store.write(changes).await {
            let (ledger, caller, known) = (self.ledger.clone(), self.caller, self.known.lock().clone());
            tracing::warn!(event = "task_not_recorded", agent = %self.metrics.agent, cause = %Error::from(cause));
            tokio::spawn(async move {
                for _ in 0..RETRIES {
                    tokio::time::sleep(RETRY_GAP).await;
                    let mut changes = Vec::new();
                    known.task.iter().for_each(|task| ledger.record_task(&caller, task, &mut changes));
                    let context = known.context.iter();
                    changes.extend(
                        context.map(|(id, record)| ledger.record_context(&caller, Namespace::Context, id, record)),
                    );
                    if ledger.store.write(changes).await.is_ok() {
                        return;
                    }
                }
            });
        }
    }

    fn changes(
        &self,
        task: Option<&Id>,
        context: Option<&Id>,
        status: Option<&Status>,
        replica: Option<ReplicaId>,
    ) -> Vec<Change> {
        let known = &mut *self.known.lock();
        let mut changes = Vec::new();
        if let Some(record) = task.and_then(|task| self.next_task_record(known, task, context, status, replica)) {
            changes.reserve_exact(3);
            self.ledger.record_task(&self.caller, &record, &mut changes);
            known.task = Some(record);
        }
        let Some(context) = context else { return changes };
        let old = known.context.as_ref().filter(|(id, _)| id == context).map(|(_, record)| record);
        // A task's own record already says where it is. Its context's is read, and so rewritten, only by a send.
        if old.is_none() && known.context.is_none() && !known.is_new_turn {
            return changes;
        }
        let waiting = match status {
            Some(status) if status.state.is_interrupted() => task.map(detach),
            _ => old.and_then(|old| old.waiting.clone()).filter(|waiting| status.is_none() || Some(waiting) != task),
        };
        let replica = replica.or(old.and_then(|old| old.replica));
        let record = ContextRecord { replica, is_placed: true, session: known.session.clone(), waiting };
        if old != Some(&record) {
            changes.push(self.ledger.record_context(&self.caller, Namespace::Context, context, &record));
            let shared = known.task.as_ref().and_then(|task| task.context.clone()).filter(|id| id == context);
            known.context = Some((shared.unwrap_or_else(|| detach(context)), record));
        }
        changes
    }

    /// The task's record, if it has to be written.
    fn next_task_record(
        &self,
        known: &Known,
        task: &Id,
        context: Option<&Id>,
        status: Option<&Status>,
        replica: Option<ReplicaId>,
    ) -> Option<TaskRecord> {
        let old = known.task.as_ref().filter(|old| old.id == *task);
        let (old_state, now) = (old.map_or(State::Unknown, |old| old.state), now());
        let state = status.map_or(old_state, |status| status.state);
        let is_news = old.is_none_or(|old| {
            let has_moved = replica.is_some() && replica != old.replica;
            let has_settled_again = known.is_new_turn && status.is_some() && state.is_settled();
            state != old.state || has_moved || has_settled_again || self.ledger.retention.is_due(old.written, now)
        });
        if !is_news {
            return None;
        }
        if state != old_state && state.is_settled() {
            self.metrics.task_settled(state);
        }
        let unstated = old.filter(|_| state == old_state && !known.is_new_turn).map_or(now, |old| old.updated);
        Some(TaskRecord {
            id: old.map_or_else(|| detach(task), |old| old.id.clone()),
            context: old.and_then(|old| old.context.clone()).or_else(|| context.map(detach)),
            replica: replica.or(old.and_then(|old| old.replica)),
            session: known.session.clone(),
            state,
            updated: status.and_then(Status::time).map_or(unstated, jiff::Timestamp::as_microsecond),
            since: old.map_or(now, |old| old.since),
            written: now,
        })
    }
}

impl Witness for Recorder {
    fn saw<'a>(&'a self, ids: &'a Ids, status: &'a Status, replica: Option<ReplicaId>) -> BoxFuture<'a, ()> {
        Box::pin(self.save(self.changes(ids.task.as_ref(), ids.context.as_ref(), Some(status), replica)))
    }
}

//! The ownership layer's observer. It writes what frames show of a task and its context into the ledger.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    Ledger,
    ledger::{ContextRecord, Namespace, TaskRecord},
};
use crate::{
    agent::{Frame, Observer, ReplicaId, Sighting, Source},
    protocol::{
        Error,
        model::{Event, Id, State, Status, detach},
    },
    store::{Change, Digest, now, retry},
    telemetry::metrics::AgentMetrics,
};

/// For how long a record is tried again while the store is down.
const PATIENCE: Duration = Duration::from_secs(60);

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
    /// `None` until the first frames, where no call has looked the task up.
    known: Mutex<Option<Known>>,
}

/// What some frames say of their task.
struct Seen<'a> {
    task: Option<&'a Id>,
    context: Option<&'a Id>,
    status: Option<&'a Status>,
    replica: Option<ReplicaId>,
}

impl<'a> Seen<'a> {
    /// The ids of the first event that names a task, and the last status of that task.
    fn of(frames: &'a [Frame], replica: Option<ReplicaId>) -> Option<Self> {
        let events = frames.iter().filter_map(Frame::event);
        let (task, context) = events.clone().find(|event| event.ids().0.is_some()).or(events.clone().next())?.ids();
        let status = events.rev().filter(|event| event.ids().0 == task).find_map(Event::task_status);
        Some(Self { task, context, status, replica })
    }
}

#[async_trait]
impl Observer for Recorder {
    async fn observe(&self, sighting: &mut Sighting<'_>) -> Result<(), Error> {
        let caller = &sighting.observers.caller;
        let Some(seen) = Seen::of(sighting.frames, sighting.replica) else { return Ok(()) };
        if let Some(task) = seen.task.filter(|_| self.known.lock().is_none()) {
            let task = self.ledger.recorded(caller, task).await?;
            let session = task.as_ref().and_then(|task| task.session.clone());
            *self.known.lock() = Some(Known { task, session, ..Known::default() });
        }
        match sighting.source {
            Source::Answer | Source::HeldTask { .. } => self.save(caller, self.changes(caller, &seen)).await,
            // It can come before the send's reply, and the client may act on the id in it. But it does not say which
            // replica sent it and may be late, so it only makes a record where there is none.
            Source::Notification => {
                let is_recorded = self.known.lock().as_ref().is_some_and(|known| known.task.is_some());
                if let Some(task) = seen.task.filter(|_| !is_recorded) {
                    self.ledger.record_if_unclaimed(caller, task, seen.context).await?;
                }
            }
            Source::HeldToClient => {}
        }
        Ok(())
    }
}

impl Recorder {
    pub fn new(ledger: Arc<Ledger>, metrics: Arc<AgentMetrics>, known: Option<Known>) -> Arc<Self> {
        Arc::new(Self { ledger, metrics, known: Mutex::new(known) })
    }

    /// A result that the agent has produced is delivered even if it cannot be recorded yet.
    async fn save(&self, caller: &Digest, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        let Err(cause) = self.ledger.store.write(changes).await else { return };
        tracing::warn!(event = "task_not_recorded", agent = %self.metrics.agent, cause = %Error::from(cause));
        let known = self.known.lock().clone().unwrap_or_default();
        let mut changes = Vec::new();
        known.task.iter().for_each(|task| self.ledger.record_task(caller, task, &mut changes));
        let context = known.context.iter();
        changes.extend(context.map(|(id, record)| self.ledger.record_context(caller, Namespace::Context, id, record)));
        tokio::spawn(retry(PATIENCE, self.ledger.store.clone(), move |store| store.write(changes.clone())));
    }

    /// The rows that the ledger lacks.
    fn changes(&self, caller: &Digest, seen: &Seen) -> Vec<Change> {
        let &Seen { task, context, status, replica } = seen;
        let mut known = self.known.lock();
        let Some(known) = &mut *known else { return Vec::new() };
        let mut changes = Vec::new();
        if let Some(record) = self.next_task_record(known, seen) {
            changes.reserve_exact(3);
            self.ledger.record_task(caller, &record, &mut changes);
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
            changes.push(self.ledger.record_context(caller, Namespace::Context, context, &record));
            let shared = known.task.as_ref().and_then(|task| task.context.clone()).filter(|id| id == context);
            known.context = Some((shared.unwrap_or_else(|| detach(context)), record));
        }
        changes
    }

    /// The task's record, if it has to be written.
    fn next_task_record(&self, known: &Known, seen: &Seen) -> Option<TaskRecord> {
        let &Seen { task, context, status, replica } = seen;
        let task = task?;
        let old = known.task.as_ref().filter(|old| old.id == *task);
        let old_state = old.map_or(State::Unknown, |old| old.state);
        let now = now();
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

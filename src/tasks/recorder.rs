//! The ownership layer's observer. It writes what frames show of a task and its context into the ledger, and
//! then gives the context the client's own name.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    Ledger,
    claims::{Claim, Namespace},
    contexts::Context,
    ledger::Before,
};
use crate::{
    agent::{Caller, Frame, Observer, ReplicaId, Sighting, Source},
    protocol::{
        Error,
        model::{Event, Id, State, Status, detach},
    },
    store::{Change, Digest, StoreError, now, retry, task_rows::TaskRecord},
    telemetry::metrics::AgentMetrics,
};

/// For how long a record is tried again while the store is down.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the ledger has, as far as this call knows.
#[derive(Default)]
pub struct Known {
    pub caller: Option<Arc<Caller>>,
    pub task: Option<TaskRecord>,
    pub context: Option<Context>,
    /// The context that the call names, if the agent knows it by something else.
    pub renamed: Option<Rename>,
    /// The client's name for a context that the agent is about to make.
    pub unmade_name: Option<Id>,
    pub session: Option<Id>,
    /// A message is being sent, so the task has moved even if its state reads the same.
    pub is_new_turn: bool,
    /// Nothing but the answer to this call can record its task.
    pub is_new_task: bool,
}

/// A context as its agent and its client know it.
#[derive(Clone)]
pub struct Rename {
    pub id: Id,
    pub name: Id,
}

impl Known {
    pub fn renames(&self) -> impl Iterator<Item = Rename> + use<> {
        let of_task = self.task.as_ref().and_then(|task| {
            let rename = Rename { id: task.context.clone()?, name: task.context_name.clone()? };
            self.renamed.as_ref().is_none_or(|named| named.id != rename.id).then_some(rename)
        });
        self.renamed.clone().into_iter().chain(of_task)
    }

    fn name_of(&self, context: &Id) -> Option<Id> {
        self.renames().find(|rename| rename.id == *context).map(|rename| rename.name)
    }
}

/// What the ledger lacks.
#[derive(Clone, Default)]
struct News {
    task: Option<(TaskRecord, Before)>,
    other: Vec<Change>,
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
        if let Some(seen) = Seen::of(sighting.frames, sighting.replica) {
            let is_notification = matches!(sighting.source, Source::Notification);
            if (seen.task.is_some() || is_notification) && self.known.lock().is_none() {
                let known = Box::pin(self.look_up(caller, &seen)).await?;
                *self.known.lock() = Some(known);
            }
            match sighting.source {
                Source::Answer | Source::HeldTask { .. } => self.save(caller, &seen).await,
                Source::Notification => Box::pin(self.record_notified(caller, &seen)).await?,
                Source::HeldToClient => {}
            }
        }
        for Rename { id, name } in self.known.lock().iter().flat_map(Known::renames) {
            sighting.frames.iter_mut().for_each(|frame| frame.rename_context(&id, &name));
        }
        Ok(())
    }
}

impl Recorder {
    pub fn new(ledger: Arc<Ledger>, metrics: Arc<AgentMetrics>, known: Option<Known>) -> Arc<Self> {
        Arc::new(Self { ledger, metrics, known: Mutex::new(known) })
    }

    async fn look_up(&self, caller: &Digest, seen: &Seen<'_>) -> Result<Known, StoreError> {
        let task = self.ledger.recorded(caller, seen.task.map_or("", |task| task)).await?;
        let mut known =
            Known { session: task.as_ref().and_then(|task| task.session.clone()), task, ..Known::default() };
        if let Some(id) = seen.context.filter(|_| known.task.as_ref().is_none_or(|task| task.context.is_none())) {
            let claim = self.ledger.claims.standing(caller, Namespace::Context, id).await?.own;
            known.renamed = claim.and_then(|claim| claim.name).map(|name| Rename { id: detach(id), name });
        }
        Ok(known)
    }

    /// A notification can come before the send's reply, and the client may act on the id in it. But it does not say
    /// which replica sent it and may be late, so it only makes a record where there is none.
    async fn record_notified(&self, caller: &Digest, seen: &Seen<'_>) -> Result<(), StoreError> {
        let name = match &*self.known.lock() {
            Some(known) if known.task.is_none() => seen.context.and_then(|context| known.name_of(context)),
            _ => return Ok(()),
        };
        let Some(task) = seen.task else { return Ok(()) };
        self.ledger.record_if_unclaimed(caller, task, seen.context, name).await
    }

    /// A result that the agent has produced is delivered even if it cannot be recorded yet.
    async fn save(&self, caller: &Digest, seen: &Seen<'_>) {
        let mut news = self.known.lock().as_mut().map(|known| self.news(caller, known, seen)).unwrap_or_default();
        if news.task.is_none() && news.other.is_empty() {
            return;
        }
        let Err(cause) = news.write(&self.ledger, caller).await else { return };
        tracing::warn!(event = "task_not_recorded", agent = %self.metrics.agent, cause = %Error::from(cause));
        // By the time that this is written, a later record may have been.
        news.task.iter_mut().for_each(|(_, before)| *before = Before::Recorded(None));
        let unwritten = (news, self.ledger.clone(), *caller);
        tokio::spawn(retry(PATIENCE, unwritten, |(news, ledger, caller)| Box::pin(news.write(ledger, caller))));
    }

    fn news(&self, caller: &Digest, known: &mut Known, seen: &Seen) -> News {
        let now = now();
        if let Some(made) = seen.context
            && let Some(name) = known.unmade_name.take().filter(|name| name != made)
        {
            known.renamed = Some(Rename { id: detach(made), name });
        }
        // The agent was never sent the client's name. Were that recorded as the caller's, it would be sent next time.
        let renamed = known.renames().find(|rename| Some(&rename.name) == seen.context);
        let seen = Seen { context: renamed.as_ref().map(|rename| &rename.id).or(seen.context), ..*seen };

        let mut news = News::default();
        if let Some(record) = self.next_task_record(known, &seen, now) {
            let old = known.task.replace(record.clone()).filter(|old| old.id == record.id);
            let before = if known.is_new_task && old.is_none() { Before::New } else { Before::Recorded(old) };
            news.task = Some((record, before));
            news.other.extend(known.caller.as_ref().and_then(|caller| self.ledger.name_row(caller, now)));
        }
        if let Some(context) = self.next_context(known, &seen, now) {
            self.ledger.claims.add_rows(caller, &context, &mut news.other);
            known.context = Some(context);
        }
        news
    }

    /// The context, if its claim has to be written.
    fn next_context(
        &self,
        known: &Known,
        &Seen { task, context, status, replica }: &Seen,
        now: i64,
    ) -> Option<Context> {
        let id = context?;
        // A task's own record already says where it is. Its context's is read, and so rewritten, only by a send.
        if known.context.is_none() && !known.is_new_turn {
            return None;
        }
        let old = known.context.as_ref().filter(|old| old.id == *id).map(|old| &old.claim);
        let waiting = match status {
            Some(status) if status.state.is_interrupted() => task.map(detach),
            _ => old.and_then(|old| old.waiting.clone()).filter(|waiting| status.is_none() || Some(waiting) != task),
        };
        let claim = Claim {
            replica: replica.or(old.and_then(|old| old.replica)),
            is_placed: true,
            session: known.session.clone(),
            waiting,
            name: known.name_of(id).or_else(|| old?.name.clone()),
            made: None,
            written: old.map_or(0, |old| old.written),
        };
        if old == Some(&claim) && !self.ledger.claims.retention.is_due(claim.written, now) {
            return None;
        }
        let shared = known.task.as_ref().and_then(|task| task.context.clone()).filter(|own| own == id);
        Some(Context { id: shared.unwrap_or_else(|| detach(id)), claim: Claim { written: now, ..claim } })
    }

    /// The task's record, if it has to be written.
    fn next_task_record(&self, known: &Known, seen: &Seen, now: i64) -> Option<TaskRecord> {
        let &Seen { task, context, status, replica } = seen;
        let task = task?;
        let old = known.task.as_ref().filter(|old| old.id == *task);
        let old_state = old.map_or(State::Unknown, |old| old.state);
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
        let context = old.and_then(|old| old.context.clone()).or_else(|| context.map(detach));
        Some(TaskRecord {
            id: old.map_or_else(|| detach(task), |old| old.id.clone()),
            context_name: context.as_ref().and_then(|context| known.name_of(context)),
            context,
            replica: replica.or(old.and_then(|old| old.replica)),
            session: known.session.clone(),
            state,
            updated: status.and_then(Status::time).map_or(unstated, jiff::Timestamp::as_microsecond),
            since: old.map_or(now, |old| old.since),
            written: now,
            is_forgotten: false,
        })
    }
}

impl News {
    async fn write(&self, ledger: &Ledger, caller: &Digest) -> Result<(), StoreError> {
        match &self.task {
            Some((record, before)) => ledger.record(caller, record, before.clone(), self.other.clone()).await,
            None => ledger.store.write(self.other.clone()).await,
        }
    }
}

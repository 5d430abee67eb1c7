//! Drives one turn of a held task: each update is folded, stored, observed and then published, until it settles.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::{sync::mpsc, time::timeout};

use super::{
    Held, Update, Updates,
    batches::Chain,
    running::{Published, RunningTurn},
    stored::{POLL_GAP, StoredTask},
    writer::Writer,
};
use crate::{
    agent::{Batch, Call, Frame, Source},
    net::Charge,
    protocol::{
        Error, Reason, fold,
        json::Json,
        model::{Event, State, Status, StatusUpdate},
    },
    store::{Change, Lease, StoreError, now, retry},
};

/// Replaced statuses and artifacts stay in the store, so its batches may be this many times the task's own limit.
const STORED_FACTOR: usize = 16;
/// When a task settles it is in memory as itself, as its snapshot, and as the store's copy of that.
const COPIES: usize = 3;
/// For how long a settled task is tried again while the store is down.
const PATIENCE: Duration = Duration::from_mins(10);
/// How long subscribers at other gateways have to read a finished turn's batches. Later they get the task whole.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
/// Batches that take less than this are left to expire.
const FEW_BYTES: usize = 4096;

/// The client whose message began the turn, if it speaks as the agent does. It is sent the agent's own frames in place
/// of the task's events. The turn waits for it to take them, so a slow one slows the agent and every subscriber.
pub(super) type PassthroughClient = mpsc::Sender<Result<Batch, Error>>;

enum Ending {
    Settled,
    /// The producer's updates ended before the task had settled: in good order, or else by breaking.
    Early {
        error: Error,
        is_broken: bool,
    },
    OverLimit(Error),
    Stopped,
    /// Another gateway has the task now.
    Lost,
}

pub(super) struct NewRun {
    pub held: Arc<Held>,
    /// Sent only to cancel the task. Until then it carries the task's id, the observers and the caller's slot.
    pub cancel: Call,
    pub running: Arc<RunningTurn>,
    pub lease: Lease,
    /// For a task that the store does not have yet: its lease's row, which is written with its own.
    pub first_term: Option<Change>,
    pub passthrough_client: Option<PassthroughClient>,
}

pub(super) struct Run {
    held: Arc<Held>,
    cancel: Call,
    stored_task: StoredTask,
    running: Arc<RunningTurn>,
    lease: Option<Arc<Lease>>,
    writer: Writer,
    chain: Chain,
    first_batch: u64,
    stored_bytes: usize,
    memory: Charge,
    passthrough_client: Option<PassthroughClient>,
}

/// A batch of events that has been folded into the task.
struct Folded {
    number: u64,
    has_new_state: bool,
}

impl Run {
    pub fn new(NewRun { held, cancel, running, lease, first_term, passthrough_client }: NewRun) -> Self {
        let stored_task = held.stored_task_of(&cancel);
        held.holder.enter(stored_task.key, running.clone());
        let stored_head = first_term.is_none().then(|| running.state.lock().head.clone());
        let first_batch = running.state.lock().next;
        Self {
            writer: Writer::new(stored_task.clone(), stored_head, first_term),
            memory: held.memory.open(),
            lease: Some(Arc::new(lease)),
            chain: Chain::default(),
            first_batch,
            stored_bytes: 0,
            held,
            cancel,
            stored_task,
            running,
            passthrough_client,
        }
    }

    pub async fn drive(mut self, mut updates: Updates) {
        let ending = match self.lease.clone() {
            Some(lease) => self.until_ending(&mut updates, lease).await,
            // The first update has settled the task.
            None => Ending::Settled,
        };
        match ending {
            Ending::Settled => self.read_rest(&mut updates).await,
            Ending::Lost => {}
            Ending::Stopped => self.end_with(Status::now(State::Canceled, None), None).await,
            // An agent may just close the stream of a task that it has been told to cancel.
            Ending::Early { .. } if timeout(POLL_GAP * 3, self.stop_requested()).await.is_ok() => {
                self.end_with(Status::now(State::Canceled, None), None).await;
            }
            Ending::Early { error, is_broken } => {
                self.end_with(Status::saying(State::Failed, &error.message), None).await;
                if let Some(client) = self.passthrough_client.take().filter(|_| is_broken) {
                    let _ = client.send(Err(error)).await;
                }
                self.cancel_work().await;
            }
            Ending::OverLimit(error) => {
                self.cancel_work().await;
                let metadata = timeout(self.held.producer.grace(), last_metadata(&mut updates)).await;
                self.end_with(Status::saying(State::Failed, &error.message), metadata.unwrap_or_default()).await;
                if let Some(client) = self.passthrough_client.take() {
                    let _ = client.send(Err(error)).await;
                }
            }
        }
        drop(updates);
        self.close().await;
    }

    /// Fails a turn that cannot be carried on.
    pub async fn abandon(&mut self, why: &str) {
        self.end_with(Status::saying(State::Failed, why), None).await;
        let producer = self.held.producer.clone();
        let call = self.cancel.clone();
        let notes = self.running.saved().notes;
        let cancel = async move { timeout(super::CANCEL_TIME, producer.cancel(&call, &notes, false)).await };
        self.held.holder.work.spawn(cancel);
        self.close().await;
    }

    async fn until_ending(&mut self, updates: &mut Updates, lease: Arc<Lease>) -> Ending {
        let limit = self.held.limits.task_time;
        let spent = Duration::from_micros((now() - self.running.state.lock().head.began).try_into().unwrap_or(0));
        let stop_requested = self.stop_requested();
        let grace = self.held.producer.grace();
        // Once the task has settled, the lease is given up and must not be renewed.
        let settled = self.running.settled.clone();
        tokio::select! {
            biased;
            ending = self.take_updates(updates) => ending,
            Some(()) = settled.run_until_cancelled(lease.keep()) => Ending::Lost,
            () = async { stop_requested.await; tokio::time::sleep(grace).await } => Ending::Stopped,
            () = tokio::time::sleep(limit.saturating_sub(spent)) => {
                let message = format!("The task ran past the limit of {}", humantime::format_duration(limit));
                Ending::OverLimit(Error::new(Reason::AgentTimeout, message))
            }
        }
    }

    /// Returns once a cancel has arrived, here or at another gateway.
    fn stop_requested(&self) -> impl Future<Output = ()> + use<> {
        let stored_task = self.stored_task.clone();
        let stop = self.running.stop.clone();
        let turn = self.running.state.lock().head.turn;
        async move {
            while stored_task.store.is_shared() && timeout(POLL_GAP * 2, stop.cancelled()).await.is_err() {
                if stored_task.is_asked_to_stop(turn).await {
                    stop.cancel();
                }
            }
            stop.cancelled().await;
        }
    }

    async fn take_updates(&mut self, updates: &mut Updates) -> Ending {
        let mut agents_error = None;
        while !self.running.settled.is_cancelled() {
            let size = self.running.state.lock().fold.size();
            let limit = self.held.limits.task_size;
            if size > limit || self.stored_bytes > limit.saturating_mul(STORED_FACTOR) {
                return Ending::OverLimit(fold::too_large(limit));
            }
            if let Err(overflow) = self.memory.resize(size * COPIES) {
                return Ending::OverLimit(overflow.into());
            }
            match updates.next().await {
                Some(Ok(update)) => {
                    agents_error = update.frames.iter().find_map(Frame::error).cloned().or(agents_error);
                    let originals = self.copy_for_passthrough(&update.frames);
                    self.commit(update, originals).await;
                }
                Some(Err(error)) => return Ending::Early { error, is_broken: true },
                None => {
                    return Ending::Early { error: agents_error.unwrap_or_else(Error::ended_early), is_broken: false };
                }
            }
            if self.writer.is_lost() {
                return Ending::Lost;
            }
        }
        Ending::Settled
    }

    fn copy_for_passthrough(&self, frames: &Batch) -> Option<Batch> {
        self.passthrough_client.as_ref().filter(|client| !client.is_closed()).map(|_| frames.clone())
    }

    /// Ends the task with a status of the gateway's own. A passthrough client is not sent it, as the agent did not say it.
    async fn end_with(&mut self, status: Status, metadata: Option<Json>) {
        if self.running.settled.is_cancelled() {
            return;
        }
        let ids = self.running.state.lock().fold.ids().clone();
        let frames = Frame::batch([Event::Status(StatusUpdate { ids, status, metadata, ..Default::default() })]);
        self.commit(Update { frames, notes: None }, None).await;
    }

    async fn cancel_work(&self) {
        self.running.stop.cancel();
        let notes = self.running.state.lock().notes.clone();
        let _ = timeout(Duration::from_secs(5), self.held.producer.cancel(&self.cancel, &notes, true)).await;
    }

    /// Reads on to the stream's end: a passthrough client gets every byte, and the connection can be used again.
    async fn read_rest(&mut self, updates: &mut Updates) {
        match self.passthrough_client.take() {
            Some(client) => {
                let rest = async {
                    while let Some(update) = updates.next().await
                        && client.send(update.map(|update| update.frames)).await.is_ok()
                    {}
                };
                tokio::select! { () = rest => {}, () = client.closed() => {} }
            }
            None => drop(timeout(Duration::from_millis(200), updates.count()).await),
        }
    }

    /// Folds an update in, stores it, shows it to the observers, and only then lets any client see it: subscribers get
    /// its events, and a passthrough client the `originals`.
    pub async fn commit(&mut self, Update { frames, notes }: Update, originals: Option<Batch>) {
        let mut events = Vec::with_capacity(frames.len());
        let mut comments = Batch::new();
        for frame in frames {
            if frame.is_comment() { comments.push(frame) } else { events.extend(frame.into_event()) }
        }
        let has_news = !events.is_empty() || notes.is_some();
        let folded = if has_news { Some(self.fold_and_store(&mut events, notes).await) } else { None };
        if self.writer.is_lost() {
            return;
        }
        let mut frames = Frame::batch(events);
        if let Some(Folded { has_new_state, .. }) = folded {
            let whole_task = || self.running.saved().task;
            let source = Source::HeldTask { in_new_state: has_new_state.then_some(&whole_task) };
            let replica = self.running.state.lock().head.replica;
            // The task goes on whatever an observer makes of it.
            let _ = self.cancel.observers.show(&mut frames, source, replica).await;
        }
        let is_settled = !self.running.state.lock().head.is_running();
        if is_settled && !self.writer.is_behind() {
            self.release().await;
        }
        frames.splice(..0, comments);
        if let Some(subscribers) = self.running.state.lock().published.as_ref()
            && (has_news || !frames.is_empty())
        {
            let _ =
                subscribers.send(Published { number: folded.map(|folded| folded.number), frames: Arc::new(frames) });
        }
        if is_settled {
            self.running.settled.cancel();
        }
        if let Some((client, originals)) = self.passthrough_client.as_ref().zip(originals) {
            let _ = client.send(Ok(originals)).await;
        }
    }

    /// Leaves in `events` those that were taken.
    async fn fold_and_store(&mut self, events: &mut Vec<Event>, notes: Option<Bytes>) -> Folded {
        let mut changes = Vec::new();
        let folded;
        let head = {
            let state = &mut *self.running.state.lock();
            let old_state = state.fold.status().state;
            // What comes after the event that passes the limit is not taken, so the task cannot complete past it.
            let limit = self.held.limits.task_size.max(state.fold.size());
            events.retain_mut(|event| {
                if state.fold.size() > limit {
                    return false;
                }
                // Whatever ids the producer gives later, the task keeps those that it is stored under.
                if let Some(ids) = event.task_ids_mut().filter(|_| state.fold.ids().task.is_some()) {
                    ids.clone_from(state.fold.ids());
                }
                state.fold.apply(event.clone());
                true
            });
            let is_last = state.fold.status().state.is_settled();
            folded = Folded { number: state.next, has_new_state: state.fold.status().state != old_state };
            changes.push(self.stored_task.batch(state.next, self.chain.pack(state.next, events), is_last));
            self.stored_bytes += changes[0].value.as_ref().map_or(0, Vec::len);
            state.next += 1;
            state.head.turn.take_if(|_| is_last);
            let has_notes = notes.map(|notes| state.notes = notes).is_some();
            if is_last || self.writer.needs_snapshot() {
                self.chain = Chain::default();
                changes.extend(self.stored_task.snapshot(&mut state.head, state.fold.task(), &state.notes, state.next));
            } else if has_notes {
                changes.push(self.stored_task.notes(&state.notes));
            }
            state.head.clone()
        };
        // The writer remembers a failure, and the next write makes up for it.
        let _ = self.writer.write(changes, head).await;
        folded
    }

    async fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release().await;
        }
        self.held.holder.leave(&self.stored_task.key, &self.running);
    }

    async fn write_whole(&mut self) -> Result<(), StoreError> {
        let (changes, head) = {
            let state = &mut *self.running.state.lock();
            let changes = self.stored_task.snapshot(&mut state.head, state.fold.task(), &state.notes, state.next);
            (changes, state.head.clone())
        };
        self.writer.write(changes, head).await
    }

    async fn close(&mut self) {
        self.running.state.lock().published = None;
        self.passthrough_client = None;
        if self.writer.is_behind() && !self.writer.is_lost() {
            retry(PATIENCE, &mut *self, |run| Box::pin(run.write_whole())).await;
        }
        self.release().await;
        self.running.settled.cancel();
        if self.stored_bytes > FEW_BYTES && !self.writer.is_behind() && !self.writer.is_lost() {
            tokio::spawn(self.remove_batches());
        }
    }

    /// The snapshot now has all that they say. They would expire by themselves, but only after a day or two.
    fn remove_batches(&self) -> impl Future<Output = ()> + use<> {
        let stored_task = self.stored_task.clone();
        let subscribers = self.running.subscribers.clone();
        let numbers = self.first_batch..self.running.state.lock().next;
        async move {
            tokio::time::sleep(CATCH_UP_TIME).await;
            subscribers.close();
            subscribers.wait().await;
            let _ = stored_task.remove_batches(numbers).await.inspect_err(StoreError::count);
        }
    }
}

/// What a stopped producer last says of its task.
async fn last_metadata(updates: &mut Updates) -> Option<Json> {
    while let Some(Ok(update)) = updates.next().await {
        for event in update.frames.into_iter().filter_map(Frame::into_event) {
            if let Event::Status(update) = event
                && update.status.state.is_settled()
            {
                return update.metadata;
            }
        }
    }
    None
}

//! One turn of a held task: each batch is folded, stored and then published, until the task settles.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::{sync::mpsc, time::timeout};

use super::{Held, holder::Live, journal::Journal, tail::POLL_GAP, writer::Writer};
use crate::{
    agent::{Batch, Call, Feed, Item},
    net::Charge,
    protocol::{
        Error, Reason, fold,
        json::Json,
        model::{Event, State, Status, StatusUpdate},
    },
    store::{Change, Lease, now},
};

/// Replaced statuses and artifacts stay in the journal, so it may be this many times the task's own limit.
const JOURNAL_FACTOR: usize = 16;
/// When a task settles it is in memory as itself, as its snapshot, and as the store's copy of that.
const COPIES: usize = 3;
/// For how long a settled task is tried again while the store is down.
const SAVE_RETRIES: u32 = 1200;
const SAVE_RETRY_GAP: Duration = Duration::from_millis(500);

/// Carries the agent's own bytes to a client that speaks as it does.
pub(super) type Relay = mpsc::Sender<Result<Batch, Error>>;

enum Ending {
    Settled,
    /// The engine's stream ended before the task had settled: in good order, or else by breaking.
    Early {
        error: Error,
        is_broken: bool,
    },
    OverLimit(Error),
    Stopped,
    /// Another gateway has the task now.
    Lost,
}

pub(super) struct Run {
    held: Arc<Held>,
    /// A cancel of this task. It also keeps the caller's in-flight slot.
    call: Call,
    journal: Journal,
    live: Arc<Live>,
    lease: Option<Arc<Lease>>,
    writer: Writer,
    journal_bytes: usize,
    memory: Charge,
    relay: Option<Relay>,
}

impl Run {
    pub fn new(
        held: Arc<Held>,
        call: Call,
        live: Arc<Live>,
        lease: Lease,
        first_term: Option<Change>,
        relay: Option<Relay>,
    ) -> Self {
        let (journal, memory) = (held.journal_of(&call), held.memory.open());
        held.holder.enter(journal.key, live.clone());
        let stored = first_term.is_none().then(|| live.state.lock().head.clone());
        let (writer, lease) = (Writer::new(journal.clone(), stored, first_term), Some(Arc::new(lease)));
        Self { held, call, journal, live, lease, writer, journal_bytes: 0, memory, relay }
    }

    pub async fn drive(mut self, mut feed: Feed) {
        let ending = match self.lease.clone() {
            Some(lease) => self.watch_over(&mut feed, lease).await,
            None => Ending::Settled,
        };
        match ending {
            Ending::Settled => self.relay_rest(&mut feed).await,
            Ending::Lost => {}
            Ending::Stopped => self.settle(Status::now(State::Canceled, None), None).await,
            // An agent may just close the stream of a task that it has been told to cancel.
            Ending::Early { .. } if timeout(POLL_GAP * 3, self.stop_requested()).await.is_ok() => {
                self.settle(Status::now(State::Canceled, None), None).await;
            }
            Ending::Early { error, is_broken } => {
                self.settle(Status::saying(State::Failed, &error.message), None).await;
                if let Some(relay) = self.relay.take().filter(|_| is_broken) {
                    let _ = relay.send(Err(error)).await;
                }
                self.cancel_work().await;
            }
            Ending::OverLimit(error) => {
                self.cancel_work().await;
                let metadata = timeout(self.held.engine.grace(), last_metadata(&mut feed)).await.unwrap_or_default();
                self.settle(Status::saying(State::Failed, &error.message), metadata).await;
                if let Some(relay) = self.relay.take() {
                    let _ = relay.send(Err(error)).await;
                }
            }
        }
        drop(feed);
        self.close().await;
    }

    /// Fails a turn that cannot be carried on.
    pub async fn abandon(&mut self, why: &str) {
        self.settle(Status::saying(State::Failed, why), None).await;
        let (engine, call, notes) = (self.held.engine.clone(), self.call.clone(), self.live.saved().notes);
        self.held
            .holder
            .work
            .spawn(async move { timeout(super::CANCEL_TIME, engine.cancel(&call, &notes, false)).await });
        self.close().await;
    }

    async fn watch_over(&mut self, feed: &mut Feed, lease: Arc<Lease>) -> Ending {
        let limit = self.held.limits.task_time;
        let spent = Duration::from_micros((now() - self.live.state.lock().head.began).try_into().unwrap_or(0));
        let (stop_requested, grace) = (self.stop_requested(), self.held.engine.grace());
        // Once the task has settled, the lease is given up and must not be renewed.
        let settled = self.live.settled.clone();
        tokio::select! {
            biased;
            ending = self.pump(feed) => ending,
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
        let (journal, stop, turn) = (self.journal.clone(), self.live.stop.clone(), self.live.state.lock().head.turn);
        let is_shared = self.held.holder.store.is_shared();
        async move {
            while is_shared && timeout(POLL_GAP * 2, stop.cancelled()).await.is_err() {
                if journal.is_asked_to_stop(turn).await {
                    stop.cancel();
                }
            }
            stop.cancelled().await;
        }
    }

    async fn pump(&mut self, feed: &mut Feed) -> Ending {
        let mut said = None;
        while !self.live.settled.is_cancelled() {
            let (size, limit) = (self.live.state.lock().fold.size(), self.held.limits.task_size);
            if size > limit || self.journal_bytes > limit.saturating_mul(JOURNAL_FACTOR) {
                return Ending::OverLimit(fold::too_large(limit));
            }
            if let Err(overflow) = self.memory.resize(size * COPIES) {
                return Ending::OverLimit(overflow.into());
            }

            match feed.next().await {
                Some(Ok(batch)) => {
                    said = batch
                        .iter()
                        .find_map(|item| if let Item::SeenError(error) = item { Some(error.clone()) } else { None })
                        .or(said);
                    self.commit(batch).await;
                }
                Some(Err(error)) => return Ending::Early { error, is_broken: true },
                None => return Ending::Early { error: said.unwrap_or_else(Error::ended_early), is_broken: false },
            }
            if self.writer.is_lost() {
                return Ending::Lost;
            }
        }
        Ending::Settled
    }

    async fn settle(&mut self, status: Status, metadata: Option<Json>) {
        if self.live.settled.is_cancelled() {
            return;
        }
        let ids = self.live.state.lock().fold.ids().clone();
        // Told as seen, so that it does not go to a client who is getting the agent's own bytes.
        self.commit(vec![Item::Seen(Event::Status(StatusUpdate { ids, status, metadata, ..Default::default() }))])
            .await;
    }

    async fn cancel_work(&self) {
        self.live.stop.cancel();
        let notes = self.live.state.lock().notes.clone();
        let _ = timeout(Duration::from_secs(5), self.held.engine.cancel(&self.call, &notes, true)).await;
    }

    /// Reads on to the stream's end: a direct client gets every byte, and the connection can be used again.
    async fn relay_rest(&mut self, feed: &mut Feed) {
        match self.relay.take() {
            Some(relay) => {
                let rest = async {
                    while let Some(batch) = feed.next().await
                        && relay.send(batch).await.is_ok()
                    {}
                };
                tokio::select! { () = rest => {}, () = relay.closed() => {} }
            }
            None => drop(timeout(Duration::from_millis(200), feed.count()).await),
        }
    }

    /// Folds a batch in, stores it, tells the witnesses and webhooks, and only then lets any client see it.
    pub async fn commit(&mut self, batch: Batch) {
        let (mut events, mut published, mut raw, mut notes) = (Vec::new(), Batch::new(), Batch::new(), None);
        for item in batch {
            match item {
                Item::Event(event) | Item::Seen(event) => events.push(event),
                Item::Comment(_) => published.push(item),
                Item::Raw(_) | Item::SeenError(_) => raw.push(item),
                Item::Notes(new) => notes = Some(new),
            }
        }
        let mut number = None;
        if !events.is_empty() || notes.is_some() {
            let (old_state, new) = self.fold_in(&mut events, notes, &mut number).await;
            let replica = self.live.state.lock().head.replica;
            let has_new_state = old_state != new.status.state;
            if has_new_state && !self.writer.is_lost() {
                self.call.tell_witnesses(&new.ids, &new.status, replica).await;
            }
            if !self.writer.is_lost() {
                let (held, live) = (&self.held, &self.live);
                held.holder
                    .notifier
                    .notify(&held.name, self.call.caller(), &events, &|| live.saved().task, has_new_state)
                    .await;
            }
        }
        if self.writer.is_lost() {
            return;
        }
        let is_settled = !self.live.state.lock().head.is_running();
        if is_settled && !self.writer.is_behind() {
            self.release().await;
        }
        published.extend(events.into_iter().map(Item::Event));
        if let Some(subscribers) =
            self.live.state.lock().published.as_ref().filter(|_| number.is_some() || !published.is_empty())
        {
            let _ = subscribers.send((number, Arc::new(published)));
        }
        if is_settled {
            self.live.settled.cancel();
        }
        if let Some(relay) = self.relay.as_ref().filter(|_| !raw.is_empty()) {
            let _ = relay.send(Ok(raw)).await;
        }
    }

    /// Applies and stores events. Gives the state before them, and the task's ids and status after them.
    async fn fold_in(
        &mut self,
        events: &mut Vec<Event>,
        notes: Option<bytes::Bytes>,
        number: &mut Option<u64>,
    ) -> (State, StatusUpdate) {
        let (old_state, new, changes, head) = {
            let state = &mut *self.live.state.lock();
            let old_state = state.fold.status().state;
            // What comes after the event that passes the limit is not taken, so the task cannot complete past it.
            let limit = self.held.limits.task_size.max(state.fold.size());
            events.retain_mut(|event| {
                if state.fold.size() > limit {
                    return false;
                }
                // Whatever ids the engine gives later, the task keeps those that it is stored under.
                if let Some(ids) = event.task_ids_mut().filter(|_| state.fold.ids().task.is_some()) {
                    ids.clone_from(state.fold.ids());
                }
                state.fold.apply(event.clone());
                true
            });
            let is_last = state.fold.status().state.is_settled();
            let mut changes = vec![self.journal.batch(*number.insert(state.next), events, is_last)];
            self.journal_bytes += changes[0].value.as_ref().map_or(0, Vec::len);
            state.next += 1;
            state.head.turn.take_if(|_| is_last);
            let has_notes = notes.map(|notes| state.notes = notes).is_some();
            if is_last || self.writer.needs_snapshot() {
                changes.extend(self.journal.snapshot(&mut state.head, state.fold.task(), &state.notes, state.next));
            } else if has_notes {
                changes.push(self.journal.notes(&state.notes));
            }
            let new = StatusUpdate {
                ids: state.fold.ids().clone(),
                status: state.fold.status().clone(),
                ..Default::default()
            };
            (old_state, new, changes, state.head.clone())
        };
        self.writer.write(changes, head).await;
        (old_state, new)
    }

    async fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release().await;
        }
        self.held.holder.leave(&self.journal.key, &self.live);
    }

    async fn close(&mut self) {
        self.live.state.lock().published = None;
        self.relay = None;
        for _ in 0..SAVE_RETRIES {
            if !self.writer.is_behind() || self.writer.is_lost() {
                break;
            }
            tokio::time::sleep(SAVE_RETRY_GAP).await;
            let (changes, head) = {
                let state = &mut *self.live.state.lock();
                (
                    self.journal.snapshot(&mut state.head, state.fold.task(), &state.notes, state.next),
                    state.head.clone(),
                )
            };
            self.writer.write(changes, head).await;
        }
        self.release().await;
        self.live.settled.cancel();
    }
}

/// What a stopped engine last says of its task.
async fn last_metadata(feed: &mut Feed) -> Option<Json> {
    while let Some(Ok(batch)) = feed.next().await {
        for event in batch.into_iter().filter_map(Item::into_event) {
            if let Event::Status(update) = event
                && update.status.state.is_settled()
            {
                return update.metadata;
            }
        }
    }
    None
}

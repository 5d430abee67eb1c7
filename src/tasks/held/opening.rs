//! How a turn begins, with a message from a client.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Held, Turn,
    holder::{Live, Whereabouts},
    journal::{Head, Saved},
    run::{Relay, Run},
};
use crate::{
    agent::{Answer, Batch, Call, Feed, Item, Payload, Placement, ReplicaId},
    protocol::{
        Error, Operation, Reason,
        fold::{self, Fold},
        model::{Event, Id, Message, State, Status, StatusUpdate, Task, detach},
    },
    store::{Lease, encode, now},
};

pub(super) struct Opened {
    pub answer: Answer,
    /// `None` where the client gets the agent's own bytes, which may start before the task does.
    pub live: Option<Arc<Live>>,
}

pub(super) fn busy() -> Error {
    Error::new(Reason::Unsupported, "The task is still working on an earlier message")
}

/// A settled task that has been marked as running again, before its engine is called.
struct Reopened {
    before: Saved,
    now: Saved,
    lease: Lease,
}

impl Held {
    /// Runs in a task of its own: once the agent is called, the turn goes on whether or not the client stays.
    pub(super) async fn begin(self: Arc<Self>, call: Call, earlier: Option<Saved>) -> Result<Opened, Error> {
        let (sender, opened) = oneshot::channel();
        self.holder.work.spawn(self.clone().open_and_run(call, earlier, sender));
        opened.await.map_err(|_| Error::new(Reason::ShuttingDown, "The gateway is shutting down"))?
    }

    async fn open_and_run(
        self: Arc<Self>,
        call: Call,
        earlier: Option<Saved>,
        opened: oneshot::Sender<Result<Opened, Error>>,
    ) {
        let mut client = FirstClient { opened: Some(opened), relay: None };
        let mut reopened = None;
        let opening = Box::pin(self.open(call.clone(), earlier, &mut reopened, &mut client)).await;
        if let Some(unused) = reopened {
            let (journal, head) = (self.journal_of(&call), unused.before.head.clone());
            let _ = journal.rewrite(Saved { head: unused.now.head, ..unused.before }, head).await;
            unused.lease.release().await;
        }
        drop(call);
        match opening {
            Ok((run, feed)) => run.drive(feed).await,
            Err(error) => client.fail(error).await,
        }
    }

    async fn open(
        self: &Arc<Self>,
        call: Call,
        earlier: Option<Saved>,
        reopened: &mut Option<Reopened>,
        client: &mut FirstClient,
    ) -> Result<(Run, Feed), Error> {
        let mut references = Vec::new();
        for task in call.request().message.iter().flat_map(|message| &message.reference_task_ids) {
            references.extend(self.journal(call.caller(), task).load().await?.map(|saved| saved.notes));
        }
        if let Some(earlier) = earlier {
            *reopened = Some(self.reopen(&call, earlier).await?);
        }
        let (stop, notes) =
            (CancellationToken::new(), reopened.as_ref().map(|task| task.now.notes.clone()).unwrap_or_default());
        // Nothing may keep running for a turn that never gets as far as having a task.
        let stop_on_failure = stop.clone().drop_guard();
        let first_message = reopened.as_ref().and_then(|task| task.now.task.first_message());
        let turn = Turn { call: call.clone(), notes, first_message, references, stop: stop.clone() };
        let Answer { payload, replica, mut headers } = self.engine.start(turn).await?;
        if let Payload::Stream { verbatim: true, .. } = payload {
            client.start_relay(std::mem::take(&mut headers), replica);
        }
        headers.remove(http::header::CONTENT_TYPE);
        let mut feed = payload.into_feed();
        let first = self.first_events(&mut feed, client);
        let mut first = tokio::time::timeout(self.limits.task_time, first)
            .await
            .map_err(|_| Error::timed_out(self.limits.task_time))??;

        let id = normalise(&mut first, &call, reopened.as_ref().map(|task| &task.now.task))?;
        let continued = reopened.take_if(|task| task.now.task.ids.task.as_ref() == Some(&id));
        let mut about = call.related(Operation::Cancel, Some(id.clone()));
        (about.placement, about.witnesses) = (Placement::on(replica), call.witnesses.clone());
        let journal = self.journal_of(&about);
        let (saved, lease, unwritten) = match continued {
            Some(Reopened { now, lease, .. }) => (now, lease, None),
            None => {
                let (lease, term) = self.holder.leases.first(journal.key.digest, self.whereabouts(&about));
                // Numbered from the clock, so that a reused id cannot meet the batches of the task that had it.
                let head = Head { replica, session: call.session.clone(), ..running_head(&Head::default()) };
                (Saved { next: head.began as u64, head, ..Saved::default() }, lease, Some(term))
            }
        };
        let (next, live) = (saved.next, Live::new(saved, stop));
        let published = live.join().1;
        let mut run = Run::new(self.clone(), about.clone(), live.clone(), lease, unwritten, client.relay.take());
        run.commit(first).await;
        stop_on_failure.disarm();
        if let Some(opened) = client.opened.take() {
            let answer = Answer { replica, headers, ..Answer::of_feed(self.clone().tail(about, next, published)) };
            let _ = opened.send(Ok(Opened { answer, live: Some(live) }));
        }
        Ok((run, feed))
    }

    /// The first batch that has an event in it.
    async fn first_events(&self, feed: &mut Feed, client: &mut FirstClient) -> Result<Batch, Error> {
        loop {
            let Some(batch) = feed.next().await.transpose()? else {
                // The agent's stream ended in good order, so a client who has its bytes has all of it.
                client.relay = None;
                return Err(Error::ended_early());
            };
            if batch.iter().any(|item| item.event().is_some()) {
                return Ok(batch);
            }
            if let Some(relay) = &client.relay {
                let _ = relay.send(Ok(batch)).await;
            }
        }
    }

    async fn reopen(&self, call: &Call, before: Saved) -> Result<Reopened, Error> {
        let journal = self.journal_of(call);
        if before.head.is_running() {
            return Err(busy());
        }
        let acquire = || self.holder.leases.acquire(journal.key.digest, self.whereabouts(call));
        let lease = match acquire().await? {
            Some(lease) => lease,
            None => {
                // Another gateway stores the question a moment before it lets go of the task.
                tokio::time::sleep(super::tail::POLL_GAP * 3).await;
                acquire().await?.ok_or_else(busy)?
            }
        };
        let mut fold = Fold::new(before.task.clone());
        fold.apply(Event::status(Default::default(), Status::now(State::Working, None)));
        fold.remember(sent_message(call, call.ids().task.as_ref()));
        let working = Saved { task: fold.into_task(), ..before.clone() };
        match journal.rewrite(working, running_head(&before.head)).await {
            Ok(Some(now)) => Ok(Reopened { before, now, lease }),
            failed => {
                lease.release().await;
                Err(failed.err().map_or_else(busy, Error::from))
            }
        }
    }

    pub(super) fn whereabouts(&self, call: &Call) -> Vec<u8> {
        let task = call.ids().task.clone().unwrap_or_default();
        encode(&Whereabouts { agent: self.name.clone(), caller: call.origin.caller.name.clone(), task })
    }
}

fn running_head(before: &Head) -> Head {
    Head { turn: Some(fastrand::u64(..)), began: now(), ..before.clone() }
}

fn sent_message(call: &Call, task: Option<&Id>) -> Message {
    let message = call.request().message.as_deref().cloned().unwrap_or_default();
    Message { task_id: task.cloned(), context_id: call.ids().context.clone(), ..message }
}

/// Makes a turn's first event a task with the client's message in it, or an update if the task is not new.
/// Gives the task's id.
fn normalise(first: &mut Batch, call: &Call, earlier: Option<&Task>) -> Result<Id, Error> {
    let place = first.iter().position(|item| item.event().is_some()).unwrap_or_default();
    let is_seen = matches!(first[place], Item::Seen(_));
    let event = match first.remove(place).into_event() {
        Some(Event::Message(message)) => Event::Task(fold::task_of(message)),
        event => event.ok_or_else(Error::ended_early)?,
    };
    let id = event.ids().0.map(detach).ok_or_else(|| Error::invalid_reply("its task has no id"))?;
    let mut events = match (event, earlier.is_some_and(|earlier| earlier.ids.task.as_ref() == Some(&id))) {
        (Event::Task(task), true) => fold::unfold(task),
        (update, true) => vec![update],
        (Event::Task(task), false) => vec![Event::Task(task)],
        (update, false) => {
            vec![Event::Task(Task { status: Status::now(State::Submitted, None), ..Task::default() }), update]
        }
    };
    match &mut events[0] {
        Event::Task(task) => {
            task.ids.task = Some(id.clone());
            task.ids.fill_from(call.ids());
            task.history.insert(0, sent_message(call, Some(&id)));
        }
        Event::Status(StatusUpdate { status, .. }) if status.state == State::Submitted => status.state = State::Working,
        _ => {}
    }
    first.splice(place..place, events.into_iter().map(if is_seen { Item::Seen } else { Item::Event }));
    Ok(id)
}

/// The client whose message began the turn.
struct FirstClient {
    opened: Option<oneshot::Sender<Result<Opened, Error>>>,
    relay: Option<Relay>,
}

impl FirstClient {
    /// Answers at once with a stream that the agent's own bytes will be put into, at the client's pace.
    fn start_relay(&mut self, headers: http::HeaderMap, replica: Option<ReplicaId>) {
        let (relay, mut batches) = mpsc::channel(1);
        let payload =
            Payload::Stream { feed: stream::poll_fn(move |cx| batches.poll_recv(cx)).boxed(), verbatim: true };
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(Ok(Opened { answer: Answer { payload, replica, headers }, live: None }));
        }
        self.relay = Some(relay);
    }

    async fn fail(self, error: Error) {
        match (self.opened, self.relay) {
            (Some(opened), _) => drop(opened.send(Err(error))),

            (_, Some(relay)) => drop(relay.send(Err(error)).await),
            _ => {}
        }
    }
}

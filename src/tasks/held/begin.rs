//! How a turn begins, with a message from a client.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Held, Started, Turn, Update, Updates,
    holder::Whereabouts,
    run::{NewRun, PassthroughClient, Run},
    running::RunningTurn,
    stored::{Head, POLL_GAP, Saved},
};
use crate::{
    agent::{Answer, Batch, Call, Frame, Payload, Placement, ReplicaId},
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
    pub running: Option<Arc<RunningTurn>>,
}

pub(super) fn busy() -> Error {
    Error::new(Reason::Unsupported, "The task is still working on an earlier message").unsent()
}

/// A settled task that has been marked as running again, before its producer is called.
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
        let mut client =
            FirstClient { opened: Some(opened), passthrough: None, replica: None, headers: HeaderMap::new() };
        let mut reopened = None;
        let opening = Box::pin(self.open(call.clone(), earlier, &mut reopened, &mut client)).await;
        if let Some(unused) = reopened {
            let stored_task = self.stored_task_of(&call);
            let head = unused.before.head.clone();
            let _ = stored_task.rewrite(Saved { head: unused.now.head, ..unused.before }, head).await;
            unused.lease.release().await;
        }
        drop(call);
        match opening {
            Ok((run, updates)) => run.drive(updates).await,
            Err(error) => client.fail(error).await,
        }
    }

    async fn open(
        self: &Arc<Self>,
        call: Call,
        earlier: Option<Saved>,
        reopened: &mut Option<Reopened>,
        client: &mut FirstClient,
    ) -> Result<(Run, Updates), Error> {
        let mut references = Vec::new();
        for task in call.request().message.iter().flat_map(|message| &message.reference_task_ids) {
            references.extend(self.stored_task(call.caller(), task).load().await?.map(|saved| saved.notes));
        }
        if let Some(earlier) = earlier {
            *reopened = Some(self.reopen(&call, earlier).await?);
        }
        let stop = CancellationToken::new();
        let notes = reopened.as_ref().map(|task| task.now.notes.clone()).unwrap_or_default();
        // Nothing may keep running for a turn that never gets as far as having a task.
        let stop_on_failure = stop.clone().drop_guard();
        let first_message = reopened.as_ref().and_then(|task| task.now.task.first_message());
        let turn = Turn { call: call.clone(), notes, first_message, references, stop: stop.clone() };
        let Started { mut updates, replica, headers } = self.producer.start(turn).await?;
        client.replica = replica;
        client.headers = headers;
        let first = first_events(&mut updates, client);
        let mut first = tokio::time::timeout(self.limits.task_time, first)
            .await
            .map_err(|_| Error::timed_out(self.limits.task_time))??;

        let originals = client.passthrough.is_some().then(|| first.frames.clone());
        let id = normalise(&mut first.frames, &call, reopened.as_ref().map(|task| &task.now.task))?;
        let continued = reopened.take_if(|task| task.now.task.ids.task.as_ref() == Some(&id));
        let mut cancel = call.related(Operation::Cancel, Some(id.clone()));
        cancel.placement = Placement::on(replica);
        let stored_task = self.stored_task_of(&cancel);
        let (saved, lease, first_term) = match continued {
            Some(Reopened { now, lease, .. }) => (now, lease, None),
            None => {
                let (lease, term) = self.holder.leases.first(stored_task.key.digest, self.whereabouts(&cancel));
                // Numbered from the clock, so that a reused id cannot meet the batches of the task that had it.
                let head = Head { replica, session: call.session.clone(), ..running_head(&Head::default()) };
                (Saved { next: head.began as u64, head, ..Saved::default() }, lease, Some(term))
            }
        };
        let next = saved.next;
        let running = RunningTurn::new(saved, stop);
        let subscription = running.join().1;
        let mut run = Run::new(NewRun {
            held: self.clone(),
            cancel: cancel.clone(),
            running: running.clone(),
            lease,
            first_term,
            passthrough_client: client.passthrough.take(),
        });
        run.commit(first, originals).await;
        stop_on_failure.disarm();
        client.answer(Payload::Stream(self.clone().tail(cancel, next, subscription).boxed()), Some(running));
        Ok((run, updates))
    }

    async fn reopen(&self, call: &Call, before: Saved) -> Result<Reopened, Error> {
        let stored_task = self.stored_task_of(call);
        if before.head.is_running() {
            return Err(busy());
        }
        let acquire = || self.holder.leases.acquire(stored_task.key.digest, self.whereabouts(call));
        let lease = match acquire().await? {
            Some(lease) => lease,
            None => {
                // Another gateway stores the question a moment before it lets go of the task.
                tokio::time::sleep(POLL_GAP * 3).await;
                acquire().await?.ok_or_else(busy)?
            }
        };
        let mut fold = Fold::new(before.task.clone());
        fold.apply(Event::status(Default::default(), Status::now(State::Working, None)));
        fold.remember(sent_message(call, call.ids().task.as_ref()));
        let working = Saved { task: fold.into_task(), ..before.clone() };
        match stored_task.rewrite(working, running_head(&before.head)).await {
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

/// The first update that has an event in it.
async fn first_events(updates: &mut Updates, client: &mut FirstClient) -> Result<Update, Error> {
    loop {
        let Some(update) = updates.next().await.transpose()? else {
            // The agent's stream ended in good order, so a client who has its bytes has all of it.
            client.passthrough = None;
            return Err(Error::ended_early());
        };
        if update.frames.iter().any(Frame::is_passthrough) {
            client.pass_through();
        }
        if update.frames.iter().any(|frame| frame.event().is_some()) {
            return Ok(update);
        }
        if let Some(passthrough) = &client.passthrough {
            let _ = passthrough.send(Ok(update.frames)).await;
        }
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
    let place = first.iter().position(|frame| frame.event().is_some()).unwrap_or_default();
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
    first.splice(place..place, Frame::batch(events));
    Ok(id)
}

/// The client whose message began the turn.
struct FirstClient {
    opened: Option<oneshot::Sender<Result<Opened, Error>>>,
    passthrough: Option<PassthroughClient>,
    replica: Option<ReplicaId>,
    headers: HeaderMap,
}

impl FirstClient {
    /// Does nothing if it has been answered.
    fn answer(&mut self, payload: Payload, running: Option<Arc<RunningTurn>>) {
        if let Some(opened) = self.opened.take() {
            let answer = Answer { payload, replica: self.replica, headers: std::mem::take(&mut self.headers) };
            let _ = opened.send(Ok(Opened { answer, running }));
        }
    }

    /// Answers at once, with a stream that the agent's own frames will be put into.
    fn pass_through(&mut self) {
        if self.opened.is_some() {
            let (passthrough, mut batches) = mpsc::channel(1);
            self.answer(Payload::Stream(stream::poll_fn(move |cx| batches.poll_recv(cx)).boxed()), None);
            self.passthrough = Some(passthrough);
        }
    }

    async fn fail(self, error: Error) {
        if let Some(opened) = self.opened {
            let _ = opened.send(Err(error));
        } else if let Some(passthrough) = self.passthrough {
            let _ = passthrough.send(Err(error)).await;
        }
    }
}

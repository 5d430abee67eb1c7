//! Tasks that the gateway holds: it keeps the events of whatever makes them, and so has every operation.
//!
//! Each turn of a task is a [`run`] of its own, which outlives its client. The maker is an [`Engine`]: an
//! agent that can only stream, or a group.

mod holder;
mod journal;
mod opening;
mod run;
mod stream_only;
mod tail;
mod takeover;
mod writer;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

pub use holder::{Holder, Notifier};
pub use stream_only::StreamOnly;

use super::supplied::{finished, no_extended_card};
use crate::{
    agent::{Agent, Answer, Call, Feed, Item, Pending},
    config::Limits,
    net::Budget,
    protocol::{
        Dialect, Error, Operation, Reason,
        json::Json,
        model::{Event, Ids, Message, State, Status, StatusUpdate, Task},
    },
    store::{Digest, Key, Table},
};
use journal::{Journal, Saved};

/// How long a cancel waits for the task's holder, which may be another gateway.
const CANCEL_TIME: Duration = Duration::from_secs(15);

/// A group's members have as long as a blocking call has, and the group needs a moment more to say what they did.
const VERDICT_TIME: Duration = Duration::from_millis(500);

/// What an engine is given for one turn.
pub struct Turn {
    pub call: Call,
    /// What it last noted of this task. Empty for a new one.
    pub notes: Bytes,
    /// The message that began the task, where this turn did not.
    pub first_message: Option<Message>,
    /// What it noted of each task that the message refers to.
    pub references: Vec<Bytes>,
    /// Cancelled when the work must stop. If the feed is only dropped, another gateway is carrying on.
    pub stop: CancellationToken,
}

#[async_trait]
pub trait Engine: Send + Sync {
    /// Answers with a stream that ends when the task settles.
    async fn start(&self, turn: Turn) -> Result<Answer, Error>;

    /// Carries on with a turn whose gateway is gone, if that can be done.
    fn resume(&self, turn: Turn, task: &Task) -> Option<Feed>;

    /// Stops the work, so far as the turn's own `stop` does not, and gives the metadata that says so.
    async fn cancel(&self, call: &Call, notes: &Bytes, is_running: bool) -> Result<Option<Json>, Error>;

    /// How long a stopped turn may take to settle by itself.
    fn grace(&self) -> Duration;

    /// Whether it can do nothing without the caller's own token.
    fn needs_token(&self) -> bool;
}

pub struct Held {
    pub name: Arc<str>,
    pub engine: Arc<dyn Engine>,
    pub holder: Arc<Holder>,
    pub limits: Limits,
    pub memory: Arc<Budget>,
}

impl Agent for Held {
    fn perform(self: Arc<Self>, call: Call) -> Pending {
        Box::pin(async move {
            match call.operation() {
                Operation::Send | Operation::Stream => self.send(call).await,
                Operation::Get => {
                    let mut task = self.current(&call).await?.ok_or_else(Error::task_not_found)?.task;
                    task.trim_history(call.request().history_length);
                    Ok(Answer::of_task(task))
                }
                Operation::Subscribe => self.subscribe(call).await,
                Operation::Cancel => self.cancel(call).await.map(Answer::of_task),
                Operation::ExtendedCard => Err(no_extended_card(&call)),
                _ => Err(Error::new(Reason::Unsupported, "The agent does not have this operation")),
            }
        })
    }
}

impl Held {
    /// The caller is part of the key, so a held task is private even where the agent reuses its id.
    fn journal(&self, caller: &Digest, task: &str) -> Journal {
        let key = Key::new(Table::Held, &[self.name.as_bytes(), caller, task.as_bytes()]);
        Journal::new(self.holder.store.clone(), key, self.holder.retention, self.limits.task_time)
    }

    fn journal_of(&self, call: &Call) -> Journal {
        self.journal(call.caller(), call.ids().task.as_deref().unwrap_or_default())
    }

    /// The call's task as it is now. One whose gateway is gone is taken over first.
    async fn current(self: &Arc<Self>, call: &Call) -> Result<Option<Saved>, Error> {
        let journal = self.journal_of(call);
        if let Some(live) = self.holder.live(&journal.key) {
            return Ok(Some(live.saved()));
        }
        match journal.load().await? {
            Some(saved) if saved.head.is_running() && !self.holder.leases.is_held(&journal.key.digest).await? => {
                Box::pin(self.take_over(call.related(Operation::Subscribe, call.ids().task.clone()))).await?;
                Ok(journal.load().await?)
            }
            Some(saved) => Ok(Some(journal.keep(saved).await)),
            None => Ok(None),
        }
    }

    async fn send(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        let request = call.request();
        let (streams, history_length) = (request.operation.streams(), request.history_length);
        let waits = request.return_immediately != Some(true);
        if !streams {
            call.origin.presence.pulse.start();
        }
        let earlier = match call.ids().task {
            Some(_) => self.current(&call).await?,
            None => None,
        };
        if earlier.as_ref().is_some_and(|earlier| earlier.task.status.state.is_terminal()) && !self.is_agents_own(&call)
        {
            return Err(finished());
        }
        let opening = self.clone().begin(call, earlier);
        if streams {
            return opening.await.map(|opened| opened.answer);
        }
        let settled = async {
            let opened = opening.await?;
            let live = opened.live.ok_or_else(|| Error::invalid_reply("it has no task"))?;
            drop(opened.answer.payload);
            if waits {
                live.settled.cancelled().await;
            }
            let mut task = live.saved().task;
            if waits && !task.status.state.is_settled() {
                return Err(Error::broke_off("another gateway has taken the task over"));
            }
            task.trim_history(history_length);
            Ok(Answer { headers: opened.answer.headers, ..Answer::of_task(task) })
        };
        tokio::time::timeout(self.limits.timeout + VERDICT_TIME, settled)
            .await
            .map_err(|_| Error::timed_out(self.limits.timeout))?
    }

    /// Whether client and agent talk past the gateway, so that it is the agent's to refuse a message.
    fn is_agents_own(&self, call: &Call) -> bool {
        call.is_direct() && call.profile.wire.dialect == Dialect::Intugle
    }

    async fn subscribe(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        call.origin.presence.pulse.start();
        let journal = self.journal_of(&call);
        let (saved, published) = match self.holder.live(&journal.key) {
            Some(live) => live.join(),
            None => (self.current(&call).await?.ok_or_else(Error::task_not_found)?, None),
        };
        let state = saved.task.status.state;
        if state.is_terminal() {
            return Err(finished());
        }
        let opening = stream::iter([Ok(vec![Item::Event(Event::Task(saved.task))])]);
        Ok(if state.is_interrupted() {
            Answer::of_feed(opening.chain(self.next_turn(call, saved.head.began, saved.next)))
        } else {
            Answer::of_feed(opening.chain(self.tail(call, saved.next, published)))
        })
    }

    async fn cancel(self: Arc<Self>, call: Call) -> Result<Task, Error> {
        let Some(mut saved) = self.current(&call).await? else {
            // Only an agent that checks ownership itself gets here, with a task from before the gateway.
            self.engine.cancel(&call, &Bytes::new(), false).await?;
            let ids = Ids { task: call.ids().task.clone(), context: None };
            return Ok(Task { ids, status: Status::now(State::Canceled, None), ..Task::default() });
        };
        let not_cancelable = || Error::new(Reason::TaskNotCancelable, "The task has already finished");
        if saved.task.status.state.is_terminal() {
            return Err(not_cancelable());
        }
        let journal = self.journal_of(&call);
        let cancel = async {
            if saved.head.is_running() {
                self.engine.cancel(&call, &saved.notes, true).await?;
                saved = self.stop(&call, &journal, &saved).await?;
            }
            if saved.task.status.state.is_interrupted() {
                let metadata = self.engine.cancel(&call, &saved.notes, false).await?;
                let (ids, status) = (saved.task.ids.clone(), Status::now(State::Canceled, None));
                let update = StatusUpdate { ids, status, metadata, ..StatusUpdate::default() };
                saved = self.conclude(&call, &journal, saved, update).await?;
            }
            if saved.task.status.state == State::Canceled { Ok(saved.task) } else { Err(not_cancelable()) }
        };
        tokio::time::timeout(CANCEL_TIME, cancel).await.map_err(|_| Error::timed_out(CANCEL_TIME))?
    }

    /// Tells the running turn's holder to stop, and waits until it has.
    async fn stop(self: &Arc<Self>, call: &Call, journal: &Journal, running: &Saved) -> Result<Saved, Error> {
        loop {
            match self.holder.live(&journal.key) {
                Some(live) => {
                    live.stop.cancel();
                    live.settled.cancelled().await;
                    return Ok(live.saved());
                }
                None => journal.ask_to_stop(&running.head).await?,
            }
            match self.current(call).await?.ok_or_else(Error::task_not_found)? {
                saved if !saved.head.is_running() => return Ok(saved),
                _ => tokio::time::sleep(tail::POLL_GAP).await,
            }
        }
    }

    /// Gives a task that no turn is running its last status.
    async fn conclude(
        &self,
        call: &Call,
        journal: &Journal,
        saved: Saved,
        update: StatusUpdate,
    ) -> Result<Saved, Error> {
        let events = [Event::Status(update)];
        let concluded = journal.conclude(saved, &events).await?.ok_or_else(opening::busy)?;
        self.holder.notifier.notify(&self.name, call.caller(), &events, &|| concluded.task.clone(), true).await;
        Ok(concluded)
    }
}

//! Tasks that the gateway holds: it stores their events, and so can offer every operation on them.
//!
//! The events come from a [`Producer`]: an agent that can only stream, or a group. A *turn* lasts from a client's
//! message until the task settles, and goes on if that client leaves. A batch of its events travels like this:
//!
//! ```text
//! producer
//!   v
//! run: fold into the task, store, show the turn's observers (`Source::HeldTask`)
//!   v
//! tail, for each subscriber; or a channel, for a first client who gets the agent's bytes
//!   v
//! that client's own observers (`Source::HeldToClient`)
//! ```

mod batches;
mod begin;
mod holder;
mod producer;
mod run;
mod running;
mod stored;
mod stream_only;
mod tail;
mod takeover;
mod writer;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};

pub use holder::Holder;
pub use producer::{Producer, Started, Turn, Update, Updates};
pub use stream_only::StreamOnly;

use crate::{
    agent::{Agent, Answer, Call, Frame, Pending, Source},
    config::Limits,
    net::Budget,
    protocol::{
        Error, Operation, Reason,
        model::{Event, Ids, Outcome, State, Status, StatusUpdate, Task, mint_id},
    },
    store::{Digest, Key, Table},
};
use stored::{POLL_GAP, Saved, StoredTask};

/// How long a cancel waits for the task's holder, which may be another gateway.
const CANCEL_TIME: Duration = Duration::from_secs(15);

/// A group's members have as long as a blocking call has, and the group needs a moment more to say what they did.
const VERDICT_TIME: Duration = Duration::from_millis(500);

pub struct Held {
    pub name: Arc<str>,
    pub producer: Arc<dyn Producer>,
    pub holder: Arc<Holder>,
    pub limits: Limits,
    pub memory: Arc<Budget>,
}

impl Agent for Held {
    fn perform(self: Arc<Self>, call: Call) -> Pending {
        Box::pin(async move {
            let observers = call.observers.clone();
            // A get counts as a use of the task, which keeps its owner's record from expiring.
            let source = if call.operation() == Operation::Get { Source::Answer } else { Source::HeldToClient };
            observers.show_answer(self.answer(call).await?, source).await
        })
    }
}

impl Held {
    async fn answer(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        match call.operation() {
            Operation::Send | Operation::Stream => self.send(call).await,
            Operation::Get => {
                let mut task = self.current(&call).await?.ok_or_else(Error::task_not_found)?.task;
                task.trim_history(call.request().history_length);
                Ok(Answer::of_task(task))
            }
            Operation::Subscribe => self.subscribe(call).await,
            Operation::Cancel => self.cancel(call).await.map(Answer::of_task),
            // The webhook layer observes each turn, so there is nothing to register here.
            Operation::CreatePush | Operation::DeletePush => Ok(Answer::of(Outcome::Empty)),
            Operation::ExtendedCard => Err(Error::no_extended_card(call.client_dialect())),
            _ => Err(Error::new(Reason::Unsupported, "The agent does not have this operation")),
        }
    }

    /// The caller is part of the key, so a held task is private even where the agent reuses its id.
    fn stored_task(&self, caller: &Digest, task: &str) -> StoredTask {
        let key = Key::new(Table::Held, &[self.name.as_bytes(), caller, task.as_bytes()]);
        StoredTask::new(self.holder.store.clone(), key, self.holder.retention, self.limits.task_time)
    }

    fn stored_task_of(&self, call: &Call) -> StoredTask {
        self.stored_task(call.caller(), call.ids().task.as_deref().unwrap_or_default())
    }

    /// The call's task as it is now. One whose gateway is gone is taken over first.
    async fn current(self: &Arc<Self>, call: &Call) -> Result<Option<Saved>, Error> {
        let stored_task = self.stored_task_of(call);
        if let Some(running) = self.holder.running_turn(&stored_task.key) {
            return Ok(Some(running.saved()));
        }
        match stored_task.load().await? {
            Some(saved) if saved.head.is_running() && !self.holder.leases.is_held(&stored_task.key.digest).await? => {
                Box::pin(self.take_over(call.related(Operation::Subscribe, call.ids().task.clone()))).await?;
                Ok(stored_task.load().await?)
            }
            Some(saved) => Ok(Some(stored_task.keep(saved).await)),
            None => Ok(None),
        }
    }

    async fn send(self: Arc<Self>, mut call: Call) -> Result<Answer, Error> {
        let request = call.request();
        let streams = request.operation.streams();
        let history_length = request.history_length;
        let waits = request.return_immediately != Some(true);
        if !streams {
            call.origin.guard.keep_alive.start();
        }
        let earlier = match call.ids().task {
            Some(_) => self.current(&call).await?,
            None => None,
        };
        prepare(&mut call, earlier.as_ref().map(|earlier| &earlier.task)).map_err(Error::unsent)?;
        let opening = self.clone().begin(call, earlier);
        if streams {
            return opening.await.map(|opened| opened.answer);
        }
        let settled = async {
            let opened = opening.await?;
            let running = opened.running.ok_or_else(|| Error::invalid_reply("it has no task"))?;
            drop(opened.answer.payload);
            if waits {
                running.settled.cancelled().await;
            }
            let mut task = running.saved().task;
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

    async fn subscribe(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        call.origin.guard.keep_alive.start();
        let stored_task = self.stored_task_of(&call);
        let (saved, subscription) = match self.holder.running_turn(&stored_task.key) {
            Some(running) => running.join(),
            None => (self.current(&call).await?.ok_or_else(Error::task_not_found)?, None),
        };
        let state = saved.task.status.state;
        if state.is_terminal() {
            return Err(Error::task_finished());
        }
        let opening = stream::iter([Ok(Frame::batch([Event::Task(saved.task)]))]);
        Ok(if state.is_interrupted() {
            Answer::of_feed(opening.chain(self.next_turn(call, saved.head.began, saved.next)))
        } else {
            Answer::of_feed(opening.chain(self.tail(call, saved.next, subscription)))
        })
    }

    async fn cancel(self: Arc<Self>, call: Call) -> Result<Task, Error> {
        let Some(mut saved) = self.current(&call).await? else {
            // Only an agent that checks ownership itself gets here, with a task from before the gateway.
            self.producer.cancel(&call, &Bytes::new(), false).await?;
            let ids = Ids { task: call.ids().task.clone(), context: None };
            return Ok(Task { ids, status: Status::now(State::Canceled, None), ..Task::default() });
        };
        let not_cancelable = || Error::new(Reason::TaskNotCancelable, "The task has already finished");
        if saved.task.status.state.is_terminal() {
            return Err(not_cancelable());
        }
        let stored_task = self.stored_task_of(&call);
        let cancel = async {
            if saved.head.is_running() {
                self.producer.cancel(&call, &saved.notes, true).await?;
                saved = self.stop(&call, &stored_task, &saved).await?;
            }
            if saved.task.status.state.is_interrupted() {
                let metadata = self.producer.cancel(&call, &saved.notes, false).await?;
                let ids = saved.task.ids.clone();
                let status = Status::now(State::Canceled, None);
                let update = StatusUpdate { ids, status, metadata, ..StatusUpdate::default() };
                saved = self.conclude(&call, &stored_task, saved, update).await?;
            }
            if saved.task.status.state == State::Canceled { Ok(saved.task) } else { Err(not_cancelable()) }
        };
        tokio::time::timeout(CANCEL_TIME, cancel).await.map_err(|_| Error::timed_out(CANCEL_TIME))?
    }

    /// Tells the running turn's holder to stop, and waits until it has.
    async fn stop(self: &Arc<Self>, call: &Call, stored_task: &StoredTask, saved: &Saved) -> Result<Saved, Error> {
        loop {
            match self.holder.running_turn(&stored_task.key) {
                Some(running) => {
                    running.stop.cancel();
                    running.settled.cancelled().await;
                    return Ok(running.saved());
                }
                None => stored_task.ask_to_stop(&saved.head).await?,
            }
            match self.current(call).await?.ok_or_else(Error::task_not_found)? {
                saved if !saved.head.is_running() => return Ok(saved),
                _ => tokio::time::sleep(POLL_GAP).await,
            }
        }
    }

    /// Gives a task that no turn is running its last status.
    async fn conclude(
        &self,
        call: &Call,
        stored_task: &StoredTask,
        saved: Saved,
        update: StatusUpdate,
    ) -> Result<Saved, Error> {
        let events = [Event::Status(update)];
        let concluded = stored_task.conclude(saved, &events).await?.ok_or_else(begin::busy)?;
        let source = Source::HeldTask { in_new_state: Some(&|| concluded.task.clone()) };
        let _ = call.observers.show(&mut Frame::batch(events), source, None).await;
        Ok(concluded)
    }
}

/// Checks a message against the task that it continues, if any, and makes it ready for the producer.
fn prepare(call: &mut Call, earlier: Option<&Task>) -> Result<(), Error> {
    let own_context = earlier.and_then(|task| task.ids.context.as_ref());
    if call.ids().context.as_ref().zip(own_context).is_some_and(|(named, own)| named != own) {
        return Err(Error::new(Reason::InvalidParams, "Invalid params: contextId is not the task's own"));
    }
    let may_reopen = call.is_same_wire() && call.profile.description.agents.may_reopen_tasks;
    if earlier.is_some_and(|task| task.status.state.is_terminal()) && !may_reopen {
        return Err(Error::task_finished());
    }
    if call.ids().context.is_none() {
        call.edit().ids.context = Some(own_context.cloned().unwrap_or_else(mint_id));
    }
    if call.request().push.is_some() {
        call.edit().push = None;
    }
    Ok(())
}

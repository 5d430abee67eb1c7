//! The innermost layer of a remote agent. It emulates what the agent lacks: waiting for a task and streaming it, by
//! polling, or everything but a stream, by holding the task. It shows each answer to the call's observers, which
//! `Remote` does not.

mod poll;
mod subscribe;

use std::sync::Arc;

use async_stream::try_stream;
use tokio::time::{Instant, timeout, timeout_at};

use super::held::Held;
use crate::{
    agent::{Agent, Answer, Call, Frame, Pending, Placement, Source},
    protocol::{Error, Operation, fold, model::Event},
    upstream::Remote,
};
use poll::{Pollers, Until};

pub struct Emulation {
    remote: Arc<Remote>,
    /// Takes over where the agent turns out to be one whose tasks the gateway holds.
    held: Arc<Held>,
    pollers: Arc<Pollers>,
}

impl Agent for Emulation {
    fn perform(self: Arc<Self>, call: Call) -> Pending {
        if call.profile.is_held && call.operation() != Operation::Extension {
            return self.held.clone().perform(call);
        }
        let observers = call.observers.clone();
        let answer = self.answer(call);
        Box::pin(async move { observers.show_answer(answer.await?, Source::Answer).await })
    }
}

impl Emulation {
    pub fn new(remote: Arc<Remote>, held: Arc<Held>) -> Arc<Self> {
        Arc::new(Self { remote, held, pollers: Arc::default() })
    }

    fn answer(self: Arc<Self>, call: Call) -> Pending {
        let profile = &call.profile;
        let is_same_wire = call.is_same_wire();
        match call.operation() {
            Operation::ExtendedCard if !profile.has_extended_card() => {
                Box::pin(std::future::ready(Err(Error::no_extended_card(call.client_dialect()))))
            }
            Operation::Stream | Operation::Subscribe if !profile.card.streaming => {
                Box::pin(self.stream_by_polling(call))
            }
            Operation::Send | Operation::Stream if !is_same_wire => Box::pin(self.send_until_settled(call)),
            Operation::Subscribe if !is_same_wire && !profile.description.agents.open_subscription_with_task => {
                Box::pin(self.subscribe(call))
            }
            _ => self.remote.clone().perform(call),
        }
    }

    /// Sends, and follows the task if the agent answers with it before it has settled.
    async fn send_until_settled(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        let request = call.request();
        let streams = request.operation.streams();
        let history_length = request.history_length;
        let waits = streams || request.return_immediately != Some(true);
        let get = call.related(Operation::Get, None);
        let answer = self.remote.clone().perform(call).await?;
        if !waits || !matches!(answer.event(), Some(Event::Task(task)) if !task.status.state.is_settled()) {
            return Ok(answer);
        }
        if streams { self.follow(get, answer, false) } else { Box::pin(self.wait(get, answer, history_length)).await }
    }

    async fn wait(&self, mut get: Call, answer: Answer, history_length: Option<u32>) -> Result<Answer, Error> {
        let replica = answer.replica;
        let headers = answer.headers.clone();
        let task = answer.into_task()?;
        // The client may leave before the task settles, and must still be its owner.
        get.observers.show(&mut [Event::Task(task.clone()).into()], Source::Answer, replica).await?;
        get.origin.guard.keep_alive.start();
        get.edit().ids = task.ids;
        get.placement = Placement::on(replica);
        let settled =
            self.pollers.watch(&self.remote, get, Until::Settled).first(|task| task.status.state.is_settled());
        let time = self.remote.settings.limits.timeout;
        let mut task = Arc::unwrap_or_clone(timeout(time, settled).await.map_err(|_| Error::timed_out(time))??);
        task.trim_history(history_length);
        Ok(Answer { replica, headers, ..Answer::of_task(task) })
    }

    async fn stream_by_polling(self: Arc<Self>, mut call: Call) -> Result<Answer, Error> {
        call.origin.guard.keep_alive.start();
        let get = call.related(Operation::Get, None);
        let is_subscription = call.operation() == Operation::Subscribe;
        call.client = None;
        let request = call.edit();
        request.operation = if is_subscription { Operation::Get } else { Operation::Send };
        // A follow-up waits: told not to, an agent may return the task as it was, which would pass for a new question.
        request.return_immediately = Some(request.ids.task.is_none());
        let answer = self.remote.clone().perform(call).await?;
        match answer.event() {
            Some(Event::Task(_)) => self.follow(get, answer, is_subscription),
            _ => Ok(answer),
        }
    }

    /// A stream of the task in `answer`, and then of what changes in it. A send ends with a task that waits for its
    /// client, but a subscription that opens on one stays for the turn that follows.
    fn follow(&self, mut get: Call, answer: Answer, is_subscription: bool) -> Result<Answer, Error> {
        let replica = answer.replica;
        let headers = answer.headers.clone();
        let mut known = Arc::new(answer.into_task()?);
        if is_subscription && known.status.state.is_terminal() {
            return Err(Error::task_finished());
        }
        get.edit().ids = known.ids.clone();
        get.placement = Placement::on(replica);
        let pollers = self.pollers.clone();
        let remote = self.remote.clone();
        let idle_time = remote.settings.limits.stream_idle;
        let feed = try_stream! {
            yield Frame::batch([Event::Task((*known).clone())]);
            if is_subscription && known.status.state.is_interrupted() {
                let readings = pollers.watch(&remote, get.clone(), Until::Resumed(known.status.clone()));
                let resumed = readings.first(|task| task.status != known.status);
                // It is the client that has not answered, so the stream ends without an error.
                let Ok(task) = timeout(idle_time, resumed).await else { return };
                let before = std::mem::replace(&mut known, task?);
                yield Frame::batch(fold::changes(&before, &known));
            }
            if known.status.state.is_settled() {
                return;
            }
            let mut readings = pollers.watch(&remote, get, Until::Settled);
            let mut deadline = Instant::now() + idle_time;
            while !known.status.state.is_settled() {
                let task = timeout_at(deadline, readings.next()).await.map_err(|_| Error::timed_out(idle_time))??;
                let changes = fold::changes(&known, &task);
                known = task;
                if !changes.is_empty() {
                    deadline = Instant::now() + idle_time;
                    yield Frame::batch(changes);
                }
            }
        };
        Ok(Answer { replica, headers, ..Answer::of_feed(feed) })
    }
}

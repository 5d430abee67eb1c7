//! The layer that supplies what a remote agent lacks: waiting, streaming, or everything but a stream.

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::{FutureExt, StreamExt, stream};

use super::{held::Held, poll::Pollers};
use crate::{
    agent::{Agent, Answer, Batch, Call, Item, Payload, Pending, Placement},
    protocol::{
        Dialect, Error, Operation, Reason, fold,
        model::{Event, Task},
    },
    upstream::{Remote, timed_out},
};

pub struct Supplied {
    remote: Arc<Remote>,
    /// Takes over where the agent turns out to be one whose tasks the gateway holds.
    held: Arc<Held>,
    pollers: Arc<Pollers>,
}

impl Agent for Supplied {
    fn perform(self: Arc<Self>, call: Call) -> Pending {
        let card = &call.profile.card;
        let is_direct = call.is_direct();
        match call.operation() {
            Operation::Extension => self.remote.clone().perform(call),
            _ if call.profile.is_held => self.held.clone().perform(call),
            Operation::ExtendedCard if !card.extended && !is_direct => {
                Box::pin(std::future::ready(Err(no_extended_card(&call))))
            }
            Operation::Stream | Operation::Subscribe if !card.streaming => Box::pin(self.stream_by_polling(call)),
            Operation::Send | Operation::Stream if !is_direct => Box::pin(self.see_through(call)),
            Operation::Subscribe if !is_direct && call.profile.wire.dialect == Dialect::V03 => {
                Box::pin(self.subscribe(call))
            }
            _ => self.remote.clone().perform(call),
        }
    }
}

pub(super) fn no_extended_card(call: &Call) -> Error {
    let reason = if call.client_dialect() == Some(Dialect::V03) { Reason::NoExtendedCard } else { Reason::Unsupported };
    Error::new(reason, "The agent has no extended card")
}

impl Supplied {
    pub fn new(remote: Arc<Remote>, held: Arc<Held>) -> Arc<Self> {
        Arc::new(Self { remote, held, pollers: Arc::default() })
    }

    /// Sends, and follows the task if the agent answers with it before it has settled.
    async fn see_through(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        let request = call.request();
        let (streams, history_length) = (request.operation.streams(), request.history_length);
        let waits = streams || request.return_immediately != Some(true);
        let mut get = call.related(Operation::Get, None);
        get.witnesses.clone_from(&call.witnesses);
        let answer = self.remote.clone().perform(call).await?;
        if !waits || !matches!(answer.event(), Some(Event::Task(task)) if !task.status.state.is_settled()) {
            return Ok(answer);
        }
        if streams { self.follow(get, answer) } else { Box::pin(self.wait(get, answer, history_length)).await }
    }

    async fn wait(&self, mut get: Call, answer: Answer, history_length: Option<u32>) -> Result<Answer, Error> {
        let (replica, headers) = (answer.replica, answer.headers.clone());
        let task = answer.into_task()?;
        get.tell_witnesses(&task.ids, &task.status, replica).await;
        get.origin.presence.pulse.start();
        (get.edit().ids, get.placement) = (task.ids, Placement::on(replica));
        let mut readings = self.pollers.watch(&self.remote, get);
        let settled = async {
            loop {
                let task = readings.next().await?;
                if task.status.state.is_settled() {
                    return Ok::<_, Error>(Arc::unwrap_or_clone(task));
                }
            }
        };
        let time = self.remote.settings.limits.timeout;
        let mut task = tokio::time::timeout(time, settled).await.map_err(|_| timed_out(time))??;
        task.trim_history(history_length);
        Ok(Answer { replica, headers, ..Answer::of_task(task) })
    }

    async fn stream_by_polling(self: Arc<Self>, mut call: Call) -> Result<Answer, Error> {
        call.origin.presence.pulse.start();
        let (get, is_subscription) = (call.related(Operation::Get, None), call.operation() == Operation::Subscribe);
        call.client = None;
        let request = call.edit();
        request.operation = if is_subscription { Operation::Get } else { Operation::Send };
        request.return_immediately = Some(true);
        let answer = self.remote.clone().perform(call).await?;
        match answer.event() {
            Some(Event::Task(task)) if is_subscription && task.status.state.is_terminal() => Err(finished()),
            Some(Event::Task(_)) => self.follow(get, answer),
            _ => Ok(answer),
        }
    }

    /// A stream of the task in `answer`, and then of what changes in it.
    fn follow(&self, mut get: Call, answer: Answer) -> Result<Answer, Error> {
        let (replica, headers) = (answer.replica, answer.headers.clone());
        let mut known = Arc::new(answer.into_task()?);
        (get.edit().ids, get.placement) = (known.ids.clone(), Placement::on(replica));
        let readings = (!known.status.state.is_settled()).then(|| self.pollers.watch(&self.remote, get));
        let idle_time = self.remote.settings.limits.stream_idle;
        let feed = try_stream! {
                   yield vec![Item::Event(Event::Task((*known).clone()))];
                   let Some(mut readings) = readings else { return };
                   let mut deadline = tokio::time::Instant::now() + idle_time;
                   while !known.status.state.is_settled() {
                       let task = tokio::time::timeout_at(deadline, readings.next()).await.map_err(|_| timed_out(idle_time))??;
                       let changes = fold::changes(&known, &task);
        known = task;
                       if !changes.is_empty() {
                           deadline = tokio::time::Instant::now() + idle_time;
                           yield Item::batch(changes);
                       }
                   }
               };
        Ok(Answer { replica, headers, ..Answer::of_feed(feed) })
    }

    /// A 0.3 subscription has no opening task, so the gateway gets one. It subscribes first, to miss nothing.
    async fn subscribe(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        let mut get = call.related(Operation::Get, call.ids().task.clone());
        let mut answer = self.remote.clone().perform(call).await?;
        let Payload::Stream { feed, verbatim: false } = &mut answer.payload else { return Ok(answer) };
        get.placement = Placement::on(answer.replica);
        let task = self.remote.clone().perform(get).await?.into_task()?;
        let (mut early, mut ending) = (Batch::new(), None);
        while ending.is_none()
            && early.len() < MAX_EARLY_ITEMS
            && let Some(next) = feed.next().now_or_never()
        {
            match next {
                Some(Ok(batch)) => early.extend(batch),
                ended => ending = Some(ended),
            }
        }
        let has_events = early.iter().any(|item| item.event().is_some());
        if task.status.state.is_terminal() && !has_events {
            return Err(finished());
        }
        let is_over = task.status.state.is_settled() && (task.status.state.is_terminal() || !has_events);
        let opening = open_with(task, early);
        let rest = ending.flatten().filter(|_| !is_over);
        Ok(answer.map_feed(|feed| {
            stream::iter([Ok(opening)]).chain(stream::iter(rest)).chain(feed.take(if is_over { 0 } else { usize::MAX }))
        }))
    }
}

const MAX_EARLY_ITEMS: usize = 10_000;

/// The task, and then the items that arrived while it was fetched, less the chunks that it already has.
fn open_with(task: Task, mut early: Batch) -> Batch {
    if task.status.state.is_terminal() {
        early.clear();
    }
    if early.iter().find_map(Item::event).is_some_and(|first| matches!(first, Event::Task(_))) {
        return early;
    }
    for artifact in &task.artifacts {
        let chunk_of = |item: &Item| match item {
            Item::Event(Event::Artifact(update)) if update.artifact.id == artifact.id => {
                Some((update.append, update.artifact.parts.clone()))
            }
            _ => None,
        };
        let (mut appended, mut repeated) = (Vec::new(), 0);
        for (count, (_, parts)) in early.iter().filter_map(chunk_of).take_while(|(append, _)| *append).enumerate() {
            appended.extend(parts);
            if artifact.parts.ends_with(&appended) {
                repeated = count + 1;
            }
        }
        early.retain(|item| {
            chunk_of(item).is_none() || repeated.checked_sub(1).inspect(|left| repeated = *left).is_none()
        });
    }
    early.insert(0, Item::Event(Event::Task(task)));
    early
}

pub(super) fn finished() -> Error {
    Error::new(Reason::TaskFinished, "The task is in a terminal state")
}

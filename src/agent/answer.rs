//! What comes back: one result, or a stream of events.

use futures_util::{Stream, StreamExt, stream::BoxStream};
use http::HeaderMap;

use super::{Batch, Frame, ReplicaId};
use crate::protocol::{
    Error, fold,
    model::{Event, Outcome, Task},
};

pub struct Answer {
    pub payload: Payload,
    pub replica: Option<ReplicaId>,
    /// Those of the agent's that may reach the client.
    pub headers: HeaderMap,
}

pub enum Payload {
    Reply(Box<Frame>),
    Stream(Feed),
}

/// A stream of frames. It ends after its first error.
pub type Feed = BoxStream<'static, Result<Batch, Error>>;

impl Answer {
    pub fn of(outcome: Outcome) -> Self {
        Self { payload: Payload::of(outcome), replica: None, headers: HeaderMap::new() }
    }

    pub fn of_task(task: Task) -> Self {
        Self::of(Outcome::Event(Event::Task(task)))
    }

    pub fn of_feed(feed: impl Stream<Item = Result<Batch, Error>> + Send + 'static) -> Self {
        Self { payload: Payload::Stream(feed.boxed()), replica: None, headers: HeaderMap::new() }
    }

    /// The task or message, where the answer is not a stream.
    pub fn event(&self) -> Option<&Event> {
        if let Payload::Reply(frame) = &self.payload { frame.event() } else { None }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Payload::Reply(frame) = &self.payload { frame.outcome() } else { None }
    }

    pub fn into_task(self) -> Result<Task, Error> {
        if let Payload::Reply(frame) = self.payload
            && let Some(Event::Task(task)) = frame.into_event()
        {
            return Ok(task);
        }
        Err(Error::invalid_reply("it is not a task"))
    }

    /// Puts the stream through `wrap`. A reply stays as it is.
    pub fn map_feed<S>(mut self, wrap: impl FnOnce(Feed) -> S) -> Self
    where
        S: Stream<Item = Result<Batch, Error>> + Send + 'static,
    {
        if let Payload::Stream(feed) = self.payload {
            self.payload = Payload::Stream(wrap(feed).boxed());
        }
        self
    }
}

impl Payload {
    /// A reply that is to be written for the client.
    pub fn of(outcome: Outcome) -> Self {
        Self::Reply(Box::new(outcome.into()))
    }

    /// Some agents answer a streaming call with one reply, which is then a stream of one event.
    pub fn into_feed(self) -> Feed {
        match self {
            Self::Stream(feed) => feed,
            Self::Reply(frame) => {
                let event =
                    frame.into_event().ok_or_else(|| Error::invalid_reply("it is neither a task nor a message"));
                futures_util::stream::iter([event.map(|event| Frame::batch([event]))]).boxed()
            }
        }
    }

    /// Some agents answer a blocking call with a stream, which is then the task that it adds up to.
    pub async fn into_event(self, max_size: usize) -> Result<Event, Error> {
        let mut feed = self.into_feed();
        let mut task = None::<fold::Fold>;
        while let Some(batch) = feed.next().await {
            for event in batch?.into_iter().filter_map(Frame::into_event) {
                match (&mut task, event) {
                    (None, message @ Event::Message(_)) => return Ok(message),
                    (task, event) => task.get_or_insert_default().apply(event),
                }
            }
            if task.as_ref().is_some_and(|task| task.size() > max_size) {
                return Err(fold::too_large(max_size));
            }
        }
        task.map(|task| Event::Task(task.into_task())).ok_or_else(|| Error::invalid_reply("its stream is empty"))
    }
}

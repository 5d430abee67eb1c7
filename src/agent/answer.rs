//! What comes back: one result, or a stream of events.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use http::HeaderMap;

use super::ReplicaId;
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
    Reply {
        outcome: Box<Outcome>,
        /// The agent's own bytes, which go to the client in place of `outcome`.
        verbatim: Option<Bytes>,
    },
    Stream {
        feed: Feed,
        /// The client gets the agent's own bytes.
        verbatim: bool,
    },
}

/// Whatever was ready at once. A layer's work and a write to the client are then done once for all of it.
pub type Batch = Vec<Item>;

/// Ends after its first error.
pub type Feed = BoxStream<'static, Result<Batch, Error>>;

#[derive(Clone)]
pub enum Item {
    /// To be written for the client.
    Event(Event),
    /// Whole comment lines.
    Comment(Bytes),
    /// The agent's own bytes.
    Raw(Bytes),
    /// What the `Raw` after it says. Unless the call reads every event, only some are told.
    Seen(Event),
    /// The `Raw` after it is an error.
    SeenError(Error),
    /// What the maker of a held task would need to pick it up again. Stored with it, and shown to nobody.
    Notes(Bytes),
}

impl Item {
    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::Event(event) | Self::Seen(event) => Some(event),
            _ => None,
        }
    }

    pub fn into_event(self) -> Option<Event> {
        match self {
            Self::Event(event) | Self::Seen(event) => Some(event),
            _ => None,
        }
    }

    pub fn batch(events: impl IntoIterator<Item = Event>) -> Batch {
        events.into_iter().map(Self::Event).collect()
    }
}

impl Answer {
    pub fn of(outcome: Outcome) -> Self {
        Self { payload: Payload::of(outcome), replica: None, headers: HeaderMap::new() }
    }

    pub fn of_task(task: Task) -> Self {
        Self::of(Outcome::Event(Event::Task(task)))
    }

    pub fn of_feed(feed: impl Stream<Item = Result<Batch, Error>> + Send + 'static) -> Self {
        let payload = Payload::Stream { feed: feed.boxed(), verbatim: false };
        Self { payload, replica: None, headers: HeaderMap::new() }
    }

    /// The task or message, where the answer is not a stream.
    pub fn event(&self) -> Option<&Event> {
        if let Some(Outcome::Event(event)) = self.outcome() { Some(event) } else { None }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Payload::Reply { outcome, .. } = &self.payload { Some(outcome) } else { None }
    }

    pub fn into_task(self) -> Result<Task, Error> {
        if let Payload::Reply { outcome, .. } = self.payload
            && let Outcome::Event(Event::Task(task)) = *outcome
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
        if let Payload::Stream { feed, verbatim } = self.payload {
            self.payload = Payload::Stream { feed: wrap(feed).boxed(), verbatim };
        }
        self
    }
}

impl Payload {
    /// A reply that is to be written for the client.
    pub fn of(outcome: Outcome) -> Self {
        Self::Reply { outcome: Box::new(outcome), verbatim: None }
    }

    /// Some agents answer a streaming call with one reply, which is then a stream of one event.
    pub fn into_feed(self) -> Feed {
        let only = match self {
            Self::Stream { feed, .. } => return feed,
            Self::Reply { outcome, .. } => match *outcome {
                Outcome::Event(event) => Ok(vec![Item::Event(event)]),
                _ => Err(Error::invalid_reply("it is neither a task nor a message")),
            },
        };
        futures_util::stream::iter([only]).boxed()
    }

    /// And some answer a blocking call with a stream, which is then the task that it adds up to.
    pub async fn into_event(self, max_size: usize) -> Result<Event, Error> {
        let (mut feed, mut task) = (self.into_feed(), None::<fold::Fold>);
        while let Some(batch) = feed.next().await {
            for event in batch?.into_iter().filter_map(Item::into_event) {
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

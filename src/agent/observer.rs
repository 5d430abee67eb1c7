//! How a layer sees what comes back.
//!
//! On a call's way in, each layer adds its [`Observer`] to the call. The frames that come back are shown to those
//! observers before any client or webhook gets them: the innermost layer's first, and the webhooks' last. That is done by
//! `tasks::Emulation` for a remote agent, `tasks::held` for a held task, and `push` for an agent's notification.

use std::sync::Arc;

use async_trait::async_trait;
use smallvec::SmallVec;

use super::{Answer, Frame, Payload, ReplicaId};
use crate::{
    protocol::{Error, model::Task},
    store::Digest,
};

#[async_trait]
pub trait Observer: Send + Sync {
    /// The frames wait until this returns. An error takes their place, unless they are a held task's, which goes on.
    async fn observe(&self, sighting: &mut Sighting<'_>) -> Result<(), Error>;
}

/// Some frames, as an observer is shown them.
pub struct Sighting<'a> {
    pub frames: &'a mut [Frame],
    pub source: Source<'a>,
    /// The replica that they came from, if that is known.
    pub replica: Option<ReplicaId>,
    /// All who are shown them.
    pub observers: &'a Observers,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The answer to the call: a reply, a part of a stream, or a poll.
    Answer,
    /// What a held task has just stored, whether or not a client is listening.
    HeldTask {
        /// Gives the whole task, if these frames changed its state.
        in_new_state: Option<&'a (dyn Fn() -> Task + Sync)>,
    },
    /// A held task's events or state on their way to one client. Each event was shown before as `HeldTask`, and may be
    /// out of date or edited by now. So observers edit these for the client, and record nothing.
    HeldToClient,
    /// What an agent posted to a webhook.
    Notification,
}

#[derive(Clone)]
pub struct Observers {
    /// Whose task the frames are about.
    pub caller: Digest,
    /// They are shown frames from the last to the first.
    list: SmallVec<[Arc<dyn Observer>; 2]>,
}

impl Observers {
    pub fn new(caller: Digest) -> Self {
        Self { caller, list: SmallVec::new() }
    }

    /// Adds one that is shown frames before those of the layers further out.
    pub fn add(&mut self, observer: Arc<dyn Observer>) {
        self.list.push(observer);
    }

    /// Adds one that is shown frames after all the others, and so as a client would get them.
    pub fn add_shown_last(&mut self, observer: Arc<dyn Observer>) {
        self.list.insert(0, observer);
    }

    pub async fn show(
        &self,
        frames: &mut [Frame],
        source: Source<'_>,
        replica: Option<ReplicaId>,
    ) -> Result<(), Error> {
        let mut sighting = Sighting { frames, source, replica, observers: self };
        for observer in self.list.iter().rev() {
            observer.observe(&mut sighting).await?;
        }
        Ok(())
    }

    /// Shows a reply now, or each batch of a stream as it is read.
    pub async fn show_answer(self, mut answer: Answer, source: Source<'static>) -> Result<Answer, Error> {
        let replica = answer.replica;
        if let Payload::Reply(frame) = &mut answer.payload {
            self.show(std::slice::from_mut(frame), source, replica).await?;
            return Ok(answer);
        }
        Ok(answer.map_feed(|feed| {
            async_stream::try_stream! {
                for await batch in feed {
                    let mut batch = batch?;
                    self.show(&mut batch, source, replica).await?;
                    yield batch;
                }
            }
        }))
    }
}

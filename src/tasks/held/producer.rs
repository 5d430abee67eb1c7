//! What makes a held task's events.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use tokio_util::sync::CancellationToken;

use crate::{
    agent::{Batch, Call, ReplicaId},
    protocol::{
        Error,
        json::Json,
        model::{Message, Task},
    },
};

/// What a producer is given for one turn.
pub struct Turn {
    pub call: Call,
    /// The notes in its last [`Update`] of this task. Empty for a new one.
    pub notes: Bytes,
    /// The message that began the task, where this turn did not.
    pub first_message: Option<Message>,
    /// Its notes on each task that the message refers to.
    pub references: Vec<Bytes>,
    /// Cancelled when the work must stop. If the updates are only dropped, another gateway is carrying on.
    pub stop: CancellationToken,
}

#[derive(Default)]
pub struct Update {
    pub frames: Batch,
    /// What the producer would need to pick the task up again. Stored with it, and shown to nobody.
    pub notes: Option<Bytes>,
}

/// They end when the task settles, or after an error.
pub type Updates = BoxStream<'static, Result<Update, Error>>;

pub struct Started {
    pub updates: Updates,
    pub replica: Option<ReplicaId>,
    /// For the client whose message began the turn.
    pub headers: HeaderMap,
}

#[async_trait]
pub trait Producer: Send + Sync {
    async fn start(&self, turn: Turn) -> Result<Started, Error>;

    /// Carries on with a turn whose gateway is gone, if that can be done.
    fn resume(&self, turn: Turn, task: &Task) -> Option<Updates>;

    /// Stops whatever work the turn's own `stop` does not. It may give metadata for the task's last status.
    async fn cancel(&self, call: &Call, notes: &Bytes, is_running: bool) -> Result<Option<Json>, Error>;

    /// How long a stopped turn may take to settle by itself.
    fn grace(&self) -> Duration;

    /// Whether it can do nothing without the caller's own token.
    fn needs_token(&self) -> bool;
}

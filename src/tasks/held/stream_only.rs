//! The producer for an agent that has only a streaming send and a cancel.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};

use super::{Producer, Started, Turn, Update, Updates};
use crate::{
    agent::{Agent, Answer, Call, Reading},
    protocol::{Error, Operation, json::Json, model::Task},
    upstream::Remote,
};

pub struct StreamOnly(pub Arc<Remote>);

#[async_trait]
impl Producer for StreamOnly {
    async fn start(&self, Turn { mut call, .. }: Turn) -> Result<Started, Error> {
        if call.operation() != Operation::Stream {
            call.client = None;
            call.edit().operation = Operation::Stream;
        }
        call.reading = Reading::Strict;
        let Answer { payload, replica, headers } = self.0.clone().perform(call).await?;
        let updates = payload.into_feed().map_ok(|frames| Update { frames, notes: None }).boxed();
        Ok(Started { updates, replica, headers })
    }

    fn resume(&self, _: Turn, _: &Task) -> Option<Updates> {
        None
    }

    async fn cancel(&self, call: &Call, _: &Bytes, _: bool) -> Result<Option<Json>, Error> {
        self.0.clone().perform(call.clone()).await.map(|_| None)
    }

    fn grace(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn needs_token(&self) -> bool {
        self.0.settings.agent.forwards_token()
    }
}

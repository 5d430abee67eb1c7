//! The engine for an agent that has only a streaming send and a cancel.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

use super::{Engine, Turn};
use crate::{
    agent::{Agent, Answer, Call, Feed},
    protocol::{Error, Operation, json::Json, model::Task},
    upstream::Remote,
};

pub struct StreamOnly(pub Arc<Remote>);

#[async_trait]
impl Engine for StreamOnly {
    async fn start(&self, Turn { mut call, .. }: Turn) -> Result<Answer, Error> {
        if call.operation() != Operation::Stream {
            call.client = None;
            call.edit().operation = Operation::Stream;
        }
        call.reads_every_event = true;
        self.0.clone().perform(call).await
    }

    fn resume(&self, _: Turn, _: &Task) -> Option<Feed> {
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

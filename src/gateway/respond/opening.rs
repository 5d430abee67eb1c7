//! Waits for an answer to begin, and says when the client must be kept alive meanwhile.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, Sleep};

use crate::{
    agent::{Answer, BEAT, Batch, Payload, Pending, Presence},
    protocol::{Error, binding::Envelope},
};

pub enum Step {
    /// A stream comes with its first batch.
    Ready(Result<(Answer, Option<Batch>), Error>),
    KeepAlive(Bytes),
}

pub struct Opening {
    pending: Pending,
    /// A stream that has yet to give its first batch.
    stream: Option<Box<Answer>>,
    presence: Arc<Presence>,
    keep_alive: Option<&'static [u8]>,
    began: Instant,
    beat: Option<Pin<Box<Sleep>>>,
}

impl Opening {
    pub fn new(pending: Pending, presence: Arc<Presence>, envelope: &Envelope, began: Instant) -> Self {
        Self { pending, stream: None, presence, keep_alive: super::keep_alive(envelope), began, beat: None }
    }

    pub fn step(&mut self) -> impl Future<Output = Step> {
        poll_fn(|cx| match self.poll_answer(cx) {
            Poll::Ready(ready) => Poll::Ready(Step::Ready(ready)),
            Poll::Pending => self.poll_keep_alive(cx).map(Step::KeepAlive),
        })
    }

    /// A reply behind whatever white space the agent sent just ahead of it.
    pub fn after_space(&self, body: Bytes) -> Bytes {
        match self.presence.pulse.take_relayed() {
            space if space.is_empty() || self.keep_alive.is_none() => body,
            space => [&space, &body[..]].concat().into(),
        }
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<(Answer, Option<Batch>), Error>> {
        let mut answer = match self.stream.take() {
            Some(answer) => answer,
            None => match ready!(self.pending.as_mut().poll(cx))? {
                stream @ Answer { payload: Payload::Stream { .. }, .. } => Box::new(stream),
                reply => return Poll::Ready(Ok((reply, None))),
            },
        };
        let Payload::Stream { feed, .. } = &mut answer.payload else { return Poll::Ready(Ok((*answer, None))) };
        match feed.poll_next_unpin(cx) {
            Poll::Ready(Some(first)) => Poll::Ready(Ok((*answer, Some(first?)))),
            Poll::Ready(None) => {
                *feed = futures_util::stream::empty().boxed();
                Poll::Ready(Ok((*answer, None)))
            }
            Poll::Pending => {
                self.stream = Some(answer);
                Poll::Pending
            }
        }
    }

    fn poll_keep_alive(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let Some(keep_alive) = self.keep_alive else { return Poll::Pending };
        let pulse = &self.presence.pulse;
        if let space @ [_, ..] = &pulse.take_relayed()[..] {
            return Poll::Ready(Bytes::copy_from_slice(space));
        }
        if !pulse.is_started(cx) {
            return Poll::Pending;
        }
        let beat = self.beat.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(self.began + BEAT)));
        ready!(beat.as_mut().poll(cx));
        beat.as_mut().reset(Instant::now() + BEAT);
        Poll::Ready(Bytes::from_static(keep_alive))
    }
}

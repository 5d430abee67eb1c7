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
    agent::{Answer, Batch, KEEP_ALIVE_GAP, Payload, Pending, RequestGuard},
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
    guard: Arc<RequestGuard>,
    keep_alive: Option<&'static [u8]>,
    began: Instant,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Opening {
    pub fn new(pending: Pending, guard: Arc<RequestGuard>, envelope: &Envelope, began: Instant) -> Self {
        Self { pending, stream: None, guard, keep_alive: super::keep_alive(envelope), began, timer: None }
    }

    pub fn step(&mut self) -> impl Future<Output = Step> {
        poll_fn(|cx| match self.poll_answer(cx) {
            Poll::Ready(ready) => Poll::Ready(Step::Ready(ready)),
            Poll::Pending => self.poll_keep_alive(cx).map(Step::KeepAlive),
        })
    }

    /// A reply behind whatever white space the agent sent just ahead of it.
    pub fn after_space(&self, body: Bytes) -> Bytes {
        match self.guard.keep_alive.take_space() {
            space if space.is_empty() || self.keep_alive.is_none() => body,
            space => [&space, &body[..]].concat().into(),
        }
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<(Answer, Option<Batch>), Error>> {
        let mut answer = match self.stream.take() {
            Some(answer) => answer,
            None => match ready!(self.pending.as_mut().poll(cx))? {
                stream @ Answer { payload: Payload::Stream(_), .. } => Box::new(stream),
                reply => return Poll::Ready(Ok((reply, None))),
            },
        };
        let Payload::Stream(feed) = &mut answer.payload else { return Poll::Ready(Ok((*answer, None))) };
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
        let Some(bytes) = self.keep_alive else { return Poll::Pending };
        let keep_alive = &self.guard.keep_alive;
        if let space @ [_, ..] = &keep_alive.take_space()[..] {
            return Poll::Ready(Bytes::copy_from_slice(space));
        }
        if !keep_alive.is_started(cx) {
            return Poll::Pending;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(self.began + KEEP_ALIVE_GAP)));
        ready!(timer.as_mut().poll(cx));
        timer.as_mut().reset(Instant::now() + KEEP_ALIVE_GAP);
        Poll::Ready(Bytes::from_static(bytes))
    }
}

//! A subscriber's view of a running turn: from memory while it keeps up, and otherwise from the store.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures_util::Stream;
use tokio::{sync::broadcast::error::RecvError, time::Instant};

use super::{
    Held,
    batches::BatchReader,
    running::{Published, Subscription},
    stored::POLL_GAP,
};
use crate::{
    agent::{Batch, Call, Frame},
    protocol::{Error, fold, progress::Progress},
};

/// A task may wait long for its client, so it is asked about ever less often.
const LONGEST_GAP: Duration = Duration::from_secs(2);

fn ends_turn(batch: &Batch) -> bool {
    let mut progress = Progress::in_task();
    batch.iter().filter_map(Frame::event).for_each(|event| progress.note(event));
    progress.may_end()
}

impl Held {
    /// For a task that waits for its client: the batches of the turn after the one that `began` then.
    pub(super) fn next_turn(
        self: Arc<Self>,
        call: Call,
        began: i64,
        next: u64,
    ) -> impl Stream<Item = Result<Batch, Error>> {
        try_stream! {
            let stored_task = self.stored_task_of(&call);
            let deadline = Instant::now() + self.limits.stream_idle;
            let mut gap = POLL_GAP;
            while stored_task.head().await?.is_some_and(|head| head.began == began && head.first <= next) {
                // It is the client that has not answered, so the stream ends without an error.
                if Instant::now() >= deadline {
                    return;
                }
                tokio::time::sleep(gap).await;
                gap = (gap * 5 / 4).min(LONGEST_GAP);
            }
            let subscription = self.holder.running_turn(&stored_task.key).map(|running| running.keep_batches());
            for await batch in self.tail(call, next, subscription) {
                yield batch?;
            }
        }
    }

    /// The batches of the call's task from number `next` on, until it settles.
    pub(super) fn tail(
        self: Arc<Self>,
        call: Call,
        mut next: u64,
        mut subscription: Option<Subscription>,
    ) -> impl Stream<Item = Result<Batch, Error>> {
        try_stream! {
            let stored_task = self.stored_task_of(&call);
            let mut published = subscription.as_mut().and_then(|subscription| subscription.published.take());
            let mut reader = BatchReader::new(stored_task.clone());
            loop {
                'in_order: loop {
                    let received = match &mut published {
                        Some(receiver) => match receiver.recv().await {
                            Ok(Published { number: None, frames: comments }) => {
                                yield Arc::unwrap_or_clone(comments);
                                continue;
                            }
                            Ok(Published { number: Some(number), .. }) if number < next => continue,
                            Ok(Published { number: Some(number), frames }) => Some((number, frames)),
                            Err(RecvError::Lagged(_)) => continue,
                            Err(RecvError::Closed) => {
                                published = None;
                                continue;
                            }
                        },
                        None => None,
                    };
                    // The store supplies those that were missed, or all if the turn does not run here.
                    let until = received.as_ref().map_or(u64::MAX, |(number, _)| *number);
                    while next < until {
                        let head = if received.is_some() { None } else { stored_task.head().await? };
                        let stored = reader.read(next..until).await?;
                        if stored.is_empty() {
                            if head.is_none_or(|head| !head.is_running() || head.first > next) {
                                break 'in_order;
                            }
                            if !self.holder.leases.is_held(&stored_task.key.digest).await? {
                                self.current(&call).await?;
                            }
                            tokio::time::sleep(POLL_GAP).await;
                        }
                        for events in stored {
                            let batch = Frame::batch(events);
                            let is_last = ends_turn(&batch);
                            next += 1;
                            yield batch;
                            if is_last {
                                return;
                            }
                        }
                    }
                    if let Some((_, batch)) = received {
                        let is_last = ends_turn(&batch);
                        next += 1;
                        yield Arc::unwrap_or_clone(batch);
                        if is_last {
                            return;
                        }
                    }
                }
                // Some batches are not to be had, so the client is brought up to date with each artifact whole.
                let saved = self.current(&call).await?.ok_or_else(Error::task_not_found)?;
                let is_settled = saved.task.status.state.is_settled();
                yield Frame::batch(fold::unfold(saved.task));
                if is_settled {
                    return;
                }
                next = saved.next;
                tokio::time::sleep(POLL_GAP).await;
            }
        }
    }
}

//! A subscriber's view of a running turn: from memory while it keeps up, and otherwise from the store.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures_util::Stream;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::Instant,
};

use super::{Held, holder::Published};
use crate::{
    agent::{Batch, Call, Item},
    protocol::{Error, fold, model::Event},
};

/// How often the store is asked about a task that another gateway holds.
pub(super) const POLL_GAP: Duration = Duration::from_millis(100);
/// A task may wait long for its client, so it is asked about ever less often.
const LONGEST_GAP: Duration = Duration::from_secs(2);

fn settles(batch: &Batch) -> bool {
    batch.iter().filter_map(Item::event).filter_map(Event::state).next_back().is_some_and(|state| state.is_settled())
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
            let (journal, deadline) = (self.journal_of(&call), Instant::now() + self.limits.stream_idle);
            let mut gap = POLL_GAP;
            while journal.head().await?.is_some_and(|head| head.began == began && head.first <= next) {
                // The silence is the client's own, so it is no error.
                if Instant::now() >= deadline {
                    return;
                }
                tokio::time::sleep(gap).await;
                gap = (gap * 5 / 4).min(LONGEST_GAP);
            }
            for await batch in self.tail(call, next, None) {
                yield batch?;
            }
        }
    }

    /// The batches of the call's task from number `next` on, until it settles.
    pub(super) fn tail(
        self: Arc<Self>,
        call: Call,
        mut next: u64,
        mut published: Option<Receiver<Published>>,
    ) -> impl Stream<Item = Result<Batch, Error>> {
        try_stream! {
            let journal = self.journal_of(&call);
            loop {
                'in_order: loop {
                    // What the store must supply: the batches up to one that has been received, or as many as it has.
                    let received = match &mut published {
                        Some(receiver) => match receiver.recv().await {
                            Ok((None, comments)) => {
                                yield Arc::unwrap_or_clone(comments);
                                continue;
                            }
                            Ok((Some(number), _)) if number < next => continue,
                            Ok((Some(number), batch)) => Some((number, batch)),
                            Err(RecvError::Lagged(_)) => continue,
                            Err(RecvError::Closed) => {
                                published = None;
                                continue;
                            }
                        },
                        None => None,
                    };
                    let until = received.as_ref().map_or(u64::MAX, |(number, _)| *number);
                    while next < until {
                        let head = if received.is_some() { None } else { journal.head().await? };
                        let stored = journal.batches(next).await?;
                        if stored.is_empty() {
                            if head.is_none_or(|head| !head.is_running() || head.first > next) {
                                break 'in_order;
                            }
                            if !self.holder.leases.is_held(&journal.key.digest).await? {
                                self.current(&call).await?;
                            }
                            tokio::time::sleep(POLL_GAP).await;
                        }
                        for events in stored.into_iter().take((until - next).try_into().unwrap_or(usize::MAX)) {
                            let batch = Item::batch(events);
                            let is_last = settles(&batch);
                            next += 1;
                            yield batch;
                            if is_last {
                                return;
                            }
                        }
                    }
                    if let Some((_, batch)) = received {
                        let is_last = settles(&batch);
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
                yield Item::batch(fold::unfold(saved.task));
                if is_settled {
                    return;
                }
                next = saved.next;
                tokio::time::sleep(POLL_GAP).await;
            }
        }
    }
}

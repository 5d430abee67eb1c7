//! Resets an HTTP/2 stream whose client has stopped reading, and leaves the connection's other streams alone.
//!
//! Its socket stays writable, and its body is no longer polled, so neither can tell. The stream's task can: it
//! went to sleep with the body's last answer being data rather than "not yet".

use std::{
    cell::Cell,
    future::{Future, poll_fn},
    pin::Pin,
    task::Poll,
};

use tokio::time::Sleep;

use super::watch::STALL_TIME;

thread_local! {
    /// Whether the body had data, if the task that is being polled has polled it.
    static BODY_WAS_READY: Cell<Option<bool>> = const { Cell::new(None) };
}

pub fn note_poll(was_ready: bool) {
    BODY_WAS_READY.set(Some(was_ready));
}

#[derive(Clone, Copy)]
pub struct StreamExecutor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (mut stream, mut deadline) = (Box::pin(stream), None::<Pin<Box<Sleep>>>);
        tokio::spawn(poll_fn(move |cx| {
            BODY_WAS_READY.set(None);
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            if let Some(waits_for_client) = BODY_WAS_READY.take() {
                deadline = waits_for_client.then(|| Box::pin(tokio::time::sleep(STALL_TIME)));
            }
            deadline.as_mut().map_or(Poll::Pending, |deadline| deadline.as_mut().poll(cx))
        }));
    }
}

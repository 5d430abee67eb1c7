//! Resets an HTTP/2 stream whose client has stopped reading, and leaves the connection's other streams alone.
//!
//! The socket cannot show this, since it stays writable for the other streams. Nor can a timer in the body, since
//! hyper stops polling a body that it has no window for. But the stream's task can: if it goes to sleep just after
//! the body gave it data, it is waiting for the client's window, and otherwise it is waiting for the body.

use std::{
    cell::Cell,
    future::{Future, poll_fn},
    pin::Pin,
    task::Poll,
    time::Duration,
};

use tokio::time::Sleep;

pub const STALL_TIME: Duration = Duration::from_secs(60);

thread_local! {
    /// Set by the body while its stream's task is polled: whether it had data. hyper leaves no other path between them.
    static BODY_WAS_READY: Cell<Option<bool>> = const { Cell::new(None) };
}

pub fn note_poll(was_ready: bool) {
    BODY_WAS_READY.set(Some(was_ready));
}

#[derive(Clone, Copy)]
pub struct StreamExecutor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let mut stream = Box::pin(stream);
        let mut deadline = None::<Pin<Box<Sleep>>>;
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

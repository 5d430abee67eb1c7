//! Spares a task the polls that it would bring on itself.
//!
//! Taking a frame from a hyper body wakes whoever feeds that body. Over HTTP/1.1 that is the same task, which would
//! be polled again, from the connection down to the call, with nothing to do.

use std::{
    cell::Cell,
    future::{Future, poll_fn},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

const POLLS_IN_A_ROW: usize = 32;

thread_local! {
    /// `Some` inside [`hushed`], with whether a wake has been held back.
    static WAS_WOKEN: Cell<Option<bool>> = const { Cell::new(None) };
    static POLLS_AGAIN: Cell<bool> = const { Cell::new(false) };
}

struct Hushable(Waker);

impl Wake for Hushable {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match WAS_WOKEN.get() {
            Some(_) => WAS_WOKEN.set(Some(true)),
            None => self.0.wake_by_ref(),
        }
    }
}

/// Runs a future whose wakes [`hushed`] can hold back. It must stay in the task that first polls it.
pub fn hushable<F: Future + Unpin>(mut future: F) -> impl Future<Output = F::Output> {
    let mut waker = None;
    poll_fn(move |cx| {
        let waker = waker.get_or_insert_with(|| Waker::from(Arc::new(Hushable(cx.waker().clone()))));
        for _ in 0..POLLS_IN_A_ROW {
            let polled = Pin::new(&mut future).poll(&mut Context::from_waker(waker));
            if !POLLS_AGAIN.take() || polled.is_ready() {
                return polled;
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    })
}

/// Polls a body, and says whether that would have woken this task.
#[inline]
pub fn hushed<T>(poll: impl FnOnce() -> Poll<T>) -> (Poll<T>, bool) {
    struct Unhush;
    impl Drop for Unhush {
        fn drop(&mut self) {
            WAS_WOKEN.set(None);
        }
    }
    WAS_WOKEN.set(Some(false));
    let _even_in_a_panic = Unhush;
    (poll(), WAS_WOKEN.get() == Some(true))
}

/// Makes up for a wake that was held back, before any other task runs. A large body is then read while its start is
/// still in the processor's cache.
pub fn poll_again() {
    POLLS_AGAIN.set(true);
}

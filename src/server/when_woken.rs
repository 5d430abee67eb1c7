//! A connection's task is woken several times for each call, mostly not for its socket or its timer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

/// Polls something that was pending again only once it has asked for that. It must stay in one task.
#[derive(Default)]
pub struct WhenWoken(Option<(Arc<Flag>, Waker)>);

struct Flag {
    is_due: AtomicBool,
    task: Waker,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_due.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

impl WhenWoken {
    #[inline]
    pub fn poll<T>(&mut self, cx: &Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        let (flag, waker) = self.0.get_or_insert_with(|| {
            let flag = Arc::new(Flag { is_due: true.into(), task: cx.waker().clone() });
            (flag.clone(), flag.into())
        });
        if !flag.is_due.swap(false, Ordering::Acquire) {
            return Poll::Pending;
        }
        let polled = poll(&mut Context::from_waker(waker));
        if polled.is_ready() {
            flag.is_due.store(true, Ordering::Relaxed);
        }
        polled
    }
}

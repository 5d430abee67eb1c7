//! Lets the layers keep a client waiting while its answer has not begun. The response does the writing.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Context,
    time::Duration,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

/// Below the 5 s of silence after which the official Python clients give up.
pub const KEEP_ALIVE_GAP: Duration = Duration::from_secs(4);

const MAX_SPACE: usize = 4096;

#[derive(Default)]
pub struct KeepAlive {
    is_started: AtomicBool,
    response: AtomicWaker,
    agents_space: Mutex<Vec<u8>>,
}

impl KeepAlive {
    /// Has the response send keep-alives of its own, for when the gateway makes the answer and no agent sends any.
    pub fn start(&self) {
        self.is_started.store(true, Relaxed);
        self.response.wake();
    }

    /// Whether `start` has been called. It registers `cx` to be woken by that.
    pub fn is_started(&self, cx: &Context<'_>) -> bool {
        self.response.register(cx.waker());
        self.is_started.load(Relaxed)
    }

    /// Queues for the client the white space that an agent sent ahead of its JSON reply to keep the call alive.
    ///
    /// It wakes nothing, so it may be called only while the response is polling the call: the response looks for
    /// space after each such poll. From any other task, the space would wait until the reply came.
    pub fn forward_space(&self, space: &[u8]) {
        let mut pending = self.agents_space.lock();
        let room = MAX_SPACE.saturating_sub(pending.len());
        pending.extend_from_slice(&space[..space.len().min(room)]);
    }

    pub fn take_space(&self) -> Vec<u8> {
        std::mem::take(&mut self.agents_space.lock())
    }
}

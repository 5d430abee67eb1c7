//! Keeps a client waiting for an answer that has not begun.
//!
//! The response polls the call and then looks here. Relayed space comes from that same task, so it wakes nothing.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Context,
    time::Duration,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

/// Below the 5 s of silence after which the official Python clients give up.
pub const BEAT: Duration = Duration::from_secs(4);

const MAX_SPACE: usize = 4096;

#[derive(Default)]
pub struct Pulse {
    beats: AtomicBool,
    response: AtomicWaker,
    space: Mutex<Vec<u8>>,
}

impl Pulse {
    /// The gateway is making the answer itself, so the keep-alives are its job.
    pub fn start(&self) {
        self.beats.store(true, Relaxed);
        self.response.wake();
    }

    /// If it has not, the task is woken when it does.
    pub fn is_started(&self, cx: &Context<'_>) -> bool {
        self.response.register(cx.waker());
        self.beats.load(Relaxed)
    }

    /// Passes on the white space that an agent sent to keep its call alive.
    pub fn relay(&self, space: &[u8]) {
        let mut pending = self.space.lock();
        let room = MAX_SPACE.saturating_sub(pending.len());
        pending.extend_from_slice(&space[..space.len().min(room)]);
    }

    pub fn take_relayed(&self) -> Vec<u8> {
        std::mem::take(&mut self.space.lock())
    }
}

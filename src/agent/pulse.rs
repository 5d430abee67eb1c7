//! Keeps a client waiting for an answer that has not begun.
//!
//! The response polls the call and then looks here, in the same task, so nothing needs to be woken.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;

/// Below the 5 s of silence after which the official Python clients give up.
pub const BEAT: Duration = Duration::from_secs(4);

const MAX_SPACE: usize = 4096;

#[derive(Default)]
pub struct Pulse {
    beats: AtomicBool,
    space: Mutex<Vec<u8>>,
}

impl Pulse {
    /// The gateway is making the answer itself, so the keep-alives are its job.
    pub fn start(&self) {
        self.beats.store(true, Relaxed);
    }

    pub fn is_started(&self) -> bool {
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

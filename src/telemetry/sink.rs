//! Writes JSON lines to a standard stream.
//!
//! A thread does the writing, so a reader that stalls costs lines, which are counted, and never blocks a request.

use std::{
    io::Write,
    sync::Once,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::metrics::METRICS;
use crate::protocol::json::Out;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long lines gather, so that a busy gateway makes one write for many.
const GATHER_TIME: Duration = Duration::from_millis(10);

pub struct Sink {
    queue: Mutex<Queue>,
    changed: Condvar,
    writer: Once,
    write: fn(&[u8]) -> std::io::Result<()>,
}

struct Queue {
    lines: Vec<u8>,
    is_writing: bool,
}

impl Sink {
    pub(super) const fn new(write: fn(&[u8]) -> std::io::Result<()>) -> Self {
        let queue = Mutex::new(Queue { lines: Vec::new(), is_writing: false });
        Self { queue, changed: Condvar::new(), writer: Once::new(), write }
    }

    /// Queues one line, which starts with the time.
    pub fn line(&'static self, members: impl FnOnce(&mut Out)) {
        self.writer.call_once(|| drop(std::thread::Builder::new().name("log".into()).spawn(|| self.run())));
        let now = jiff::Timestamp::now();
        let mut queue = self.queue.lock();
        if queue.lines.len() > MAX_QUEUED_BYTES {
            return METRICS.log_lines_dropped.inc();
        }
        let wakes = queue.lines.is_empty() && !queue.is_writing;
        Out(&mut queue.lines).object(|out| {
            let _ = write!(out.0, "\"time\":\"{now:.3}\"");
            members(out);
        });
        queue.lines.push(b'\n');
        if wakes {
            self.changed.notify_all();
        }
    }

    /// Waits until the queued lines are written, or the deadline has passed.
    pub(super) fn flush(&self, deadline: Instant) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        self.changed.wait_while_until(&mut self.queue.lock(), is_busy, deadline);
    }

    fn run(&self) {
        let mut lines = Vec::new();
        loop {
            let mut queue = self.queue.lock();
            queue.is_writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut queue, |queue| queue.lines.is_empty());
            queue.is_writing = true;
            std::mem::swap(&mut queue.lines, &mut lines);
            drop(queue);
            if (self.write)(&lines).is_err() {
                METRICS.log_lines_dropped.inc_by(memchr::memchr_iter(b'\n', &lines).count() as u64);
            }
            lines.clear();
            lines.shrink_to(256 << 10);
            std::thread::sleep(GATHER_TIME);
        }
    }
}

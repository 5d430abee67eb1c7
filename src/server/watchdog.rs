//! Notices a connection that is idle, trickles a request head or has stopped reading.
//!
//! Requests and I/O only set flags in [`Traffic`]. One timer for each connection looks at them, so that a request
//! need not arm one.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, Sleep};

use super::stall::STALL_TIME;

pub const HEAD_TIME: Duration = Duration::from_secs(10);
const IDLE_TIME: Duration = Duration::from_secs(75);
/// How long an idle connection has to close in order.
const CLOSE_TIME: Duration = Duration::from_secs(5);

/// What is happening on one connection.
#[derive(Default)]
pub struct Traffic {
    is_http2: bool,
    open_requests: AtomicU32,
    all_requests: AtomicU32,
    /// Part of an HTTP/1.1 request's head has arrived, and the rest has not.
    is_in_head: AtomicBool,
    is_write_blocked: AtomicBool,
    /// Since the last check.
    has_written: AtomicBool,
}

impl Traffic {
    pub fn new(is_http2: bool) -> Arc<Self> {
        Arc::new(Self { is_http2, is_in_head: AtomicBool::new(!is_http2), ..Self::default() })
    }

    pub fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.open_requests.fetch_add(1, Relaxed);
        self.all_requests.fetch_add(1, Relaxed);
        self.is_in_head.store(false, Relaxed);
        OpenRequest(self.clone())
    }

    pub fn has_served(&self) -> bool {
        self.all_requests.load(Relaxed) > 0
    }

    pub fn note_read(&self) {
        if !self.is_http2 && self.open_requests.load(Relaxed) == 0 {
            self.is_in_head.store(true, Relaxed);
        }
    }

    pub fn note_written(&self) {
        self.has_written.store(true, Relaxed);
    }

    pub fn set_write_blocked(&self, is_blocked: bool) {
        self.is_write_blocked.store(is_blocked, Relaxed);
    }
}

/// Counts a request as open until it is dropped.
pub struct OpenRequest(Arc<Traffic>);

impl OpenRequest {
    pub fn is_http2(&self) -> bool {
        self.0.is_http2
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.open_requests.fetch_sub(1, Relaxed);
    }
}

pub enum Verdict {
    Keep,
    /// In good order.
    Close,
    /// At once, for this reason.
    Drop(&'static str),
}

pub struct Watchdog<'a> {
    traffic: &'a Traffic,
    requests_at_last_check: u32,
    has_checked: bool,
    last_busy: Instant,
    last_outside_head: Instant,
    last_writable: Instant,
}

impl<'a> Watchdog<'a> {
    pub fn new(traffic: &'a Traffic) -> Self {
        let now = Instant::now();
        Self {
            traffic,
            requests_at_last_check: 0,
            has_checked: false,
            last_busy: now,
            last_outside_head: now,
            last_writable: now,
        }
    }

    pub fn has_checked(&self) -> bool {
        self.has_checked
    }

    /// Judges the connection, and sets `timer` for the next check.
    pub fn check(&mut self, timer: Pin<&mut Sleep>) -> Verdict {
        let traffic = self.traffic;
        let now = Instant::now();
        let requests = traffic.all_requests.load(Relaxed);
        let has_new_request = requests != self.requests_at_last_check;
        let has_open_request = traffic.open_requests.load(Relaxed) > 0;
        let has_written = traffic.has_written.swap(false, Relaxed);
        self.requests_at_last_check = requests;
        self.has_checked = true;
        // HTTP/2 also writes to answer pings, which must not keep an idle connection open.
        if has_open_request || has_new_request || (has_written && !traffic.is_http2) {
            self.last_busy = now;
        }
        if has_new_request || !traffic.is_in_head.load(Relaxed) {
            self.last_outside_head = now;
        }
        if has_written || !traffic.is_write_blocked.load(Relaxed) {
            self.last_writable = now;
        }
        timer.reset(now + Duration::from_secs(if has_open_request { 3 } else { 1 }));
        if now - self.last_outside_head >= HEAD_TIME {
            Verdict::Drop("no request head within 10 s")
        } else if now - self.last_writable >= STALL_TIME {
            Verdict::Drop("the client has read nothing for 60 s")
        } else if now - self.last_busy >= IDLE_TIME + CLOSE_TIME {
            Verdict::Drop("it was idle, and did not close when asked")
        } else if now - self.last_busy >= IDLE_TIME {
            Verdict::Close
        } else {
            Verdict::Keep
        }
    }
}

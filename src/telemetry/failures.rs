//! The last few failed requests, for the status page.

use std::collections::VecDeque;

use parking_lot::Mutex;

const KEPT: usize = 30;

static RECENT: Mutex<VecDeque<Failure>> = Mutex::new(VecDeque::new());

/// Holds no token and no message content.
#[derive(Clone, serde::Serialize)]
pub struct Failure {
    pub time: String,
    pub request_id: String,
    pub agent: String,
    pub operation: &'static str,
    pub reason: &'static str,
    pub cause: String,
}

pub fn record(failure: Failure) {
    let mut recent = RECENT.lock();
    recent.truncate(KEPT - 1);
    recent.push_front(failure);
}

/// The newest first.
pub fn recent() -> Vec<Failure> {
    RECENT.lock().iter().cloned().collect()
}

//! Tells the operator that the store has lost something.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::telemetry::metrics::METRICS;

/// One damaged block can fail any number of calls.
const QUIET_TIME: Duration = Duration::from_secs(60);

pub const REMEDY: &str = "To recover, move the store's folder aside and run `a2a-gateway store import` on a backup. \
                          Without one, the gateway starts with an empty store, and earlier tasks are not found";

pub fn report(cause: &str) {
    static LAST: Mutex<Option<(Instant, String)>> = Mutex::new(None);
    METRICS.store_damage.inc();
    let mut last = LAST.lock();
    if last.as_ref().is_none_or(|(when, said)| when.elapsed() > QUIET_TIME || said != cause) {
        tracing::warn!(event = "store_damaged", cause);
        *last = Some((Instant::now(), cause.to_owned()));
    }
}

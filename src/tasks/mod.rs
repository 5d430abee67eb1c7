//! Tasks: who owns one, where it lives, and the operations that its agent lacks.

pub mod held;
mod lease;
mod ledger;
mod list;
mod owned;
mod poll;
mod recorder;
mod supplied;

use std::time::Duration;

pub use lease::{Lease, Leases};
pub use ledger::{Ledger, Neighbourhood};
pub use owned::{Owned, Rules};
pub use supplied::Supplied;

use crate::{
    protocol::{Error, Reason},
    store::StoreError,
    telemetry::metrics::METRICS,
};

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        METRICS.store_errors.inc();
        let error = match cause {
            StoreError::Full(_) => Self::new(Reason::StoreFull, "The gateway's store is full, so it takes no new task"),
            _ => Self::new(Reason::StoreUnavailable, "The gateway's store is unavailable; try again soon"),
        };
        error.caused_by(cause).retry_in(Duration::from_secs(2))
    }
}

/// Microseconds since 1970.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// How long rows are kept after their last use.
#[derive(Clone, Copy)]
pub struct Retention(pub Duration);

impl Retention {
    /// A row is written again only when it is this old, and lives this much longer to make up for that.
    fn slack(self) -> Duration {
        (self.0 / 16).min(Duration::from_hours(1))
    }

    pub fn lifetime(self) -> Option<Duration> {
        Some(self.0 + self.slack())
    }

    fn is_due(self, written: i64, now: i64) -> bool {
        now - written > self.slack().as_micros() as i64
    }
}

/// Stored records are postcard, whose layout is that of the struct: a change to one is a change of format.
pub fn encode(record: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(record, Vec::with_capacity(128)).unwrap_or_default()
}

pub fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    postcard::from_bytes(bytes).map_err(|error| StoreError::Unusable(format!("a record is damaged: {error}")))
}

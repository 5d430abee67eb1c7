//! How records are written, dated and kept.

use std::time::Duration;

use super::StoreError;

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

    pub fn is_due(self, written: i64, now: i64) -> bool {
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

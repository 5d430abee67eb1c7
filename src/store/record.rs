//! How records are written, dated and kept.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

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

/// What is stored as a version byte and then postcard, whose layout is that of the struct.
///
/// To add a field, put it last and raise `VERSION`. An older row then reads as if the field were all zeros: `None`,
/// `false`, 0 or empty. An older gateway reads a newer row without it. Any other change is a change of format.
pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u8 = 1;
}

/// More zeros than the fields that any record has gained.
const PADDING: [u8; 32] = [0; _];

pub fn encode<R: Record>(record: &R) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(160);
    bytes.push(R::VERSION);
    postcard::to_extend(record, bytes).unwrap_or_default()
}

pub fn decode<R: Record>(bytes: &[u8]) -> Result<R, StoreError> {
    let decoded = match bytes.split_first() {
        Some((version, fields)) if *version < R::VERSION => postcard::from_bytes(&[fields, &PADDING].concat()),
        Some((_, fields)) => postcard::from_bytes(fields),
        None => Err(postcard::Error::DeserializeUnexpectedEnd),
    };
    decoded.map_err(|error| StoreError::Damaged(format!("a record cannot be read: {error}")))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Older(String);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newer(String, Option<String>, u64);

    impl Record for Older {}

    impl Record for Newer {
        const VERSION: u8 = 2;
    }

    #[test]
    fn a_record_that_gains_fields_reads_older_rows_and_is_read_by_older_gateways() {
        let newer = encode(&Newer("a".into(), Some("b".into()), 7));
        assert_eq!(decode::<Newer>(&encode(&Older("a".into()))).unwrap(), Newer("a".into(), None, 0));
        assert_eq!(decode::<Older>(&newer).unwrap(), Older("a".into()));
        assert!(decode::<Newer>(&newer[..newer.len() - 1]).is_err());
    }
}

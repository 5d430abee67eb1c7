//! A row as fjall has it: `table (1) | digest (16) | field` is its *name*, and `expiry (6) | value` is stored under it.

use std::time::{Duration, SystemTime};

use fjall::Slice;
use smallvec::SmallVec;

use crate::store::{Digest, Key, Table};

/// Milliseconds since 1970.
pub type Time = u64;
pub type Name = SmallVec<[u8; 56]>;

pub const NEVER: Time = (1 << 48) - 1;
pub const KEY_LEN: usize = 1 + size_of::<Digest>();
const EXPIRY_LEN: usize = 6;

/// The first bytes of the names that the store keeps for itself. They sort after every table.
pub const RECEIPTS: u8 = 0xF0;
pub const RUNS: u8 = 0xF1;

pub fn now() -> Time {
    expiry(0, SystemTime::UNIX_EPOCH.elapsed().ok())
}

pub fn expiry(now: Time, lifetime: Option<Duration>) -> Time {
    lifetime.map_or(NEVER, |lifetime| (u128::from(now) + lifetime.as_millis()).min(NEVER.into()) as Time)
}

pub fn lifetime(now: Time, expiry: Time) -> Option<Duration> {
    (expiry != NEVER).then(|| Duration::from_millis(expiry.saturating_sub(now)))
}

pub fn name(key: Key, field: &[u8]) -> Name {
    let mut name = Name::from_slice(&[key.table as u8]);
    name.extend_from_slice(&key.digest);
    name.extend_from_slice(field);
    name
}

pub fn key_in(name: &[u8]) -> Option<Key> {
    let [table, digest @ ..] = *name.first_chunk::<KEY_LEN>()?;
    Some(Key { table: Table::try_from(table).ok()?, digest })
}

/// A name above all that start with `prefix`, and below all later ones: no field is this long.
pub fn end_of(prefix: &[u8]) -> Name {
    let mut end = Name::from_slice(prefix);
    end.resize(end.inline_size(), u8::MAX);
    end
}

pub fn stored(expiry: Time, value: &[u8]) -> Slice {
    let mut stored = SmallVec::<[u8; 256]>::from_slice(&expiry.to_be_bytes()[8 - EXPIRY_LEN..]);
    stored.extend_from_slice(value);
    Slice::from(&stored[..])
}

pub struct Row {
    pub name: Slice,
    pub stored: Slice,
}

impl Row {
    pub fn expiry(&self) -> Time {
        self.stored.iter().take(EXPIRY_LEN).fold(0, |time, byte| time << 8 | Time::from(*byte))
    }

    pub fn field(&self) -> &[u8] {
        self.name.get(KEY_LEN..).unwrap_or_default()
    }

    pub fn value(&self) -> &[u8] {
        self.stored.get(EXPIRY_LEN..).unwrap_or_default()
    }

    pub fn size(&self) -> u64 {
        (self.name.len() + self.stored.len()) as u64
    }
}

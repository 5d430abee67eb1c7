//! A row as bytes, the same in the journal, the buffer and the segments.
//!
//! `expiry (6) | field length (1) | value length (4) | digest (16) | table (1) | field | value`

use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use super::Result;
use crate::store::{Change, Digest, Key, StoreError, Table};

/// Milliseconds since 1970.
pub type Time = u64;

pub const NEVER: Time = (1 << 48) - 1;
/// A removed row is one that expired long ago.
pub const REMOVED: Time = 0;
pub const KEY_LEN: usize = size_of::<Digest>() + 1;
const HEADER_LEN: usize = 11;
/// Keeps offsets into a buffer within 32 bits.
const MAX_VALUE_LEN: usize = 1 << 30;

/// A key followed by a field. Rows are sorted by it.
pub type Name = SmallVec<[u8; 64]>;

pub fn now() -> Time {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub fn millis(duration: Duration) -> Time {
    duration.as_secs().min(NEVER / 1000) * 1000 + Time::from(duration.subsec_millis())
}

pub fn name(key: Key, field: &[u8]) -> Name {
    let mut name = Name::from_slice(&key.digest);
    name.push(key.table as u8);
    name.extend_from_slice(field);
    name
}

/// Whether the name's key may have so many rows that it pays to index each. Part of the format.
pub fn is_in_wide_key(name: &[u8]) -> bool {
    let table = name[KEY_LEN - 1];
    table != Table::TaskClaims as u8 && table != Table::ContextClaims as u8
}

/// Appends all of the changes or none.
pub fn encode(changes: &[Change], out: &mut Vec<u8>) -> Result<()> {
    let too_long = |change: &Change| {
        change.field.len() > u8::MAX.into() || change.value.as_ref().is_some_and(|value| value.len() > MAX_VALUE_LEN)
    };
    if changes.iter().any(too_long) {
        return Err(StoreError::Unusable("a row is too long".into()));
    }
    let now = now();
    for Change { key, field, value, lifetime } in changes {
        let (expiry, value) = match value {
            Some(value) => (lifetime.map_or(NEVER, |lifetime| NEVER.min(now + millis(lifetime))), &value[..]),
            None => (REMOVED, &[][..]),
        };
        put_header(expiry, field.len(), value.len(), out);
        out.extend_from_slice(&key.digest);
        out.push(key.table as u8);
        out.extend_from_slice(field);
        out.extend_from_slice(value);
    }
    Ok(())
}

fn put_header(expiry: Time, field_len: usize, value_len: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&expiry.to_le_bytes()[..6]);
    out.push(field_len as u8);
    out.extend_from_slice(&(value_len as u32).to_le_bytes());
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub bytes: &'a [u8],
    pub name: &'a [u8],
    pub expiry: Time,
}

impl<'a> Row<'a> {
    /// The row that `bytes` starts with.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let &[e0, e1, e2, e3, e4, e5, field_len, v0, v1, v2, v3] = bytes.first_chunk()?;
        let name_end = HEADER_LEN + KEY_LEN + usize::from(field_len);
        let bytes = bytes.get(..name_end + u32::from_le_bytes([v0, v1, v2, v3]) as usize)?;
        let expiry = Time::from_le_bytes([e0, e1, e2, e3, e4, e5, 0, 0]);
        Some(Self { bytes, name: &bytes[HEADER_LEN..name_end], expiry })
    }

    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::first(bytes).inspect(|row| bytes = &bytes[row.bytes.len()..]))
    }

    pub fn key(&self) -> &'a [u8] {
        &self.name[..KEY_LEN]
    }

    pub fn field(&self) -> &'a [u8] {
        &self.name[KEY_LEN..]
    }

    pub fn live_value(&self, now: Time) -> Option<&'a [u8]> {
        (self.expiry > now).then(|| &self.bytes[HEADER_LEN + self.name.len()..])
    }

    /// The row that removes this one.
    pub fn removal(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_LEN + self.name.len());
        put_header(REMOVED, self.field().len(), 0, &mut out);
        out.extend_from_slice(self.name);
        out
    }
}

/// The digest that a name starts with. It sorts as names do, and compares much faster.
#[inline]
pub fn rank(name: &[u8]) -> u128 {
    u128::from_be_bytes(name.first_chunk().copied().unwrap_or_default())
}

/// Loads scattered bytes into the processor's cache side by side, where using them one by one would wait for each.
#[inline]
pub fn prefetch(bytes: &[u8], offsets: impl Iterator<Item = usize>) {
    std::hint::black_box(offsets.filter_map(|offset| bytes.get(offset)).fold(0, |all, byte| all ^ byte));
}

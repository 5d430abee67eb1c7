//! The rows of one journal, in memory and in the order they were written.

use std::cmp::Reverse;

use super::{
    filter::Probe,
    row::{self, NEVER, Row, Time},
};

/// The size at which a buffer becomes a segment. A start after a crash reads up to two.
pub const TARGET_LEN: usize = 12 << 20;
/// The size at which writers wait for the flush.
pub const MAX_LEN: usize = TARGET_LEN + (4 << 20);
const BUCKETS: usize = 1 << 16;
const PREFETCHED_ROWS: usize = 64;
/// In place of a row that a newer one hides. No offset is this large.
const REPLACED: u64 = u64::MAX;

/// A hash index that only ever links a row in front of its bucket, so a write compares nothing.
struct Chains {
    /// For each bucket, one more than the index of its newest link.
    heads: Vec<u32>,
    links: Vec<Link>,
}

struct Link {
    offset: u32,
    older: u32,
}

impl Chains {
    fn new() -> Self {
        Self { heads: vec![0; BUCKETS], links: Vec::with_capacity(MAX_LEN / 64) }
    }

    fn add(&mut self, probe: Probe, offset: u32) {
        let older = std::mem::replace(&mut self.heads[probe.bucket(BUCKETS)], self.links.len() as u32 + 1);
        self.links.push(Link { offset, older });
    }

    fn newest_first<'a>(&'a self, probe: Probe, bytes: &'a [u8]) -> impl Iterator<Item = Row<'a>> {
        let link = |number: u32| self.links.get(number.checked_sub(1)? as usize);
        std::iter::successors(link(self.heads[probe.bucket(BUCKETS)]), move |newer| link(newer.older))
            .filter_map(|link| Row::first(&bytes[link.offset as usize..]))
    }
}

pub struct Buffer {
    bytes: Vec<u8>,
    by_key: Chains,
    /// Holds only the rows of wide keys.
    by_row: Chains,
    pub first_expiry: Time,
}

impl Buffer {
    pub fn new() -> Self {
        Self { bytes: Vec::with_capacity(MAX_LEN), by_key: Chains::new(), by_row: Chains::new(), first_expiry: NEVER }
    }

    /// Empties it but keeps its memory, which is cheaper than faulting in new pages.
    pub fn cleared(mut self) -> Self {
        self.bytes.clear();
        for chains in [&mut self.by_key, &mut self.by_row] {
            chains.heads.fill(0);
            chains.links.clear();
        }
        Self { first_expiry: NEVER, ..self }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn live_bytes(&self, now: Time) -> u64 {
        Row::all(&self.bytes).filter(|row| row.expiry > now).map(|row| row.bytes.len() as u64).sum()
    }

    pub fn extend(&mut self, rows: &[u8]) {
        let mut offset = self.bytes.len() as u32;
        self.bytes.extend_from_slice(rows);
        for row in Row::all(rows) {
            self.by_key.add(Probe::key(row.name), offset);
            if row::is_in_wide_key(row.name) {
                self.by_row.add(Probe::row(row.name), offset);
            }
            self.first_expiry = self.first_expiry.min(row.expiry);
            offset += row.bytes.len() as u32;
        }
    }

    pub fn find(&self, name: &[u8]) -> Option<Row<'_>> {
        let chains = if row::is_in_wide_key(name) { &self.by_row } else { &self.by_key };
        chains.newest_first(Probe::row(name), &self.bytes).find(|row| row.name == name)
    }

    /// Up to `limit` rows of one key, in order, starting at the name `from`.
    pub fn page(&self, from: &[u8], limit: usize) -> Vec<u8> {
        let keep_lowest = |rows: &mut Vec<Row>| {
            // The sort is stable, so the newest of a name is the one kept.
            rows.sort_by_key(|row| row.field());
            rows.dedup_by_key(|row| row.field());
            rows.truncate(limit);
        };
        let (mut rows, mut last) = (Vec::new(), None);
        for row in self.by_key.newest_first(Probe::key(from), &self.bytes) {
            if from.starts_with(row.key()) && row.name >= from && last.is_none_or(|last| row.name < last) {
                rows.push(row);
            }
            if rows.len() == 2 * limit {
                keep_lowest(&mut rows);
                last = rows.get(limit - 1).map(|row| row.name);
            }
        }
        keep_lowest(&mut rows);
        rows.iter().map(|row| row.bytes).collect::<Vec<_>>().concat()
    }

    /// The newest row of each name, in order, and at most how many filter entries they need.
    pub fn sorted(&self) -> (impl Iterator<Item = Row<'_>>, u64) {
        let row = move |entry: u64| Row::first(&self.bytes[entry as u32 as usize..]);
        // Plain numbers sort several times faster than names: the start of the digest, then the offset.
        let entry = |offset: u32| {
            let digest = row(offset.into()).map_or(0, |row| row::rank(row.name));
            ((digest >> 96) as u64) << 32 | u64::from(offset)
        };
        let mut order: Vec<u64> = self.by_key.links.iter().map(|link| entry(link.offset)).collect();
        order.sort_unstable();
        let mut keys = 0;
        let mut ties = Vec::new();
        for tied in order.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            keys += 1;
            if tied.len() > 1 {
                self.prefetch(tied);
                ties.extend(tied.iter().filter_map(|&entry| Some((row(entry)?.name, Reverse(entry)))));
                ties.sort_unstable();
                ties.dedup_by_key(|(name, _)| *name);
                tied.fill(REPLACED);
                tied.iter_mut().zip(ties.drain(..)).for_each(|(slot, (_, Reverse(entry)))| *slot = entry);
            }
        }
        order.retain(|&entry| entry != REPLACED);
        let rows = (0..order.len()).filter_map(move |index| {
            if index.is_multiple_of(PREFETCHED_ROWS) {
                self.prefetch(&order[index..order.len().min(index + PREFETCHED_ROWS)]);
            }
            row(order[index])
        });
        (rows, keys + self.by_row.links.len() as u64)
    }

    fn prefetch(&self, entries: &[u64]) {
        for line in [0, 64, 128] {
            row::prefetch(&self.bytes, entries.iter().map(|&entry| entry as u32 as usize + line));
        }
    }
}

//! A blocked Bloom filter, which lets a read skip the segments that lack its key.

use xxhash_rust::xxh3::xxh3_128;

use super::row::{self, KEY_LEN};

pub const PAGE_LEN: usize = 4096;
const BLOCK_LEN: usize = 64;
const BITS_PER_ENTRY: u64 = 9;
const BITS_SET: u32 = 6;
const BATCH: usize = 64;

/// The hash of a key or of a row.
#[derive(Clone, Copy)]
pub struct Probe {
    place: u64,
    bits: u64,
}

impl Probe {
    /// A key is a hash already. Placing it by its first bytes fills a filter in order, with no cache misses.
    #[inline]
    pub fn key(name: &[u8]) -> Self {
        let digest = row::rank(name);
        let place = (digest >> 64) as u64;
        let mixed = u128::from(place ^ digest as u64 ^ u64::from(name[KEY_LEN - 1])) * 0x9e37_79b9_7f4a_7c15;
        Self { place, bits: mixed as u64 ^ (mixed >> 64) as u64 }
    }

    /// The narrowest probe that finds this row.
    #[inline]
    pub fn row(name: &[u8]) -> Self {
        if !row::is_in_wide_key(name) {
            return Self::key(name);
        }
        let hash = xxh3_128(name);
        Self { place: (hash >> 64) as u64, bits: hash as u64 }
    }

    pub fn bucket(self, buckets: usize) -> usize {
        self.bits as usize % buckets
    }

    pub fn page(self, pages: u32) -> u32 {
        (self.block_start(pages) / PAGE_LEN) as u32
    }

    pub fn is_in(self, page: &[u8], pages: u32) -> bool {
        let start = self.block_start(pages) % PAGE_LEN;
        self.masks().all(|(byte, mask)| page.get(start + byte).is_none_or(|bits| bits & mask != 0))
    }

    fn block_start(self, pages: u32) -> usize {
        let blocks = pages as usize * (PAGE_LEN / BLOCK_LEN);
        ((u128::from(self.place) * blocks as u128) >> 64) as usize * BLOCK_LEN
    }

    fn masks(self) -> impl Iterator<Item = (usize, u8)> {
        (0..BITS_SET).map(move |n| (self.bits >> (9 * n)) as usize).map(|bit| (bit / 8 % BLOCK_LEN, 1 << (bit % 8)))
    }
}

pub fn pages_for(entries: u64) -> u32 {
    (entries * BITS_PER_ENTRY).div_ceil(8 * PAGE_LEN as u64).max(1) as u32
}

pub struct Filter {
    bytes: Vec<u8>,
    /// Set together, so that their cache misses overlap.
    waiting: Vec<Probe>,
    pub pages: u32,
    pub entries: u64,
}

impl Filter {
    pub fn with_capacity(entries: u64) -> Self {
        let pages = pages_for(entries);
        Self { bytes: vec![0; pages as usize * PAGE_LEN], waiting: Vec::with_capacity(BATCH), pages, entries: 0 }
    }

    #[inline]
    pub fn add(&mut self, probe: Probe) {
        self.entries += 1;
        self.waiting.push(probe);
        if self.waiting.len() == BATCH {
            self.set_waiting();
        }
    }

    pub fn pages(&mut self) -> impl Iterator<Item = &[u8]> {
        self.set_waiting();
        self.bytes.chunks(PAGE_LEN)
    }

    fn set_waiting(&mut self) {
        row::prefetch(&self.bytes, self.waiting.iter().map(|probe| probe.block_start(self.pages) + BLOCK_LEN - 1));
        for probe in self.waiting.drain(..) {
            let block = &mut self.bytes[probe.block_start(self.pages)..][..BLOCK_LEN];
            probe.masks().for_each(|(byte, mask)| block[byte] |= mask);
        }
    }
}

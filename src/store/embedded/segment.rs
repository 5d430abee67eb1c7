//! Sorted rows in a tree that is written once.
//!
//! The tree's cost is per item, so an item is a chunk of rows, under the name of its last. After the chunks come the
//! pages of a filter and a summary.

use std::{ops::Range, sync::Arc};

use lsm_tree::{AbstractTree, AnyTree, InternalValue, SeqNo, Slice, Table};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    Result, damaged,
    filter::{Filter, Probe},
    merge::Chunks,
    row::{self, KEY_LEN, NEVER, Name, REMOVED, Row, Time},
};

const CHUNK_LEN: usize = 8 << 10;
const EXPIRY_SAMPLES: u64 = 256;

const CHUNK: u8 = 0;
const FILTER: u8 = 1;
const SUMMARY: u8 = 2;

/// Filter pages by segment and number.
pub type FilterCache = quick_cache::sync::Cache<(u64, u32), Slice>;

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// The journals that its rows came from.
    pub generations: Range<u64>,
    pub written: Time,
    pub filter_pages: u32,
    pub filter_entries: u64,
    pub removals: u64,
    /// When each equal share of its bytes expires, in order.
    pub expiries: Vec<Time>,
}

pub struct Segment {
    /// Counts up, and is the folder's name.
    pub id: u64,
    tree: AnyTree,
    /// The tree's files, in order.
    tables: Vec<Table>,
    pub size: u64,
    pub summary: Summary,
    filters: Arc<FilterCache>,
}

impl Segment {
    pub fn load(id: u64, tree: AnyTree, filters: Arc<FilterCache>) -> Result<Self> {
        let summary = tree.get([SUMMARY], SeqNo::MAX)?.ok_or_else(damaged)?;
        let summary = postcard::from_bytes(&summary).map_err(|_| damaged())?;
        let mut tables: Vec<_> = tree.current_version().iter_tables().cloned().collect();
        tables.sort_by(|a, b| a.metadata.key_range.min().cmp(b.metadata.key_range.min()));
        Ok(Self { id, size: tree.disk_space(), tree, tables, summary, filters })
    }

    pub fn may_hold(&self, probe: Probe) -> Result<bool> {
        let pages = self.summary.filter_pages;
        let number = probe.page(pages);
        let load = || self.tree.get(item_key(FILTER, &number.to_be_bytes()), SeqNo::MAX)?.ok_or_else(damaged);
        Ok(probe.is_in(&self.filters.get_or_insert_with(&(self.id, number), load)?, pages))
    }

    /// Starts with the chunk that would hold `name`.
    pub fn chunks_from(&self, name: &[u8]) -> Chunks {
        // Straight from the tables: the tree's own iterator looks ahead, which triples the blocks that a lookup reads.
        let from = item_key(CHUNK, name);
        let tables = self.tables.iter().filter(|table| *table.metadata.key_range.max() >= from);
        let tables: SmallVec<[Table; 2]> = tables.cloned().collect();
        chunks(tables.into_iter().flat_map(move |table| table.range(from.clone()..)))
    }

    /// Reads past the block cache, which a merge would only empty.
    pub fn all_chunks(&self) -> Result<Chunks> {
        let scans = self.tables.iter().map(Table::scan).collect::<lsm_tree::Result<Vec<_>>>()?;
        Ok(chunks(scans.into_iter().flatten()))
    }

    pub fn forget_filter(&self) {
        for number in 0..self.summary.filter_pages {
            self.filters.remove(&(self.id, number));
        }
    }
}

fn chunks(items: impl Iterator<Item = lsm_tree::Result<InternalValue>> + 'static) -> Chunks {
    Box::new(items.map_while(|item| match item {
        Ok(item) => item.key.user_key.starts_with(&[CHUNK]).then_some(Ok(item.value)),
        Err(error) => Some(Err(error.into())),
    }))
}

fn item_key(kind: u8, rest: &[u8]) -> Slice {
    let mut key = Name::from_slice(&[kind]);
    key.extend_from_slice(rest);
    Slice::from(&key[..])
}

/// What is known of a segment before it is written. The sizes are upper bounds.
pub struct Outline {
    pub generations: Range<u64>,
    pub bytes: u64,
    pub filter_entries: u64,
}

pub struct Writer<'a> {
    put: &'a mut dyn FnMut(Slice, &[u8]) -> Result<()>,
    chunk: Vec<u8>,
    last_row: usize,
    last_key: Option<[u8; KEY_LEN]>,
    filter: Filter,
    summary: Summary,
    sample_every: u64,
    unsampled: u64,
}

impl<'a> Writer<'a> {
    pub fn new(outline: Outline, put: &'a mut dyn FnMut(Slice, &[u8]) -> Result<()>) -> Self {
        Self {
            put,
            chunk: Vec::with_capacity(CHUNK_LEN),
            last_row: 0,
            last_key: None,
            filter: Filter::with_capacity(outline.filter_entries),
            summary: Summary { generations: outline.generations, written: row::now(), ..Summary::default() },
            sample_every: outline.bytes / EXPIRY_SAMPLES + 1,
            unsampled: 0,
        }
    }

    /// Rows must come in order.
    #[inline]
    pub fn add(&mut self, row: Row) -> Result<()> {
        if self.chunk.len() + row.bytes.len() > CHUNK_LEN {
            self.end_chunk()?;
        }
        self.last_row = self.chunk.len();
        self.chunk.extend_from_slice(row.bytes);

        let key = row.name.first_chunk().copied();
        if std::mem::replace(&mut self.last_key, key) != key {
            self.filter.add(Probe::key(row.name));
        }
        if row::is_in_wide_key(row.name) {
            self.filter.add(Probe::row(row.name));
        }

        self.summary.removals += u64::from(row.expiry == REMOVED);
        self.unsampled += row.bytes.len() as u64;
        while self.unsampled >= self.sample_every {
            self.unsampled -= self.sample_every;
            // Rewriting this segment alone would not free a removal.
            self.summary.expiries.push(if row.expiry == REMOVED { NEVER } else { row.expiry });
        }
        Ok(())
    }

    fn end_chunk(&mut self) -> Result<()> {
        if let Some(last) = self.chunk.get(self.last_row..).and_then(Row::first) {
            (self.put)(item_key(CHUNK, last.name), &self.chunk)?;
        }
        self.chunk.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_chunk()?;
        for (number, page) in (0u32..).zip(self.filter.pages()) {
            (self.put)(item_key(FILTER, &number.to_be_bytes()), page)?;
        }
        self.summary.expiries.sort_unstable();
        let summary = Summary { filter_pages: self.filter.pages, filter_entries: self.filter.entries, ..self.summary };
        (self.put)(item_key(SUMMARY, &[]), &postcard::to_stdvec(&summary).map_err(|_| damaged())?)
    }
}

//! Reads an embedded store of format 1.
//!
//! It has journals of `length (8) | checksum (8) | rows`, and segments, which are `lsm-tree` trees whose values are
//! sorted rows end to end. Both are numbered by *generation*, and the newest row of a name hides the rest. A row is
//! `expiry (6) | field length (1) | value length (4) | digest (16) | table (1) | field | value`.

use std::{collections::BTreeMap, fs, io, iter::Peekable, ops::Range, path::Path};

use bytes::{Buf, Bytes};
use lsm_tree::{AbstractTree, AnyTree, Config, Guard, SeqNo, SequenceNumberCounter};
use xxhash_rust::xxh3::xxh3_64;

use crate::store::{
    Change, Digest, Key, StoreError, Table,
    embedded::{Result, row},
};

pub const FOLDERS: [&str; 2] = ["journals", "segments"];

/// The first bytes of a segment's keys.
const CHUNK: u8 = 0;
const SUMMARY: u8 = 2;

pub struct OldStore {
    journals: BTreeMap<Bytes, OldRow>,
    /// The newest first.
    segments: Vec<AnyTree>,
    pub loss: Option<String>,
}

#[derive(Clone)]
struct OldRow {
    /// The digest, the table and the field.
    name: Bytes,
    expiry: row::Time,
    value: Bytes,
}

type OldRows<'a> = Box<dyn Iterator<Item = Result<OldRow>> + 'a>;

impl OldStore {
    pub fn open(store: &Path) -> Result<Self> {
        let [journals, segments] = FOLDERS.map(|name| store.join(name));
        let mut old = Self { journals: BTreeMap::new(), segments: Vec::new(), loss: None };
        let mut next = 0;
        for (generations, tree) in read_segments(&segments)? {
            // A crash can leave the inputs of a merge beside its output.
            if generations.end > next {
                old.expect(next, generations.start);
                next = generations.end;
                old.segments.insert(0, tree);
            }
        }
        let unflushed: Vec<_> = numbered(&journals)?.into_iter().filter(|generation| *generation >= next).collect();
        if unflushed.is_empty() {
            old.loss = Some("the last journal of format 1 is missing".into());
        }
        for generation in unflushed {
            old.expect(next, generation);
            next = generation + 1;
            old.read_journal(&journals.join(generation.to_string()))?;
        }
        Ok(old)
    }

    fn expect(&mut self, generation: u64, found: u64) {
        if found > generation {
            self.loss = Some("a segment or a journal of format 1 is missing".into());
        }
    }

    fn read_journal(&mut self, path: &Path) -> Result<()> {
        let mut rest = Bytes::from(fs::read(path)?);
        while rest.len() >= 16 {
            let length = usize::try_from(rest.get_u64_le()).unwrap_or(usize::MAX);
            let checksum = rest.get_u64_le();
            // A crash may have cut the last frame short, but so would a damaged length seem to.
            let frame = rest.split_to(length.min(rest.len()));
            if xxh3_64(&frame) != checksum {
                self.loss = Some(format!("{} has a damaged or unfinished write", path.display()));
                continue;
            }
            for row in rows_in(frame) {
                let row = row?;
                self.journals.insert(row.name.clone(), row);
            }
        }
        Ok(())
    }

    pub fn rows_of(&self, key: Key) -> impl Iterator<Item = Result<Change>> {
        let rows = self.rows_from(&[&key.digest[..], &[key.table as u8]].concat());
        rows.take_while(move |row| row.as_ref().map_or(true, |row| row.key == key))
    }

    /// The unexpired rows from the name `from` on, in order.
    pub fn rows_from<'a>(&'a self, from: &[u8]) -> impl Iterator<Item = Result<Change>> + use<'a> {
        let from = Bytes::copy_from_slice(from);
        let journals: OldRows = Box::new(self.journals.range(from.clone()..).map(|(_, row)| Ok(row.clone())));
        let segments = self.segments.iter().map(|tree| segment_rows(tree, from.clone()));
        let mut sources: Vec<_> = std::iter::once(journals).chain(segments).map(Iterator::peekable).collect();
        std::iter::from_fn(move || next_merged(&mut sources)).filter_map(|row| row.and_then(as_change).transpose())
    }
}

/// The row with the lowest name, from the first source that has it.
fn next_merged(sources: &mut [Peekable<OldRows>]) -> Option<Result<OldRow>> {
    // An error has no name, and so comes first.
    let names = sources
        .iter_mut()
        .enumerate()
        .filter_map(|(index, source)| Some((source.peek()?.as_ref().ok().map(|row| &row.name), index)));
    let (_, lowest) = names.min()?;
    let row = sources[lowest].next()?;
    if let Ok(row) = &row {
        for source in sources {
            source.next_if(|older| older.as_ref().is_ok_and(|older| older.name == row.name));
        }
    }
    Some(row)
}

fn as_change(old: OldRow) -> Result<Option<Change>> {
    let (digest, rest) = old.name.split_first_chunk::<{ size_of::<Digest>() }>().ok_or_else(damaged)?;
    let (table, field) = rest.split_first().ok_or_else(damaged)?;
    let key = Key { table: Table::try_from(*table).map_err(|_| damaged())?, digest: *digest };
    let now = row::now();
    Ok((old.expiry > now).then(|| Change::put(key, field, old.value.to_vec(), row::lifetime(now, old.expiry))))
}

fn segment_rows(tree: &AnyTree, from: Bytes) -> OldRows<'static> {
    // A chunk is stored under the name of its last row.
    let chunks = tree.range([&[CHUNK], &from[..]].concat()..vec![CHUNK + 1], SeqNo::MAX, None);
    let rows = chunks.flat_map(|chunk| match chunk.value() {
        Ok(chunk) => rows_in(Bytes::copy_from_slice(&chunk)).collect(),
        Err(error) => vec![Err(error.into())],
    });
    Box::new(rows.skip_while(move |row| row.as_ref().is_ok_and(|row| row.name < from)))
}

fn rows_in(mut bytes: Bytes) -> impl Iterator<Item = Result<OldRow>> {
    let next = |bytes: &mut Bytes| {
        let expiry = bytes.try_get_uint_le(6).ok()?;
        let name_length = row::KEY_LEN + usize::from(bytes.try_get_u8().ok()?);
        let value_length = bytes.try_get_u32_le().ok()? as usize;
        let name = (name_length + value_length <= bytes.len()).then(|| bytes.split_to(name_length))?;
        Some(OldRow { name, expiry, value: bytes.split_to(value_length) })
    };
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| next(&mut bytes).ok_or_else(damaged).inspect_err(|_| bytes.clear()))
    })
}

/// The whole segments with their generations, the oldest first. Of two that start together, the later made is first.
fn read_segments(folder: &Path) -> Result<Vec<(Range<u64>, AnyTree)>> {
    let cache = std::sync::Arc::new(lsm_tree::Cache::with_capacity_bytes(4 << 20));
    let mut segments = Vec::new();
    for number in numbered(folder)?.into_iter().rev() {
        let path = folder.join(number.to_string());
        if path.join("whole").try_exists()? {
            let config = Config::new(path, SequenceNumberCounter::default(), SequenceNumberCounter::default());
            let tree = config.use_cache(cache.clone()).open()?;
            let summary = tree.get([SUMMARY], SeqNo::MAX)?.ok_or_else(damaged)?;
            let generations: Range<u64> = postcard::from_bytes(&summary).map_err(|_| damaged())?;
            segments.push((generations, tree));
        }
    }
    segments.sort_by_key(|(generations, _)| generations.start);
    Ok(segments)
}

/// The names in a folder that are numbers, in order.
fn numbered(folder: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    if folder.try_exists()? {
        for entry in fs::read_dir(folder)? {
            numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn damaged() -> StoreError {
    StoreError::Damaged("one of its segments cannot be read".into())
}

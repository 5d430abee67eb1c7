//! Reads through the buffers and the segments, where the newest row of a name hides the rest.

use bytes::Bytes;
use lsm_tree::Slice;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::{
    Result,
    engine::{Settled, State},
    filter::Probe,
    merge::{Chunks, merge},
    row::{self, KEY_LEN, Name, Row, Time},
};
use crate::store::{Field, Guard, Key, Page};

const PAGE_ROWS: usize = 2048;
const PAGE_BYTES: usize = 4 << 20;

pub fn get_many(state: MutexGuard<State>, key: Key, fields: &[Field]) -> Result<Vec<Option<Bytes>>> {
    let now = row::now();
    let names = || fields.iter().map(|field| row::name(key, field));
    let buffered: SmallVec<[_; 4]> = names().map(|name| get_active(&state, &name, now)).collect();
    let settled = state.settled.clone();
    drop(state);
    names().zip(buffered).map(|(name, found)| found.map_or_else(|| get_settled(&settled, &name, now), Ok)).collect()
}

pub fn scan(state: MutexGuard<State>, key: Key, cursor: Option<&[u8]>) -> Result<Page> {
    let from = row::name(key, cursor.unwrap_or_default());
    let (buffered, settled) = (state.active.buffer.page(&from, PAGE_ROWS + 1), state.settled.clone());
    drop(state);
    page(buffered, &settled, &from)
}

pub fn holds(state: &State, key: Key, guard: &Guard) -> Result<bool> {
    match *guard {
        Guard::Row(field, expected) => {
            let (name, now) = (row::name(key, field), row::now());
            let found = get_active(state, &name, now).map_or_else(|| get_settled(&state.settled, &name, now), Ok)?;
            Ok(found.as_deref() == expected)
        }
        Guard::Empty => {
            let mut from = row::name(key, &[]);
            loop {
                let page = page(state.active.buffer.page(&from, PAGE_ROWS + 1), &state.settled, &from)?;
                match page.next {
                    Some(cursor) if page.rows.is_empty() => from = row::name(key, &cursor),
                    _ => return Ok(page.rows.is_empty()),
                }
            }
        }
    }
}

fn value(row: Row, now: Time) -> Option<Bytes> {
    row.live_value(now).map(Bytes::copy_from_slice)
}

/// `None` if the active buffer does not know.
fn get_active(state: &State, name: &Name, now: Time) -> Option<Option<Bytes>> {
    state.active.buffer.find(name).map(|row| value(row, now))
}

fn get_settled(settled: &Settled, name: &Name, now: Time) -> Result<Option<Bytes>> {
    if let Some(row) = settled.sealed.iter().rev().find_map(|journal| journal.buffer.find(name)) {
        return Ok(value(row, now));
    }
    let probe = Probe::row(name);
    for segment in settled.segments.iter().rev() {
        if segment.may_hold(probe)?
            && let Some(chunk) = segment.chunks_from(name).next().transpose()?
            && let Some(row) = Row::all(&chunk).find(|row| row.name == &name[..])
        {
            return Ok(value(row, now));
        }
    }
    Ok(None)
}

fn page(buffered: Vec<u8>, settled: &Settled, from: &Name) -> Result<Page> {
    let sealed = settled.sealed.iter().rev().map(|journal| journal.buffer.page(from, PAGE_ROWS + 1));
    let buffers = std::iter::once(buffered).chain(sealed).filter(|rows| !rows.is_empty());
    let mut sources: Vec<_> = buffers.map(|rows| Box::new(std::iter::once(Ok(Slice::from(rows)))) as Chunks).collect();
    for segment in settled.segments.iter().rev() {
        if segment.may_hold(Probe::key(from))? {
            sources.push(segment.chunks_from(from));
        }
    }
    let mut page = Page { rows: Vec::new(), next: None };
    let (now, mut rows, mut bytes) = (row::now(), 0, 0);
    merge(sources, from, |row| {
        if row.key() != &from[..KEY_LEN] {
            return Ok(false);
        }
        // Dead rows count too: a buffer gave only one page of its own.
        if rows == PAGE_ROWS || bytes > PAGE_BYTES {
            page.next = Some(Bytes::copy_from_slice(row.field()));
            return Ok(false);
        }
        (rows, bytes) = (rows + 1, bytes + row.bytes.len());
        page.rows.extend(value(row, now).map(|value| (Field::from_slice(row.field()), value)));
        Ok(true)
    })?;
    Ok(page)
}

//! The two background threads: one syncs journals and turns them into segments, the other merges segments.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Result,
    buffer::{Buffer, TARGET_LEN},
    damaged, disk_full,
    engine::Engine,
    filter::Probe,
    folder::{self, Disk},
    journal::Journal,
    merge::merge,
    plan,
    row::{self, Row, Time},
    segment::{Outline, Segment, Writer},
};
use crate::store::StoreError;

const TICK: Duration = Duration::from_secs(1);
const RETRY_MERGE_AFTER: Duration = Duration::from_secs(10);
/// A buffer that nothing was written to for this long gives its memory back.
const IDLE: Duration = Duration::from_secs(5);
/// A smaller buffer costs too little, to keep or to replay, to be worth a segment.
const SMALL_BUFFER: usize = 1 << 20;

/// What the flushing thread remembers.
pub struct Progress {
    /// How far the active journal had come at the last sync.
    generation: Option<u64>,
    len: u64,
    synced: Instant,
    last_rotation: Time,
    /// The last buffer flushed, kept for reuse while writes keep coming.
    spare: Option<Buffer>,
}

impl Progress {
    pub fn new() -> Self {
        Self { generation: None, len: 0, synced: Instant::now(), last_rotation: row::now(), spare: None }
    }
}

pub fn flush_loop(engine: &Engine) {
    loop {
        let mut state = engine.state.lock();
        if !engine.is_stopped() && (state.active.buffer.len() < TARGET_LEN || state.faults.flush.is_some()) {
            engine.flush_wanted.wait_for(&mut state, TICK);
        }
        drop(state);
        if engine.is_stopped() {
            let _ = sync(engine, &mut engine.progress.lock());
            return;
        }
        tend_buffers(engine, false);
    }
}

pub fn tend_buffers(engine: &Engine, closing: bool) {
    let mut progress = engine.progress.lock();
    // Only a cancelled call leaves anything queued for long.
    let _ = engine.commit(&mut engine.state.lock());
    let flushed = flush_sealed(engine, &mut progress).and_then(|()| rotate_if_due(engine, &mut progress, closing));
    let synced = sync(engine, &mut progress);
    let disk = Disk::under(&engine.folder);
    let mut state = engine.state.lock();
    state.faults.flush = flushed.and(synced).err();
    state.disk_is_nearly_full = disk.is_nearly_full();
    // While it stands no new task is tried, so nothing else would clear it.
    state.faults.append = None;
}

fn rotate_if_due(engine: &Engine, progress: &mut Progress, closing: bool) -> Result<()> {
    let (now, state) = (row::now(), engine.state.lock());
    let Journal { generation, len, ref buffer, .. } = state.active;
    let is_idle = closing || (len == progress.len && progress.synced.elapsed() >= IDLE);
    let has_waste = buffer.first_expiry <= now && now >= progress.last_rotation + engine.schedule.pause;
    // While there is a spare, the active buffer may be a reused one, which is large however little it holds.
    let is_large = buffer.len() >= SMALL_BUFFER || progress.spare.is_some();
    let is_full = buffer.len() >= TARGET_LEN;
    if !(is_full || (is_idle && is_large) || has_waste) {
        return Ok(());
    }
    drop(state);
    let buffer = progress.spare.take().filter(|_| is_full).unwrap_or_else(Buffer::new);
    let next = Journal::open(&engine.folder.join(folder::JOURNALS), generation + 1, buffer)?;
    let mut state = engine.state.lock();
    let full = std::mem::replace(&mut state.active, next);
    Arc::make_mut(&mut state.settled).sealed.push(Arc::new(full));
    drop(state);
    progress.last_rotation = now;
    flush_sealed(engine, progress)?;
    if !is_full {
        progress.spare = None;
        release_memory();
    }
    Ok(())
}

fn sync(engine: &Engine, progress: &mut Progress) -> Result<()> {
    let state = engine.state.lock();
    let (generation, len, file) = (Some(state.active.generation), state.active.len, state.active.file.clone());
    let unflushed: Vec<_> = state.settled.sealed.iter().map(|journal| journal.file.clone()).collect();
    drop(state);
    if (generation, len) == (progress.generation, progress.len) {
        return Ok(());
    }
    unflushed.iter().chain([&file]).try_for_each(|file| file.sync_data())?;
    if generation != progress.generation {
        folder::sync(&engine.folder.join(folder::JOURNALS))?;
    }
    (progress.generation, progress.len, progress.synced) = (generation, len, Instant::now());
    Ok(())
}

fn flush_sealed(engine: &Engine, progress: &mut Progress) -> Result<()> {
    let sealed = engine.settled().sealed.clone();
    for journal in sealed {
        let (now, older) = (row::now(), engine.settled().segments.clone());
        let disk = Disk::under(&engine.folder);
        if !disk.fits(journal.len) && !disk.fits(journal.buffer.live_bytes(now)) {
            return Err(disk_full());
        }
        let (mut rows, filter_entries) = journal.buffer.sorted();
        let generations = journal.generation..journal.generation + 1;
        let outline = Outline { generations, bytes: journal.len, filter_entries };
        let pace = give_way(engine, || engine.state.lock().active.buffer.len() > TARGET_LEN / 4);
        let segment =
            engine.shelf.add(outline, pace, |writer| rows.try_for_each(|row| carry(row, &older, now, writer)))?;
        let mut state = engine.state.lock();
        let settled = Arc::make_mut(&mut state.settled);
        settled.sealed.remove(0);
        settled.segments.push(segment);
        drop(state);
        fs::remove_file(&journal.path)?;
        engine.merge_wanted.notify_one();
        drop(rows);
        progress.spare = Arc::into_inner(journal).map(|journal| journal.buffer.cleared());
    }
    Ok(())
}

pub fn merge_loop(engine: &Engine) {
    let mut outcome = Ok(false);
    loop {
        let mut state = engine.state.lock();
        state.faults.merge = outcome.clone().err();
        match outcome {
            _ if engine.is_stopped() => return,
            Ok(true) => {}
            Ok(false) => drop(engine.merge_wanted.wait_for(&mut state, TICK)),
            Err(_) => drop(engine.merge_wanted.wait_while_for(&mut state, |_| !engine.is_stopped(), RETRY_MERGE_AFTER)),
        }
        drop(state);
        outcome = engine.shelf.sweep().and_then(|()| merge_next(engine));
    }
}

/// Says whether there was anything to do.
fn merge_next(engine: &Engine) -> Result<bool> {
    let (now, segments) = (row::now(), engine.settled().segments.clone());
    let fits = |run: &[Arc<Segment>]| {
        Disk::under(&engine.folder).fits(run.iter().map(|segment| plan::live_bytes(segment, now)).sum())
    };
    let Some(run) = engine.schedule.merges(&segments, now).into_iter().find(|run| fits(&segments[run.clone()])) else {
        return Ok(false);
    };
    let (older, inputs) = (&segments[..run.start], &segments[run.clone()]);
    let outline = Outline {
        generations: inputs[0].summary.generations.start..inputs[inputs.len() - 1].summary.generations.end,
        bytes: inputs.iter().map(|segment| segment.size).sum(),
        filter_entries: inputs.iter().map(|segment| segment.summary.filter_entries).sum(),
    };
    let sources = inputs.iter().rev().map(|segment| segment.all_chunks()).collect::<Result<_>>()?;
    let pace = give_way(engine, || plan::is_behind(&engine.settled().segments));
    let fill = |writer: &mut Writer| merge(sources, &[], |row| carry(row, older, now, writer).map(|()| true));
    let merged = engine.shelf.add(outline, pace, fill)?;
    // A flush only appends, so the run is still where it was.
    let replaced: Vec<_> = Arc::make_mut(&mut engine.state.lock().settled).segments.splice(run, [merged]).collect();
    engine.shelf.retire(replaced);
    release_memory();
    Ok(true)
}

/// Copies a row into a new segment. A dead one is needed only to hide an older row of its name.
#[inline]
fn carry(row: Row, older: &[Arc<Segment>], now: Time, writer: &mut Writer) -> Result<()> {
    if row.expiry > now {
        return writer.add(row);
    }
    let probe = Probe::row(row.name);
    for segment in older {
        if segment.may_hold(probe)? {
            return writer.add(Row::first(&row.removal()).ok_or_else(damaged)?);
        }
    }
    Ok(())
}

/// The allocator returns freed pages only in passing, which on a thread that mostly sleeps may be never.
fn release_memory() {
    mimalloc::collect(true);
}

/// Lets a call that shares this core run every 100 µs or so, unless the work has fallen behind.
fn give_way(engine: &Engine, is_behind: impl Fn() -> bool) -> impl FnMut() -> Result<()> {
    let mut items = 0u32;
    move || {
        if engine.is_stopped() {
            return Err(StoreError::Unavailable("it is closing".into()));
        }
        items = items.wrapping_add(1);
        if items.is_multiple_of(8) && !is_behind() {
            std::thread::yield_now();
        }
        Ok(())
    }
}

//! The store that needs no server.
//!
//! A write is appended to a [`journal`] and kept in a [`buffer`]. A full buffer becomes a [`segment`], which is sorted
//! and written once. Segments are merged as they pile up or expire, on the schedule in [`plan`]. No lock that a call
//! takes is held across a sync, a flush or a merge.
//!
//! Segments are trees of `lsm-tree`, fjall's engine. fjall's own journal is not used, because it syncs while holding
//! the lock that writers need, replays up to 64 MB at start, and refuses all writes once one has found the disk full.

mod buffer;
mod engine;
mod filter;
mod folder;
mod journal;
mod merge;
mod plan;
mod read;
mod row;
mod segment;
mod shelf;
mod upkeep;

use std::{io, path::Path, sync::Arc, thread::JoinHandle, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

use super::{Change, Field, Guard, Key, Page, Store, StoreError};
use engine::Engine;

type Result<T> = std::result::Result<T, StoreError>;

pub fn open(folder: &Path, max_size: u64, retention: Duration) -> Result<Arc<dyn Store>> {
    let engine = Arc::new(Engine::open(folder, max_size, retention).map_err(|error| folder::blame(folder, error))?);
    let mut store = Embedded { engine, threads: Vec::new() };
    for (name, work) in [("store-flush", upkeep::flush_loop as fn(&Engine)), ("store-merge", upkeep::merge_loop)] {
        let engine = store.engine.clone();
        store.threads.push(std::thread::Builder::new().name(name.into()).spawn(move || work(&engine))?);
    }
    Ok(Arc::new(store))
}

struct Embedded {
    engine: Arc<Engine>,
    threads: Vec<JoinHandle<()>>,
}

#[async_trait]
impl Store for Embedded {
    async fn get_many(&self, key: Key, fields: &[Field]) -> Result<Vec<Option<Bytes>>> {
        read::get_many(self.engine.state.lock(), key, fields)
    }

    async fn scan(&self, key: Key, cursor: Option<Bytes>) -> Result<Page> {
        read::scan(self.engine.state.lock(), key, cursor.as_deref())
    }

    async fn write(&self, changes: Vec<Change>) -> Result<()> {
        let batch = self.engine.lock_for_writing().await?.enqueue(&changes)?;
        drop(changes);
        // Every other call that is ready joins the batch, and the first one back commits it.
        tokio::task::yield_now().await;
        self.engine.settle(&batch)
    }

    async fn write_if(&self, key: Key, guard: Guard<'_>, changes: Vec<Change>) -> Result<bool> {
        let mut state = self.engine.lock_for_writing().await?;
        // Queued writes land before this one, so the guard has to see them. Their callers hear of a failure.
        let _ = self.engine.commit(&mut state);
        if !read::holds(&state, key, &guard)? {
            return Ok(false);
        }
        state.enqueue(&changes)?;
        self.engine.commit(&mut state).map(|()| true)
    }

    async fn spend(&self, _: Key, _: Duration, _: u32) -> Result<Option<Duration>> {
        Ok(None)
    }

    fn has_room(&self) -> Result<()> {
        self.engine.has_room()
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn size(&self) -> Option<u64> {
        Some(self.engine.state.lock().size())
    }

    async fn check(&self) -> Result<String> {
        let state = self.engine.state.lock();
        match state.faults.any() {
            Some(fault) => Err(fault.clone()),
            None => Ok(format!("embedded in {}, {}", self.engine.folder.display(), bytesize::ByteSize(state.size()))),
        }
    }

    async fn close(&self) {
        let engine = self.engine.clone();
        let _ = tokio::task::spawn_blocking(move || upkeep::tend_buffers(&engine, true)).await;
    }
}

impl Drop for Embedded {
    /// Waits for the threads, so that the folder can be opened again at once.
    fn drop(&mut self) {
        self.engine.stop();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => disk_full(),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<lsm_tree::Error> for StoreError {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => error.into(),
            other => Self::Unusable(format!("one of its files is damaged ({other})")),
        }
    }
}

fn disk_full() -> StoreError {
    StoreError::Full("its disk has no space left".into())
}

fn damaged() -> StoreError {
    StoreError::Unusable("one of its files is damaged".into())
}

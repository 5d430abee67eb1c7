//! What calls and the background threads share, and the path of a write.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    Result,
    buffer::{Buffer, MAX_LEN, TARGET_LEN},
    folder::{self, Disk},
    journal::{FRAME_HEADER_LEN, Journal},
    plan::Schedule,
    row,
    segment::Segment,
    shelf::Shelf,
    upkeep::Progress,
};
use crate::store::{Change, StoreError};

const LONGEST_WAIT: Duration = Duration::from_millis(1800);
const KEPT_QUEUE_CAPACITY: usize = 256 << 10;

/// How the writes that were queued together ended, once they have.
pub type Batch = Arc<OnceLock<Result<()>>>;

pub struct Engine {
    pub state: Mutex<State>,
    pub flush_wanted: Condvar,
    pub merge_wanted: Condvar,
    /// Held by whoever is flushing.
    pub progress: Mutex<Progress>,
    pub shelf: Shelf,
    pub folder: PathBuf,
    pub schedule: Schedule,
    max_size: u64,
    stopped: AtomicBool,
    _lock: File,
}

pub struct State {
    pub active: Journal,
    pub settled: Arc<Settled>,
    pub faults: Faults,
    pub disk_is_nearly_full: bool,
    /// The next frame.
    queue: Vec<u8>,
    batch: Batch,
}

/// What no write changes any more, so that it can be read without the lock. Both lists are oldest first.
#[derive(Clone)]
pub struct Settled {
    pub sealed: Vec<Arc<Journal>>,
    pub segments: Vec<Arc<Segment>>,
}

/// How each kind of work last failed, until it next succeeds.
#[derive(Default)]
pub struct Faults {
    pub append: Option<StoreError>,
    pub flush: Option<StoreError>,
    pub merge: Option<StoreError>,
}

impl Faults {
    fn of_writing(&self) -> Option<&StoreError> {
        self.append.as_ref().or(self.flush.as_ref())
    }

    pub fn any(&self) -> Option<&StoreError> {
        self.of_writing().or(self.merge.as_ref())
    }
}

impl State {
    pub fn enqueue(&mut self, changes: &[Change]) -> Result<Batch> {
        row::encode(changes, &mut self.queue)?;
        Ok(self.batch.clone())
    }

    pub fn size(&self) -> u64 {
        let sealed = self.settled.sealed.iter().map(|journal| journal.len);
        sealed.chain(self.settled.segments.iter().map(|segment| segment.size)).sum::<u64>() + self.active.len
    }
}

impl Engine {
    pub fn open(folder: &Path, max_size: u64, retention: Duration) -> Result<Self> {
        let lock = folder::claim(folder)?;
        let (shelf, state) = Self::recover(folder)?;
        Ok(Self {
            state: Mutex::new(state),
            flush_wanted: Condvar::new(),
            merge_wanted: Condvar::new(),
            progress: Mutex::new(Progress::new()),
            shelf,
            folder: folder.into(),
            schedule: Schedule::new(retention),
            max_size,
            stopped: AtomicBool::new(false),
            _lock: lock,
        })
    }

    fn recover(folder: &Path) -> Result<(Shelf, State)> {
        let (shelf, segments) = Shelf::open(folder.join(folder::SEGMENTS))?;
        let first = segments.last().map_or(0, |segment| segment.summary.generations.end);
        let journals = folder.join(folder::JOURNALS);
        let mut sealed = Journal::recover(&journals, first)?;
        let state = State {
            active: sealed.pop().map_or_else(|| Journal::open(&journals, first, Buffer::new()), Ok)?,
            settled: Arc::new(Settled { sealed: sealed.into_iter().map(Arc::new).collect(), segments }),
            faults: Faults::default(),
            disk_is_nearly_full: Disk::under(folder).is_nearly_full(),
            queue: vec![0; FRAME_HEADER_LEN],
            batch: Batch::default(),
        };
        Ok((shelf, state))
    }

    /// Waits, without blocking the thread, while writes are too far ahead of the flush.
    pub async fn lock_for_writing(&self) -> Result<MutexGuard<'_, State>> {
        let mut waiting_since = None;
        loop {
            {
                let state = self.state.lock();
                if state.active.buffer.len() + state.queue.len() < MAX_LEN {
                    return Ok(state);
                }
                if let Some(fault) = &state.faults.flush {
                    return Err(fault.clone());
                }
            }
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_WAIT {
                return Err(StoreError::Unavailable("its disk is not keeping up".into()));
            }
            self.flush_wanted.notify_one();
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Commits the batch unless another call has.
    pub fn settle(&self, batch: &Batch) -> Result<()> {
        if let Some(outcome) = batch.get() {
            return outcome.clone();
        }
        let mut state = self.state.lock();
        batch.get().cloned().unwrap_or_else(|| self.commit(&mut state))
    }

    /// Hands everything queued to the operating system in one write.
    pub fn commit(&self, state: &mut State) -> Result<()> {
        if state.queue.len() == FRAME_HEADER_LEN {
            return Ok(());
        }
        let outcome = state.active.append(&mut state.queue).map_err(StoreError::from);
        state.faults.append = outcome.clone().err();
        state.queue.truncate(FRAME_HEADER_LEN);
        state.queue.shrink_to(KEPT_QUEUE_CAPACITY);
        let _ = std::mem::take(&mut state.batch).set(outcome.clone());
        if state.active.buffer.len() >= TARGET_LEN && state.faults.flush.is_none() {
            self.flush_wanted.notify_one();
        }
        outcome
    }

    pub fn has_room(&self) -> Result<()> {
        let state = self.state.lock();
        if let Some(fault) = state.faults.of_writing() {
            Err(fault.clone())
        } else if state.disk_is_nearly_full {
            Err(StoreError::Full("its disk is nearly full".into()))
        } else if state.size() > self.max_size {
            Err(StoreError::Full(format!("it has reached its max_size of {}", ByteSize(self.max_size))))
        } else {
            Ok(())
        }
    }

    pub fn settled(&self) -> Arc<Settled> {
        self.state.lock().settled.clone()
    }

    pub fn stop(&self) {
        // Under the lock, or a thread that is about to wait would miss it.
        let _state = self.state.lock();
        self.stopped.store(true, Relaxed);
        self.flush_wanted.notify_one();
        self.merge_wanted.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }
}

//! What the store's threads share.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arc_swap::ArcSwapOption;
use bytesize::ByteSize;
use parking_lot::Mutex;

use super::{Result, database::Database, runs::Runs};
use crate::store::StoreError;

pub struct Status {
    /// `None` while it is being opened again after a failure.
    pub database: ArcSwapOption<Database>,
    /// Only the writer changes them. No disk is touched while they are locked.
    pub runs: Mutex<Runs>,
    /// Why writes fail, or why new work would not fit.
    pub fault: ArcSwapOption<StoreError>,
    /// What the sweeper last measured, and all that has been put since.
    pub size: AtomicU64,
    max_size: u64,
}

impl Status {
    pub fn new(max_size: u64) -> Arc<Self> {
        Arc::new(Self {
            database: ArcSwapOption::empty(),
            runs: Mutex::default(),
            fault: ArcSwapOption::empty(),
            size: AtomicU64::new(0),
            max_size,
        })
    }

    pub fn database(&self) -> Result<Arc<Database>> {
        self.database.load_full().ok_or_else(|| StoreError::Unavailable("it is being opened again".into()))
    }

    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub fn has_room(&self) -> Result<()> {
        if let Some(fault) = &*self.fault.load() {
            Err(StoreError::clone(fault))
        } else if self.size() > self.max_size {
            Err(StoreError::Full(format!("it has reached its max_size of {}", ByteSize(self.max_size))))
        } else {
            Ok(())
        }
    }
}

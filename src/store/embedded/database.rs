//! The fjall database: its settings, its reads and its errors.

use std::{fs, io, ops::Range, path::Path};

use fjall::{
    CompressionType, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, Readable,
    compaction::Leveled,
    config::{
        BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy, PinningPolicy,
    },
};

use super::{
    Result,
    row::{self, Name, Row, Time},
};
use crate::store::StoreError;

const CACHE_BYTES: u64 = 16 << 20;
/// Up to five are in memory at once, each at about twice this.
pub const MEMTABLE_BYTES: u64 = 8 << 20;
/// About what a memtable becomes. Keys are hashes, so a compaction rewrites the whole of the first level, which is
/// [`FLUSHES_AT_ONCE`] tables.
const TABLE_BYTES: u64 = 4 << 20;
const FLUSHES_AT_ONCE: u8 = 8;
const LEVEL_RATIO: f32 = 8.0;
/// They mostly sleep. After a flush fjall starts one compaction for each, and small tables need several. And its first
/// worker takes none, but spins for as long as all the others are busy.
const WORKERS: usize = 6;

/// One keyspace has all rows, so that one journal orders every write.
pub struct Database {
    rows: fjall::Keyspace,
    database: fjall::Database,
}

impl Database {
    pub fn open(folder: &Path) -> Result<Self> {
        let builder = fjall::Database::builder(folder).cache_size(CACHE_BYTES).max_cached_files(Some(256));
        let database = builder.worker_threads(WORKERS).journal_compression(CompressionType::None).open()?;
        Ok(Self { rows: database.keyspace("rows", settings)?, database })
    }

    /// fjall takes a database without its `version` file for a new one. And it takes a keyspace without its `current`
    /// file for one that it never finished making, and deletes all of it.
    pub fn check_files(folder: &Path) -> Result<()> {
        let missing = |path: &Path| StoreError::Damaged(format!("{} is missing", path.display()));
        if !folder.join("version").try_exists()? {
            return Err(missing(&folder.join("version")));
        }
        let keyspaces = folder.join("keyspaces");
        for keyspace in fs::read_dir(&keyspaces).map_err(|_| missing(&keyspaces))? {
            let keyspace = keyspace?.path();
            if keyspace.is_dir() && !keyspace.join("current").try_exists()? {
                return Err(missing(&keyspace.join("current")));
            }
        }
        Ok(())
    }

    /// Whether or not it has expired.
    pub fn find(&self, name: &[u8]) -> Result<Option<Row>> {
        Ok(self.rows.get(name)?.map(|stored| Row { name: name.into(), stored }))
    }

    pub fn get(&self, name: &[u8], now: Time) -> Result<Option<Row>> {
        Ok(self.find(name)?.filter(|row| row.expiry() > now))
    }

    /// Expired rows too, as of this moment.
    pub fn all_in(&self, names: Range<Name>) -> impl DoubleEndedIterator<Item = Result<Row>> + use<> {
        self.database.snapshot().range(&self.rows, names).map(|row| {
            let (name, stored) = row.into_inner()?;
            Ok(Row { name, stored })
        })
    }

    pub fn unexpired_in(&self, names: Range<Name>, now: Time) -> impl DoubleEndedIterator<Item = Result<Row>> + use<> {
        self.all_in(names).filter(move |row| row.as_ref().map_or(true, |row| row.expiry() > now))
    }

    pub fn commit(&self) -> Commit {
        Commit { batch: self.database.batch(), rows: self.rows.clone(), bytes: 0 }
    }

    pub fn sync(&self) -> Result<()> {
        Ok(self.database.persist(PersistMode::SyncData)?)
    }
}

fn settings() -> KeyspaceCreateOptions {
    let compaction = Leveled::default()
        .with_table_target_size(TABLE_BYTES)
        .with_l0_threshold(FLUSHES_AT_ONCE)
        .with_level_ratio_policy(vec![LEVEL_RATIO]);
    // Indexes and filters are read in parts, through the cache, so memory does not grow with the store.
    KeyspaceCreateOptions::default()
        .max_memtable_size(MEMTABLE_BYTES)
        .compaction_strategy(std::sync::Arc::new(compaction))
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
        .filter_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(false))
        .filter_block_pinning_policy(PinningPolicy::all(false))
        .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(10.0))))
        // Most of a row is hashes and ids.
        .data_block_compression_policy(CompressionPolicy::disabled())
}

/// Rows that are written together or not at all.
pub struct Commit {
    batch: OwnedWriteBatch,
    rows: fjall::Keyspace,
    /// Of the rows that are put.
    pub bytes: u64,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    pub fn put(&mut self, name: &[u8], expiry: Time, value: &[u8]) {
        let stored = row::stored(expiry, value);
        self.bytes += (name.len() + stored.len()) as u64;
        self.batch.insert(&self.rows, name, stored);
    }

    pub fn remove(&mut self, name: &[u8]) {
        self.batch.remove(&self.rows, name);
    }

    /// Returns once the operating system has them.
    pub fn finish(self) -> Result<()> {
        Ok(self.batch.commit()?)
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::Full("its disk has no space left".into())
            }
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => {
                Self::Damaged(format!("one of its files is missing or cut short ({error})"))
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<lsm_tree::Error> for StoreError {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => error.into(),
            other => Self::Damaged(format!("one of its files cannot be read ({other:?})")),
        }
    }
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) => error.into(),
            fjall::Error::Storage(error) => error.into(),
            fjall::Error::Poisoned => Self::Unavailable("a write to its disk has failed".into()),
            fjall::Error::Locked => Self::Unavailable("it is still being read".into()),
            other => Self::Damaged(format!("one of its files cannot be read ({other:?})")),
        }
    }
}

//! The folder of segments, each in a folder of its own: finding, adding and deleting them.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use lsm_tree::{
    AnyTree, Cache, Config, SequenceNumberCounter,
    config::{BlockSizePolicy, CompressionPolicy, FilterPolicy, PartitioningPolicy},
};
use parking_lot::Mutex;

use super::{
    Result, filter, folder,
    segment::{FilterCache, Outline, Segment, Writer},
};

const BLOCK_CACHE_BYTES: u64 = 4 << 20;
/// Enough for ten million tasks.
const FILTER_CACHE_BYTES: usize = 36 << 20;
/// A file that is made last and deleted first.
const WHOLE: &str = "whole";

pub struct Shelf {
    folder: PathBuf,
    /// Replaced by a merge, and perhaps still being read.
    retired: Mutex<Vec<Arc<Segment>>>,
    /// Left by a crash. Deleting a large one would delay the start.
    unfinished: Mutex<Vec<u64>>,
    blocks: Arc<Cache>,
    filters: Arc<FilterCache>,
    next_id: AtomicU64,
}

impl Shelf {
    /// Also gives the segments, oldest first.
    pub fn open(folder: PathBuf) -> Result<(Self, Vec<Arc<Segment>>)> {
        let ids = folder::numbered(&folder)?;
        let shelf = Self {
            folder,
            retired: Mutex::default(),
            unfinished: Mutex::default(),
            blocks: Arc::new(Cache::with_capacity_bytes(BLOCK_CACHE_BYTES)),
            filters: Arc::new(FilterCache::new(FILTER_CACHE_BYTES / filter::PAGE_LEN)),
            next_id: AtomicU64::new(ids.last().map_or(0, |id| id + 1)),
        };
        let mut segments = Vec::<Arc<Segment>>::new();
        // A crash can leave a segment unfinished, or a merge's inputs beside its output.
        for id in ids.into_iter().rev() {
            if !shelf.path(id).join(WHOLE).try_exists()? {
                shelf.unfinished.lock().push(id);
                continue;
            }
            let segment = shelf.load(id, shelf.tree(id)?)?;
            if segments.iter().any(|newer| newer.summary.generations.contains(&segment.summary.generations.start)) {
                shelf.retire([segment]);
            } else {
                segments.push(segment);
            }
        }
        segments.sort_by_key(|segment| segment.summary.generations.start);
        Ok((shelf, segments))
    }

    /// Writes a segment, whole and synced or not at all. `pace` is called between items and may call it off.
    pub fn add(
        &self,
        outline: Outline,
        mut pace: impl FnMut() -> Result<()>,
        fill: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<Arc<Segment>> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let write = || {
            let tree = self.tree(id)?;
            let mut ingestion = tree.ingestion()?;
            let mut put = |key, value: &[u8]| pace().and_then(|()| Ok(ingestion.write(key, value)?));
            let mut writer = Writer::new(outline, &mut put);
            fill(&mut writer)?;
            writer.finish()?;
            ingestion.finish()?;
            File::create(self.path(id).join(WHOLE))?;
            folder::sync(&self.path(id))?;
            folder::sync(&self.folder)?;
            self.load(id, tree)
        };
        write().inspect_err(|_| drop(self.delete(id)))
    }

    pub fn retire(&self, segments: impl IntoIterator<Item = Arc<Segment>>) {
        self.retired.lock().extend(segments);
    }

    /// Deletes what nothing reads any more. Left to the last reader, that would stall a call.
    pub fn sweep(&self) -> Result<()> {
        let unread: Vec<_> = self.retired.lock().extract_if(.., |segment| Arc::strong_count(segment) == 1).collect();
        unread.iter().for_each(|segment| segment.forget_filter());
        let unfinished = std::mem::take(&mut *self.unfinished.lock());
        Ok(unread.iter().map(|segment| segment.id).chain(unfinished).try_for_each(|id| self.delete(id))?)
    }

    fn delete(&self, id: u64) -> io::Result<()> {
        if fs::remove_file(self.path(id).join(WHOLE)).is_ok() {
            folder::sync(&self.path(id))?;
        }
        fs::remove_dir_all(self.path(id))
    }

    fn load(&self, id: u64, tree: AnyTree) -> Result<Arc<Segment>> {
        Segment::load(id, tree, self.filters.clone()).map(Arc::new)
    }

    fn path(&self, id: u64) -> PathBuf {
        self.folder.join(id.to_string())
    }

    fn tree(&self, id: u64) -> lsm_tree::Result<AnyTree> {
        Config::new(self.path(id), SequenceNumberCounter::default(), SequenceNumberCounter::default())
            .use_cache(self.blocks.clone())
            // Each table keeps its file open, and no cache of descriptors holds on to a deleted one.
            .use_descriptor_table(None)
            // Most of a row is hashes.
            .data_block_compression_policy(CompressionPolicy::disabled())
            .data_block_size_policy(BlockSizePolicy::all(filter::PAGE_LEN as u32))
            .filter_policy(FilterPolicy::disabled())
            // So that a start reads, and memory holds, only the top of each index.
            .index_block_partitioning_policy(PartitioningPolicy::all(true))
            .open()
    }
}

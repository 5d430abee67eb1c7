//! The store's folder: its permissions, its format version and the disk under it.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use super::Result;
use crate::store::{StoreError, format};

pub const JOURNALS: &str = "journals";
pub const SEGMENTS: &str = "segments";
const PRIVATE: u32 = 0o700;

/// Creates what is missing, and touches nothing in a store of another format.
/// Other processes are kept out for as long as the returned file is open.
pub fn claim(folder: &Path) -> Result<File> {
    let create = |path: &Path| DirBuilder::new().recursive(true).mode(PRIVATE).create(path);
    create(folder)?;
    // A folder that holds other things, or is someone else's, keeps its mode: the two inside guard the data.
    if fs::read_dir(folder)?.next().is_none() {
        let _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE));
    }
    let mut marker = File::options().read(true).append(true).create(true).open(folder.join("format"))?;
    lock(&marker)?;
    let found = io::read_to_string(&marker)?;
    if found.is_empty() && !folder.join(SEGMENTS).exists() {
        marker.write_all(format!("{}\n", format::VERSION).as_bytes())?;
        marker.sync_all()?;
    } else {
        format::check(found.trim())?;
    }
    if !folder.join(SEGMENTS).exists() || !folder.join(JOURNALS).exists() {
        [JOURNALS, SEGMENTS].iter().try_for_each(|name| create(&folder.join(name)))?;
        sync(folder)?;
    }
    Ok(marker)
}

/// Tries for a moment, since a process that was just killed may not have let go yet.
fn lock(file: &File) -> Result<()> {
    for _ in 0..10 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(30)),
            outcome => return Ok(outcome.map_err(io::Error::from)?),
        }
    }
    Err(StoreError::InUse("another process has it open; gateways can share only a Redis store".into()))
}

/// Makes a folder's list of names survive a power cut.
pub fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The names in a folder that are numbers, in order.
pub fn numbered(folder: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Says which folder could not be opened.
pub fn blame(folder: &Path, error: StoreError) -> StoreError {
    let located = |reason| format!("{}: {reason}", folder.display());
    match error {
        StoreError::Full(reason) => StoreError::Full(located(reason)),
        StoreError::InUse(reason) => StoreError::InUse(located(reason)),
        StoreError::Unavailable(reason) | StoreError::Unusable(reason) => StoreError::Unusable(located(reason)),
    }
}

pub struct Disk {
    pub free: u64,
    /// Kept free of new tasks, for updates and for the rewrites that give space back.
    pub reserve: u64,
}

impl Disk {
    /// A file system that does not tell its size counts as roomy.
    pub fn under(folder: &Path) -> Self {
        match rustix::fs::statvfs(folder) {
            Ok(disk) if disk.f_blocks > 0 => Self {
                free: disk.f_bavail.saturating_mul(disk.f_frsize),
                reserve: (disk.f_blocks.saturating_mul(disk.f_frsize) / 4).min(256 << 20),
            },
            _ => Self { free: u64::MAX, reserve: 0 },
        }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.free < self.reserve
    }

    /// Whether a segment of this size leaves room for the journal to grow meanwhile.
    pub fn fits(&self, bytes: u64) -> bool {
        self.free > bytes + bytes / 8 + (2 * bytes).min(self.reserve / 8) + (64 << 10)
    }
}

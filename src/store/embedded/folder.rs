//! The store's folder: its lock, its permissions, its format marker and the disk under it.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use super::Result;
use crate::store::{StoreError, damage, format};

/// All of format 2 is in here, so that its mode guards the data whatever the mode of the folder around it.
pub const CURRENT: &str = "v2";
pub const DATABASE: &str = "v2/fjall";
pub const RECEIPTS: &str = "v2/receipts";
const MARKER: &str = "format";
const PRIVATE: u32 = 0o700;

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)
}

/// Gives the format marker, which keeps other processes out for as long as it is open. It is empty in a new folder.
pub fn claim(folder: &Path) -> Result<File> {
    create_private(folder)?;
    // A folder that holds other things, or is someone else's, keeps its mode.
    if fs::read_dir(folder)?.next().is_none() {
        let _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE));
    }
    let marker = File::options().read(true).write(true).create(true).truncate(false).open(folder.join(MARKER))?;
    lock(&marker)?;
    Ok(marker)
}

/// One write of two bytes, so a crash leaves either the old marker or the new one.
pub fn mark_current(marker: &File) -> io::Result<()> {
    marker.write_all_at(format!("{}\n", format::VERSION).as_bytes(), 0)?;
    marker.sync_all()
}

pub fn remove(folder: &Path) -> io::Result<()> {
    if folder.try_exists()? { fs::remove_dir_all(folder) } else { Ok(()) }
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

/// Says which folder could not be opened.
pub fn blame(folder: &Path, error: StoreError) -> StoreError {
    let located = |reason| format!("{}: {reason}", folder.display());
    match error {
        StoreError::Full(reason) => StoreError::Full(located(reason)),
        StoreError::InUse(reason) => StoreError::InUse(located(reason)),
        StoreError::Damaged(reason) => StoreError::Damaged(format!("{}. {}", located(reason), damage::REMEDY)),
        StoreError::NotUpgraded => StoreError::NotUpgraded,
        StoreError::Unavailable(reason) | StoreError::Unusable(reason) => StoreError::Unusable(located(reason)),
    }
}

pub struct Disk {
    free: u64,
    /// Kept free of new tasks, for updates and for the compactions that give space back.
    reserve: u64,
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
}

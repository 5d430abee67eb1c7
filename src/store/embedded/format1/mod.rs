//! Brings a folder to the current format: makes a new store, or upgrades one of format 1.
//!
//! The old files are only read. The new store is built beside them, and counts only once the marker says so. So an
//! upgrade that is killed begins again, and until then the release before still opens the folder.

mod files;

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use bytes::Bytes;

use super::{Result, database::Database, folder, receipts::Receipts, status::Status, writer::Writer};
use crate::store::{
    Opening, Purpose, StoreError, damage,
    format::{self, Format},
    upgrade::Upgrade,
};
use files::{FOLDERS, OldStore};

const ROWS_AT_ONCE: usize = 2048;
const BYTES_AT_ONCE: usize = 4 << 20;
/// Where the new store is made, so that one which is half made is never taken for one that has lost its marker.
const DRAFT: &str = "v2.draft";
/// Where the old files are kept if some could not be read. A file of this name in the draft asks for that.
const KEPT: &str = "format-1";

pub fn upgrade_or_create(store: &Path, marker: &File, opening: Opening) -> Result<()> {
    let found = io::read_to_string(marker).unwrap_or_else(|_| "unreadable".into());
    if found.is_empty() {
        create(store, marker)?;
    } else if format::read(found.trim())? == Format::One {
        upgrade(store, marker, opening)?;
    }
    // What follows the marker is done again at each start, in case a crash came between.
    let draft = store.join(DRAFT);
    if draft.join(folder::CURRENT).try_exists()? {
        fs::rename(draft.join(folder::CURRENT), store.join(folder::CURRENT))?;
        folder::sync(store)?;
    }
    if draft.join(KEPT).try_exists()? {
        folder::create_private(&store.join(KEPT))?;
        for old in FOLDERS.iter().filter(|old| store.join(old).exists()) {
            fs::rename(store.join(old), store.join(KEPT).join(old))?;
        }
    }
    Ok(FOLDERS.iter().chain([&DRAFT]).try_for_each(|old| folder::remove(&store.join(old)))?)
}

fn create(store: &Path, marker: &File) -> Result<()> {
    let is_current = store.join(folder::CURRENT).exists();
    if is_current || FOLDERS.iter().any(|old| store.join(old).exists()) {
        let number = if is_current { format::VERSION } else { 1 };
        let remedy = format!("If nothing else was lost, write the number {number} into it");
        return Err(StoreError::Unusable(format!("its file `format` is missing or empty. {remedy}")));
    }
    begin_draft(&store.join(DRAFT))?;
    Ok(folder::mark_current(marker)?)
}

fn begin_draft(draft: &Path) -> Result<()> {
    folder::remove(draft)?;
    folder::create_private(&draft.join(folder::CURRENT))?;
    drop(Database::open(&draft.join(folder::DATABASE))?);
    Receipts::create(&draft.join(folder::RECEIPTS))?;
    for made in [&draft.join(folder::CURRENT), draft, &draft.join("..")] {
        folder::sync(made)?;
    }
    Ok(())
}

fn upgrade(store: &Path, marker: &File, opening: Opening) -> Result<()> {
    if opening.purpose == Purpose::Check {
        return Err(StoreError::NotUpgraded);
    }
    if store.join(folder::CURRENT).try_exists()? {
        let remedy = "If this gateway has used the store, write the number 2 into that file";
        return Err(StoreError::Unusable(format!("its file `format` says 1, but it has files of format 2. {remedy}")));
    }
    let mut upgrade = Upgrade::begin(opening.context_retention);
    let old = OldStore::open(store)?;
    let draft = store.join(DRAFT);
    begin_draft(&draft)?;
    copy(&old, &draft, &mut upgrade).inspect_err(|_| drop(folder::remove(&draft)))?;
    if let Some(loss) = &old.loss {
        damage::report(&format!("{loss}. The rest was upgraded, and the old files are kept in {KEPT}"));
        File::create(draft.join(KEPT))?;
    }
    folder::mark_current(marker)?;
    upgrade.finish();
    Ok(())
}

fn copy(old: &OldStore, draft: &Path, upgrade: &mut Upgrade) -> Result<()> {
    let (mut writer, _) = Writer::open(draft, Status::new(u64::MAX))?;
    let mut new = Vec::new();
    let mut bytes = 0;
    for row in old.rows_from(&[]) {
        let row = row?;
        let mut claims = Vec::new();
        if let Some(key) = upgrade.claims_needed(&row) {
            for claim in old.rows_of(key) {
                let claim = claim?;
                claims.push((claim.field, Bytes::from(claim.value.unwrap_or_default())));
            }
        }
        // The rows come in the order of their keys, which are hashes.
        let progress = f32::from(u16::from_be_bytes([row.key.digest[0], row.key.digest[1]])) / 65536.0;
        bytes += row.size();
        upgrade.convert(row, &claims, &mut new);
        if new.len() >= ROWS_AT_ONCE || bytes >= BYTES_AT_ONCE {
            writer.write_now(std::mem::take(&mut new))?;
            bytes = 0;
            upgrade.report(progress);
        }
    }
    writer.write_now(new)?;
    writer.count_every_run()?;
    writer.sync()
}

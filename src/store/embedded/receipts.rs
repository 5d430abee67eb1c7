//! Notices commits that fjall has lost.
//!
//! fjall takes some damage to its journal for a write that a crash cut short, and drops all that follows without a
//! word. So each commit has a number, and puts a *receipt* with that number among its rows. A small file outside fjall
//! says how many commits there have been. A start then looks for the receipts of all that could still be in a journal.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use xxhash_rust::xxh3::xxh3_64;

use super::{
    Result,
    database::{Commit, Database, MEMTABLE_BYTES},
    row::{self, NEVER, Name, RECEIPTS},
};

/// How many of the latest are kept: those of two memtables full of small commits.
const KEPT: u64 = 2 * MEMTABLE_BYTES / 256;

pub struct Receipts {
    file: File,
    tally: Tally,
}

/// What the file says.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// Losses up to this commit have been reported.
    reported: u64,
    last: u64,
    /// The store's size, which is costly to measure again.
    size: u64,
}

impl Receipts {
    pub fn create(path: &Path) -> Result<()> {
        let receipts = Self { file: File::create(path)?, tally: Tally::default() };
        receipts.save()?;
        receipts.sync()
    }

    /// Also says what has been lost, if anything has. That is found again at each start until it is `acknowledged`.
    pub fn open(path: &Path, database: &Database) -> Result<(Self, Option<String>)> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let stated = read(&file);
        let mut tally = stated.unwrap_or_default();
        let first = tally.reported.max(tally.last.saturating_sub(KEPT - 1)) + 1;
        let expected = first..=tally.last;
        let mut found = 0;
        for receipt in database.all_in(Name::from_slice(&[RECEIPTS])..row::end_of(&[RECEIPTS])) {
            let number = u64::from_be_bytes(receipt?.value().try_into().unwrap_or_default());
            found += u64::from(expected.contains(&number));
            // A crash can come between a commit and the file.
            tally.last = tally.last.max(number);
        }
        let lost = expected.count() as u64 - found;
        let loss = match stated {
            None => {
                Some(format!("{} is missing or damaged, so it is not known whether writes were lost", path.display()))
            }
            Some(_) if lost > 0 => Some(format!(
                "{lost} of its latest commits are lost, to a power cut or to damage. Their tasks are not found"
            )),
            Some(_) => None,
        };
        if stated.is_none() {
            tally.reported = tally.last;
        }
        Ok((Self { file, tally }, loss))
    }

    pub fn acknowledge(&mut self) -> Result<()> {
        self.tally.reported = self.tally.last;
        self.save()
    }

    pub fn size(&self) -> u64 {
        self.tally.size
    }

    pub fn commit(&mut self, mut commit: Commit, size: u64) -> Result<()> {
        let number = self.tally.last + 1;
        let slot = ((number % KEPT) as u32).to_be_bytes();
        commit.put(&[&[RECEIPTS], &slot[..]].concat(), NEVER, &number.to_be_bytes());
        commit.finish()?;
        self.tally = Tally { last: number, size, ..self.tally };
        self.save()
    }

    pub fn sync(&self) -> Result<()> {
        Ok(self.file.sync_data()?)
    }

    fn save(&self) -> Result<()> {
        let Tally { reported, last, size } = self.tally;
        let mut words = [reported, last, size, 0].map(u64::to_be_bytes);
        words[3] = xxh3_64(words[..3].as_flattened()).to_be_bytes();
        Ok(self.file.write_all_at(words.as_flattened(), 0)?)
    }
}

fn read(file: &File) -> Option<Tally> {
    let mut words = [[0; 8]; 4];
    io::Result::ok(file.read_exact_at(words.as_flattened_mut(), 0))?;
    let [reported, last, size, checksum] = words.map(u64::from_be_bytes);
    (checksum == xxh3_64(words[..3].as_flattened())).then_some(Tally { reported, last, size })
}

//! Makes every change to the database, so that a guard and its write are one step. It also recovers from a failure.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::HashSet;
use indexmap::IndexMap;

use super::{
    Result,
    database::{Commit, Database},
    folder::{self, Disk},
    receipts::Receipts,
    request::{Reply, ReplyTo, Write},
    row::{self, Name, Time},
    runs::{self, Group, Runs},
    status::Status,
};
use crate::store::{Change, Guard, Key, StoreError, Table, damage};

/// How many runs are counted at a time, which writes wait behind.
const RUNS_AT_ONCE: usize = 16;

pub struct Writer {
    folder: PathBuf,
    status: Arc<Status>,
    receipts: Receipts,
    /// After one failed write fjall refuses all, until it is opened again.
    failure: Option<StoreError>,
    is_synced: bool,
    /// The groups of lists whose runs are being counted, between writes. The last is first.
    to_count: IndexMap<Group, Vec<Name>>,
    has_written_since_counting: bool,
}

/// The writes that will go into the next commit.
struct Pending {
    commit: Commit,
    waiting: Vec<ReplyTo>,
    /// The keys that it changes, if any guard might have to see that.
    keys: Option<HashSet<Key>>,
    runs_to_count: Vec<Name>,
}

impl Writer {
    /// Also says what the database has lost, if anything.
    pub fn open(folder: &Path, status: Arc<Status>) -> Result<(Self, Option<String>)> {
        let (receipts, loss) = Self::open_database(folder, &status)?;
        status.size.store(receipts.size(), Relaxed);
        let writer = Self {
            folder: folder.to_owned(),
            status,
            receipts,
            failure: None,
            is_synced: true,
            to_count: IndexMap::new(),
            has_written_since_counting: true,
        };
        writer.publish_fault();
        Ok((writer, loss))
    }

    fn open_database(folder: &Path, status: &Status) -> Result<(Receipts, Option<String>)> {
        Database::check_files(&folder.join(folder::DATABASE))?;
        let database = Database::open(&folder.join(folder::DATABASE))?;
        let opened = Receipts::open(&folder.join(folder::RECEIPTS), &database)?;
        let runs = Runs::load(&database)?;
        *status.runs.lock() = runs;
        status.database.store(Some(Arc::new(database)));
        Ok(opened)
    }

    /// A loss has been reported, and need not be again.
    pub fn acknowledge_loss(&mut self) -> Result<()> {
        self.receipts.acknowledge()
    }

    /// Applies the writes in order, in as few commits as their guards allow.
    pub fn apply(&mut self, writes: Vec<(Write, ReplyTo)>) {
        let database = match self.failure.clone().map_or_else(|| self.status.database(), Err) {
            Ok(database) => database,
            Err(error) => return writes.into_iter().for_each(|(_, reply)| drop(reply.send(Err(error.clone())))),
        };
        self.has_written_since_counting = true;
        let has_guards = writes.iter().any(|(write, _)| !matches!(write, Write::Always(_)));
        let mut pending = Pending::new(&database, has_guards);
        for (write, reply) in writes {
            if pending.is_in_the_way_of(&write) {
                let _ = self.commit(&database, std::mem::replace(&mut pending, Pending::new(&database, has_guards)));
            }
            match self.stage(&database, write, &mut pending) {
                Ok(true) => pending.waiting.push(reply),
                refused => drop(reply.send(refused.map(Reply::Written))),
            }
        }
        let _ = self.commit(&database, pending);
    }

    /// For the upgrade, which runs before any other thread does.
    pub fn write_now(&mut self, changes: Vec<Change>) -> Result<()> {
        let database = self.status.database()?;
        let mut pending = Pending::new(&database, false);
        self.stage(&database, Write::Always(changes), &mut pending)?;
        self.commit(&database, pending)
    }

    pub fn count_every_run(&mut self) -> Result<()> {
        let database = self.status.database()?;
        let groups = self.status.runs.lock().groups();
        for group in groups {
            let mut pending = Pending::new(&database, false);
            pending.runs_to_count = self.status.runs.lock().uncounted(group, row::now(), &mut pending.commit);
            self.commit(&database, pending)?;
        }
        Ok(())
    }

    pub fn has_runs_to_count(&self) -> bool {
        !self.to_count.is_empty()
    }

    pub fn count_some_runs(&mut self) {
        let Some((group, mut starts)) = self.to_count.pop() else { return };
        let Some(database) = self.status.database().ok().filter(|_| self.failure.is_none()) else { return };
        let runs_to_count = starts.split_off(starts.len().saturating_sub(RUNS_AT_ONCE));
        let _ = self.commit(&database, Pending { runs_to_count, ..Pending::new(&database, false) });
        if !starts.is_empty() {
            self.to_count.insert(group, starts);
        }
    }

    /// Adds a write to the next commit, unless its guard does not hold.
    fn stage(&mut self, database: &Database, write: Write, pending: &mut Pending) -> Result<bool> {
        let now = row::now();
        let changes = match write {
            Write::Always(changes) => changes,
            Write::If(key, guard, changes) if holds(database, key, &guard, now)? => changes,
            Write::If(..) => return Ok(false),
            Write::Restore(rows) => {
                self.status.has_room()?;
                let absent = |row: Change| {
                    database.get(&row::name(row.key, &row.field), now).map(|found| found.is_none().then_some(row))
                };
                rows.into_iter().map(absent).filter_map(Result::transpose).collect::<Result<_>>()?
            }
            Write::Sweep(names) => {
                for name in names {
                    // It may have been written again since the sweeper saw it.
                    if database.find(&name)?.is_some_and(|row| row.expiry() <= now) {
                        self.stage_row(&name[..].into(), None, pending);
                    }
                }
                Vec::new()
            }
            Write::Recount(group) => {
                if let Ok(group) = Group::try_from(group) {
                    let uncounted = self.status.runs.lock().uncounted(group, now, &mut pending.commit);
                    self.to_count.shift_remove(&group);
                    self.to_count.insert(group, uncounted);
                }
                Vec::new()
            }
            Write::Sync => return self.sync().map(|()| true),
        };
        for Change { key, field, value, lifetime } in changes {
            if let Some(keys) = &mut pending.keys {
                keys.insert(key);
            }
            let name = row::name(key, &field);
            // A finished turn's events can be much of the store, so their going shows before the next sweep.
            if value.is_none() && key.table == Table::Held {
                let freed = database.find(&name).ok().flatten().map_or(0, |row| row.size());
                self.status.size.update(Relaxed, Relaxed, |size| size.saturating_sub(freed));
            }
            self.stage_row(&name, value.as_deref().map(|value| (row::expiry(now, lifetime), value)), pending);
        }
        Ok(true)
    }

    /// Puts a row with this expiry and value, or else removes it.
    fn stage_row(&self, name: &Name, put: Option<(Time, &[u8])>, pending: &mut Pending) {
        if name.first() == Some(&(Table::TaskLists as u8)) {
            pending.runs_to_count.extend(self.status.runs.lock().note(name, put.is_some(), &mut pending.commit));
        }
        match put {
            Some((expiry, value)) => pending.commit.put(name, expiry, value),
            None => pending.commit.remove(name),
        }
    }

    fn commit(&mut self, database: &Database, Pending { commit, waiting, runs_to_count, .. }: Pending) -> Result<()> {
        let outcome = self.finish(commit);
        waiting.into_iter().for_each(|reply| drop(reply.send(outcome.clone().map(|()| Reply::Written(true)))));
        outcome?;
        let mut commit = database.commit();
        for start in runs_to_count {
            let Some((names, writes)) = self.status.runs.lock().extent(&start) else { continue };
            // A run that cannot be read stays uncounted, and whoever reads it meets the error.
            if let Ok(counted) = runs::count(database, names, writes, row::now()) {
                self.status.runs.lock().replace(&start, counted, &mut commit);
            }
        }
        self.finish(commit)
    }

    fn finish(&mut self, commit: Commit) -> Result<()> {
        if commit.is_empty() {
            return Ok(());
        }
        self.is_synced = false;
        let size = self.status.size.fetch_add(commit.bytes, Relaxed) + commit.bytes;
        self.receipts.commit(commit, size).inspect_err(|error| self.fail(error))
    }

    pub fn sync(&mut self) -> Result<()> {
        self.status.database()?.sync().and_then(|()| self.receipts.sync()).inspect_err(|error| self.fail(error))?;
        self.is_synced = true;
        Ok(())
    }

    fn fail(&mut self, error: &StoreError) {
        if self.failure.is_none() {
            // fjall does not pass on why a flush or a compaction failed.
            let is_full = Disk::under(&self.folder).is_nearly_full();
            let error = if is_full { StoreError::Full("its disk has no space left".into()) } else { error.clone() };
            tracing::warn!(event = "store_failed", cause = %error);
            self.failure = Some(error);
            self.publish_fault();
        }
    }

    /// Called about once a second.
    pub fn tend(&mut self) {
        // Until there is room, the failed database is kept: it can still be read.
        if self.failure.is_some() && !Disk::under(&self.folder).is_nearly_full() {
            self.reopen();
        } else if self.failure.is_none() && !self.is_synced {
            let _ = self.sync();
        } else if self.to_count.is_empty() && std::mem::take(&mut self.has_written_since_counting) {
            // A second without a write is a good time to spare the next reader the counting.
            self.to_count.extend(self.status.runs.lock().scattered(row::now()));
        }
        self.publish_fault();
    }

    fn reopen(&mut self) {
        self.status.database.store(None);
        match Self::open_database(&self.folder, &self.status) {
            Ok((receipts, loss)) => {
                self.receipts = receipts;
                self.failure = None;
                if let Some(loss) = loss {
                    damage::report(&loss);
                    let _ = self.receipts.acknowledge();
                }
                tracing::info!(event = "store_recovered");
            }
            Err(error) => {
                error.count();
                self.failure = Some(error);
            }
        }
    }

    fn publish_fault(&self) {
        let is_nearly_full = || Disk::under(&self.folder).is_nearly_full();
        let nearly_full = || is_nearly_full().then(|| StoreError::Full("its disk is nearly full".into()));
        self.status.fault.store(self.failure.clone().or_else(nearly_full).map(Arc::new));
    }
}

impl Pending {
    fn new(database: &Database, has_guards: bool) -> Self {
        let keys = has_guards.then(HashSet::default);
        Self { commit: database.commit(), waiting: Vec::new(), keys, runs_to_count: Vec::new() }
    }

    /// Whether `write` reads something that this changes, and so must wait until this is committed.
    fn is_in_the_way_of(&self, write: &Write) -> bool {
        match write {
            Write::Always(_) | Write::Recount(_) => false,
            Write::If(key, ..) => self.keys.as_ref().is_some_and(|keys| keys.contains(key)),
            Write::Restore(_) | Write::Sweep(_) | Write::Sync => !self.commit.is_empty(),
        }
    }
}

fn holds(database: &Database, key: Key, guard: &Guard, now: Time) -> Result<bool> {
    Ok(match guard {
        Guard::Row(field, expected) => {
            let found = database.get(&row::name(key, field), now)?;
            found.as_ref().map(|row| row.value()) == expected.as_deref()
        }
        Guard::Empty => {
            let start = row::name(key, &[]);
            let end = row::end_of(&start);
            database.unexpired_in(start..end, now).next().transpose()?.is_none()
        }
    })
}

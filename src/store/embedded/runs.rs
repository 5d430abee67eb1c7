//! Lets a long list be counted and read without going through all of it.
//!
//! fjall can only count by reading, and a read also passes over the tombstones of removed entries, of which the group
//! of working tasks has one for each task there has ever been. So a busy group is cut into *runs* of some hundred
//! writes each. A run that has been *counted* knows its entries' number and its last one, so a count skips it, and a
//! read skips the gap after it. A write to a run makes it uncounted again, in the same commit.
//!
//! ```text
//! group |[a b c d] . . . . [m n] . . [x y z . . . . . . . . . . . . .|
//!        counted   gap     counted    uncounted: up to the next run
//! ```

use std::{collections::BTreeMap, ops::Range};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{
    Result,
    database::{Commit, Database},
    row::{self, KEY_LEN, NEVER, Name, RUNS, Time},
};
use crate::store::{Record, decode, encode};

const RUN_LENGTH: u32 = 256;
/// So many uncounted runs are left for a reader to go through.
pub const CHEAP_RUNS: usize = 3;
/// One in so many writes to groups without runs is noted. A group that is noted twice is taken to be busy.
const SAMPLED: u32 = 64;
const MAX_NOTED: usize = 4096;

/// The start of its entries' names: a list's key and a group's byte.
pub type Group = [u8; KEY_LEN + 1];

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// Puts and removals, which bound what reading it costs.
    writes: u32,
    count: Option<Count>,
}

impl Record for Run {}

#[derive(Clone, Serialize, Deserialize)]
struct Count {
    entries: u32,
    /// The name of the last entry.
    last: Name,
    /// The count holds until then.
    first_expiry: Time,
}

#[derive(Default)]
pub struct Runs {
    /// By the name that each starts at. Each group has one at its own name, so that every entry has a run before it.
    groups: HashMap<Group, BTreeMap<Name, Run>>,
    noted: HashSet<Group>,
}

/// How to answer for one group.
#[derive(Default)]
pub struct Plan {
    /// The entries of the runs that need not be read.
    pub counted: u64,
    pub to_count: Vec<Range<Name>>,
    /// The highest first.
    pub to_read: Vec<Range<Name>>,
}

fn group_of(name: &[u8]) -> Option<Group> {
    name.first_chunk().copied()
}

fn uncounted_in(runs: &BTreeMap<Name, Run>, now: Time) -> Vec<Name> {
    runs.iter().filter(|(_, run)| run.valid_count(now).is_none()).map(|(start, _)| start.clone()).collect()
}

fn row_of(start: &[u8]) -> Vec<u8> {
    [&[RUNS], start].concat()
}

impl Run {
    fn valid_count(&self, now: Time) -> Option<&Count> {
        self.count.as_ref().filter(|count| count.first_expiry > now)
    }

    /// Where the names that it may hold end, given where the next run starts.
    fn end(&self, next: &Name) -> Name {
        self.count.as_ref().map_or_else(|| next.clone(), |count| count.last.iter().copied().chain([0]).collect())
    }

    /// The run at a group's own name. It is full, so that an entry starts another.
    fn anchor(group: &Group) -> Self {
        Self { writes: RUN_LENGTH, count: Some(Count { entries: 0, last: group[..].into(), first_expiry: NEVER }) }
    }
}

impl Runs {
    pub fn load(database: &Database) -> Result<Self> {
        let mut runs = Self::default();
        for row in database.all_in(Name::from_slice(&[RUNS])..row::end_of(&[RUNS])) {
            let row = row?;
            let start = Name::from_slice(&row.name[1..]);
            let Some(group) = group_of(&start) else { continue };
            let anchored = || BTreeMap::from([(group[..].into(), Run::anchor(&group))]);
            runs.groups.entry(group).or_insert_with(anchored).insert(start, decode(row.value())?);
        }
        Ok(runs)
    }

    /// Notes a write to the entry `name`. Gives the start of a run that should be counted after the commit.
    pub fn note(&mut self, name: &Name, is_put: bool, commit: &mut Commit) -> Option<Name> {
        let group = group_of(name)?;
        let Some(runs) = self.groups.get_mut(&group) else {
            if self.noted.len() >= MAX_NOTED {
                self.noted.clear();
            }
            let is_busy = fastrand::u32(..SAMPLED) == 0 && !self.noted.insert(group);
            return is_busy.then(|| self.adopt(group, commit));
        };
        let (start, run) = runs.range_mut::<Name, _>(..=name).next_back()?;
        let is_in_gap = run.count.as_ref().is_some_and(|count| *name > count.last);
        if is_in_gap && !is_put {
            return None;
        }
        if is_in_gap && run.writes >= RUN_LENGTH {
            let run = Run { writes: 1, count: None };
            commit.put(&row_of(name), NEVER, &encode(&run));
            runs.insert(name.clone(), run);
            return None;
        }
        run.writes = run.writes.wrapping_add(1);
        if run.count.take().is_some() {
            commit.put(&row_of(start), NEVER, &encode(run));
        }
        run.writes.is_multiple_of(RUN_LENGTH).then(|| start.clone())
    }

    /// Makes a group that has no runs one uncounted run, and gives its start.
    fn adopt(&mut self, group: Group, commit: &mut Commit) -> Name {
        let run = Run { writes: RUN_LENGTH, count: None };
        commit.put(&row_of(&group), NEVER, &encode(&run));
        self.groups.insert(group, BTreeMap::from([(group[..].into(), run)]));
        group[..].into()
    }

    /// The starts of a group's runs that are not counted. A group without runs is given one.
    pub fn uncounted(&mut self, group: Group, now: Time, commit: &mut Commit) -> Vec<Name> {
        let Some(runs) = self.groups.get(&group) else { return vec![self.adopt(group, commit)] };
        uncounted_in(runs, now)
    }

    /// The groups that many uncounted runs make costly to count, with the starts of those.
    pub fn scattered(&self, now: Time) -> impl Iterator<Item = (Group, Vec<Name>)> {
        let groups = self.groups.iter().map(move |(group, runs)| (*group, uncounted_in(runs, now)));
        groups.filter(|(_, uncounted)| uncounted.len() > CHEAP_RUNS)
    }

    pub fn groups(&self) -> Vec<Group> {
        self.groups.keys().copied().collect()
    }

    /// The names that the run at `start` may hold, and its writes.
    pub fn extent(&self, start: &Name) -> Option<(Range<Name>, u32)> {
        let group = group_of(start)?;
        let mut runs = self.groups.get(&group)?.range::<Name, _>(start..);
        let (_, run) = runs.next().filter(|(found, _)| *found == start)?;
        let next = runs.next().map_or_else(|| row::end_of(&group), |(next, _)| next.clone());
        Some((start.clone()..run.end(&next), run.writes))
    }

    /// Puts the runs that [`count`] gave in the place of the one at `start`.
    pub fn replace(&mut self, start: &Name, counted: Vec<(Name, Run)>, commit: &mut Commit) {
        let Some((group, runs)) = group_of(start).and_then(|group| Some((group, self.groups.get_mut(&group)?))) else {
            return;
        };
        commit.remove(&row_of(start));
        runs.remove(start);
        runs.entry(group[..].into()).or_insert_with(|| Run::anchor(&group));
        for (start, run) in counted {
            commit.put(&row_of(&start), NEVER, &encode(&run));
            runs.insert(start, run);
        }
    }

    /// How to count the entries from `wanted.start` up, and to find the highest `limit` within `wanted`.
    pub fn plan(&self, group: &Group, wanted: &Range<Name>, limit: usize, now: Time) -> Plan {
        let mut next = &row::end_of(group);
        let Some(runs) = self.groups.get(group) else {
            return Plan {
                counted: 0,
                to_count: vec![wanted.start.clone()..next.clone()],
                to_read: vec![wanted.clone()],
            };
        };
        let mut plan = Plan::default();
        let mut certain = 0;
        for (start, run) in runs.iter().rev() {
            let from_wanted = || start.max(&wanted.start).clone();
            let whole_count = run.valid_count(now).filter(|_| *start >= wanted.start).map(|count| count.entries);
            match whole_count {
                Some(entries) => plan.counted += u64::from(entries),
                None => plan.to_count.push(from_wanted()..run.end(next)),
            }
            if certain < limit && *start < wanted.end && whole_count != Some(0) {
                let end = run.end(next);
                certain += whole_count.filter(|_| end <= wanted.end).unwrap_or(0) as usize;
                plan.to_read.push(from_wanted()..end.min(wanted.end.clone()));
            }
            if *start <= wanted.start {
                break;
            }
            next = start;
        }
        plan.to_count.retain(|names| !names.is_empty());
        plan
    }
}

/// Reads what was one run, which has had so many `writes`, and cuts it into counted ones.
pub fn count(database: &Database, names: Range<Name>, writes: u32, now: Time) -> Result<Vec<(Name, Run)>> {
    let mut runs = Vec::<(Name, Run)>::new();
    for row in database.unexpired_in(names, now) {
        let row = row?;
        let name = Name::from_slice(&row.name);
        match runs.last_mut().and_then(|(_, run)| run.count.as_mut()).filter(|count| count.entries < RUN_LENGTH) {
            Some(count) => {
                *count =
                    Count { entries: count.entries + 1, last: name, first_expiry: count.first_expiry.min(row.expiry()) }
            }
            None => {
                let count = Count { entries: 1, last: name.clone(), first_expiry: row.expiry() };
                runs.push((name, Run { writes, count: Some(count) }));
            }
        }
    }
    Ok(runs)
}

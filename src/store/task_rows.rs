//! The rows that record a task: one under its id, and an entry in each of two lists.
//!
//! The row under the id is the truth. The entries only order it, and a reader checks each against that row.

use std::{num::NonZero, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Change, Digest, Field, Key, Record, Table, Tag, encode};
use crate::protocol::model::{Id, State};

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: Id,
    /// As the agent knows it.
    pub context: Option<Id>,
    pub replica: Option<NonZero<u64>>,
    pub session: Option<Id>,
    pub state: State,
    /// Microseconds since 1970: of the last status, of the first sight of the task, and of this record.
    pub updated: i64,
    pub since: i64,
    pub written: i64,
    /// What the client calls the context, where the agent knows it by something else.
    pub context_name: Option<Id>,
    /// Its agent no longer knows it. The record stays only so that the id does not become another caller's.
    pub is_forgotten: bool,
}

impl Record for TaskRecord {
    const VERSION: u8 = 2;
}

/// A row of [`Table::Callers`]. Format 1 kept neither name, so they come with the caller's next task at the agent.
#[derive(Default, Serialize, Deserialize)]
pub struct CallerRecord {
    pub caller: Option<Arc<str>>,
    pub agent: Option<Arc<str>>,
}

impl Record for CallerRecord {}

/// One caller at one agent.
#[derive(Clone, Copy)]
pub struct Owner {
    pub caller: Digest,
    /// The digest of the agent's name and the caller, which is that of the list of all their tasks there.
    pub list: Digest,
}

pub fn key_of(task: &str) -> Key {
    Key::new(Table::Tasks, &[task.as_bytes()])
}

/// Orders a list: the time of the task's last status, and then the digest of its key.
pub fn place(updated: i64, task: &[u8]) -> Field {
    // With its sign bit flipped, a signed number sorts as its bytes do.
    let mut place = Field::from_slice(&(updated.cast_unsigned() ^ 1 << 63).to_be_bytes());
    place.extend_from_slice(task);
    place
}

/// The key of the task that a list's entry stands for.
pub fn key_in(entry: &Field) -> Key {
    Key { table: Table::Tasks, digest: entry.last_chunk().copied().unwrap_or_default() }
}

impl Owner {
    /// The task's row. `at_agent` is the tag of the agent's name and the task's id.
    pub fn field(&self, at_agent: Tag) -> Field {
        let mut field = Field::from_slice(&self.caller);
        field.extend_from_slice(&at_agent);
        field
    }

    /// The list of all the owner's tasks, or of those in one context.
    pub fn list_key(&self, context: Option<&str>) -> Key {
        match context {
            Some(context) => Key::new(Table::TaskLists, &[&self.list, context.as_bytes()]),
            None => Key { table: Table::TaskLists, digest: self.list },
        }
    }

    pub fn caller_row(&self, record: &CallerRecord, lifetime: Option<Duration>) -> Change {
        Change::put(Key { table: Table::Callers, digest: self.caller }, &self.list, encode(record), lifetime)
    }

    /// The changes that put `record` in the place of the one that it `replaces`.
    pub fn task_rows(
        &self,
        at_agent: Tag,
        record: &TaskRecord,
        replaces: Option<&TaskRecord>,
        lifetime: Option<Duration>,
    ) -> Vec<Change> {
        let key = key_of(&record.id);
        let mut changes = Vec::with_capacity(5);
        changes.push(Change::put(key, &self.field(at_agent), encode(record), lifetime));
        let entry = record.entry(key);
        if let Some(old) = replaces {
            let old_entry = old.entry(key);
            let stays = |list: &Key| old_entry == entry && self.lists_of(record).any(|new| new == *list);
            changes.extend(self.lists_of(old).filter(|list| !stays(list)).map(|list| Change::remove(list, &old_entry)));
        }
        changes.extend(self.lists_of(record).map(|list| Change::put(list, &entry, Vec::new(), lifetime)));
        changes
    }

    pub fn lists_of(&self, record: &TaskRecord) -> impl Iterator<Item = Key> {
        let of_context = record.context.as_deref().map(|context| self.list_key(Some(context)));
        std::iter::once(self.list_key(None)).chain(of_context).filter(|_| !record.is_forgotten)
    }
}

impl TaskRecord {
    /// Whether a replica has answered for the task. One that was only adopted, or named in a notification, is undated.
    pub fn is_confirmed(&self) -> bool {
        self.written != 0
    }

    /// Its field in a list. `key` is its own.
    pub fn entry(&self, key: Key) -> Field {
        let mut entry = place(self.updated, &key.digest);
        entry.insert(0, self.state as u8);
        entry
    }
}

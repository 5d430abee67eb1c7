//! Who was given each task of an agent, and where it lives.
//!
//! A new task is recorded without a read. So one id may have several owners' rows, which are weighed at a lookup.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use quick_cache::sync::Cache;

use super::{
    SharedOrigins,
    claims::{Claim, Claims, Namespace},
    contexts::{Context, Meaning},
};
use crate::{
    agent::Caller,
    config::Config,
    protocol::model::{Id, State},
    store::{
        Change, Digest, Field, Guard, Key, Retention, Store, StoreError, Tag, decode, digest, encode, now, tag,
        task_rows::{self, CallerRecord, Owner, TaskRecord},
    },
};

const REMEMBERED_CALLERS: usize = 4096;
/// How often a write is tried while others keep changing the same task.
const MAX_RACES: usize = 16;

/// One agent's part of the store.
pub struct Ledger {
    pub store: Arc<dyn Store>,
    pub retention: Retention,
    pub(super) claims: Claims,
    agent: Arc<str>,
    /// When each caller's name was last stored, so that not every task has to store it.
    names_stored: Cache<Digest, i64>,
}

pub(super) struct Recorded {
    pub record: TaskRecord,
    /// No other caller's record of the same id outweighs it.
    pub is_owned: bool,
}

/// What a task's record is thought to take the place of.
#[derive(Clone)]
pub enum Before {
    /// The agent has only just made the task, so nothing is checked.
    New,
    Recorded(Option<TaskRecord>),
}

/// A conversation from before the gateway, and perhaps one of its tasks.
pub struct Adoption {
    pub caller: Arc<Caller>,
    pub context: Id,
    pub task: Option<Id>,
}

impl Ledger {
    pub fn new(store: Arc<dyn Store>, config: &Config, agent: Arc<str>, origins: Arc<SharedOrigins>) -> Arc<Self> {
        Arc::new(Self {
            claims: Claims::new(store.clone(), config, &agent, origins),
            retention: Retention(config.store.retention()),
            names_stored: Cache::new(REMEMBERED_CALLERS),
            store,
            agent,
        })
    }

    pub(super) fn owner(&self, caller: &Digest) -> Owner {
        Owner { caller: *caller, list: digest(&[self.agent.as_bytes(), caller]) }
    }

    fn at_agent(&self, task: &str) -> Tag {
        tag(digest(&[self.agent.as_bytes(), task.as_bytes()]))
    }

    /// Every caller's record of the task at this agent, whose key is `key`.
    async fn records(&self, key: Key) -> Result<Vec<(Field, TaskRecord)>, StoreError> {
        let mut records = Vec::new();
        for (field, row) in self.store.rows(key).await? {
            let record: TaskRecord = decode(&row)?;
            if field.ends_with(&self.at_agent(&record.id)) {
                records.push((field, record));
            }
        }
        Ok(records)
    }

    /// The caller's record of the task with this key.
    ///
    /// An agent that restarts may give an old id to a new task, which is then the later caller's. If the
    /// context is the same too, the agent may have shown one task to two callers, and it is nobody's.
    pub(super) async fn look_up(&self, caller: &Digest, key: Key) -> Result<Option<Recorded>, StoreError> {
        let mut others = self.records(key).await?;
        let Some(own) = others.iter().position(|(field, _)| field.starts_with(caller)) else { return Ok(None) };
        let (_, record) = others.swap_remove(own);
        let is_owned = others.iter().all(|(_, other)| other.since < record.since && other.context != record.context);
        Ok((!record.is_forgotten).then_some(Recorded { record, is_owned }))
    }

    /// The caller's record of a task, whoever else may have one.
    pub async fn recorded(&self, caller: &Digest, task: &str) -> Result<Option<TaskRecord>, StoreError> {
        Ok(self.look_up(caller, task_rows::key_of(task)).await?.map(|found| found.record))
    }

    /// The task, if it is this caller's.
    pub async fn owned(&self, caller: &Digest, task: &str) -> Result<Option<TaskRecord>, StoreError> {
        let found = self.look_up(caller, task_rows::key_of(task)).await?;
        Ok(found.filter(|found| found.is_owned).map(|found| found.record))
    }

    /// Writes a task's record, unless the store has a later one, and with it the `other` rows.
    pub async fn record(
        &self,
        caller: &Digest,
        record: &TaskRecord,
        before: Before,
        mut other: Vec<Change>,
    ) -> Result<(), StoreError> {
        let owner = self.owner(caller);
        let at_agent = self.at_agent(&record.id);
        let rows =
            |replaces: Option<&TaskRecord>| owner.task_rows(at_agent, record, replaces, self.retention.lifetime());
        let Before::Recorded(mut stored) = before else {
            let mut changes = rows(None);
            changes.append(&mut other);
            return self.store.write(changes).await;
        };
        // The old record says which list entries to remove, so it must be the very one that is replaced.
        let key = task_rows::key_of(&record.id);
        let field = owner.field(at_agent);
        let mut row = stored.as_ref().map(|stored| Bytes::from(encode(stored)));
        for _ in 0..MAX_RACES {
            let changes = rows(stored.as_ref()).into_iter().chain(other.iter().cloned()).collect();
            if self.store.write_if(key, Guard::row(&field, row), changes).await? {
                return Ok(());
            }
            row = self.store.get(key, &field).await?;
            stored = row.as_deref().map(decode).transpose()?;
            if stored.as_ref().is_some_and(|stored| stored.written > record.written) {
                return self.store.write(other).await;
            }
        }
        Err(StoreError::Unavailable("too many calls are changing one task".into()))
    }

    /// The row that has the caller's name, if it is time to write it again.
    pub(super) fn name_row(&self, caller: &Caller, now: i64) -> Option<Change> {
        if self.names_stored.get(&caller.id).is_some_and(|stored| !self.retention.is_due(stored, now)) {
            return None;
        }
        self.names_stored.insert(caller.id, now);
        let record = CallerRecord { caller: Some(caller.name.clone()), agent: Some(self.agent.clone()) };
        // It must outlast the tasks and contexts that are written until it is next due.
        let longest = self.retention.lifetime().max(self.claims.retention.lifetime());
        Some(self.owner(&caller.id).caller_row(&record, longest.map(|time| time + Duration::from_hours(1))))
    }

    /// Records a task that is nobody's, with nothing known of it but its context. Any other record takes its place.
    pub async fn record_if_unclaimed(
        &self,
        caller: &Digest,
        task: &Id,
        context: Option<&Id>,
        context_name: Option<Id>,
    ) -> Result<(), StoreError> {
        if !self.records(task_rows::key_of(task)).await?.is_empty() {
            return Ok(());
        }
        let record = TaskRecord {
            id: task.clone(),
            context: context.cloned(),
            replica: None,
            session: None,
            state: State::Unknown,
            // Last in its lists, so that learning its real time cannot move it onto a page that is yet to come.
            updated: 0,
            since: now(),
            written: 0,
            context_name,
            is_forgotten: false,
        };
        self.record(caller, &record, Before::Recorded(None), Vec::new()).await
    }

    /// Takes a task that its agent has forgotten off the caller's lists.
    pub async fn forget(&self, caller: &Digest, record: &TaskRecord) -> Result<(), StoreError> {
        let forgotten = TaskRecord { is_forgotten: true, ..record.clone() };
        self.record(caller, &forgotten, Before::Recorded(Some(record.clone())), Vec::new()).await
    }

    /// The context that a caller means by `name`, if they have it.
    pub async fn context(&self, caller: &Digest, name: &Id) -> Result<Option<Context>, StoreError> {
        Ok(if let Meaning::Own(context) = self.claims.meaning(caller, name).await? { Some(context) } else { None })
    }

    /// Why the conversation cannot be given to this caller, if it cannot.
    pub async fn objection_to(&self, adoption: &Adoption) -> Result<Option<&'static str>, StoreError> {
        let caller = &adoption.caller.id;
        if self.claims.standing(caller, Namespace::Context, &adoption.context).await?.is_foreign {
            return Ok(Some("another caller already has the context"));
        }
        let Some(task) = &adoption.task else { return Ok(None) };
        let records = self.records(task_rows::key_of(task)).await?;
        Ok(records.iter().any(|(field, _)| !field.starts_with(caller)).then_some("another caller already has the task"))
    }

    /// What the caller already has is left as it is.
    pub async fn adopt(&self, Adoption { caller, context, task }: &Adoption) -> Result<(), StoreError> {
        self.store.has_room()?;
        let now = now();
        let mut changes = Vec::from_iter(self.name_row(caller, now));
        if self.claims.standing(&caller.id, Namespace::Context, context).await?.own.is_none() {
            let claim = Claim { written: now, ..Claim::default() };
            changes.push(self.claims.row(&caller.id, Namespace::Context, context, &claim));
        }
        self.store.write(changes).await?;
        match task {
            Some(task) => self.record_if_unclaimed(&caller.id, task, Some(context), None).await,
            None => Ok(()),
        }
    }
}

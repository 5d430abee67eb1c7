//! Who was given each task and context, and where it lives.
//!
//! Ids that an agent makes are recorded without a read, which is what keeps a new task cheap. So one id may
//! have several claims, and they are weighed when it is looked up.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    agent::{Placement, ReplicaId},
    protocol::model::{Id, State},
    store::{Change, Digest, Field, Guard, Key, Retention, Store, StoreError, Table, decode, digest, encode, now},
};

/// Tells one agent's claims on a context from another's.
type Tag = [u8; 8];

/// Each agent's origins. Agents that share one may share its conversations, so they share its contexts too.
#[derive(Default)]
pub struct SharedOrigins(HashMap<Tag, Vec<String>>);

impl SharedOrigins {
    pub fn add(&mut self, agent: &str, origins: Vec<String>) {
        self.0.insert(short(&[agent.as_bytes()]), origins);
    }

    /// An agent that is no longer configured might have been anywhere.
    fn may_share(&self, one: &Tag, other: &[u8]) -> bool {
        let origins = self.0.get(one).zip(Tag::try_from(other).ok().and_then(|other| self.0.get(&other)));
        one == other || origins.is_none_or(|(one, other)| one.iter().any(|origin| other.contains(origin)))
    }
}

fn short(parts: &[&[u8]]) -> Tag {
    (u128::from_le_bytes(digest(parts)) as u64).to_le_bytes()
}

/// A task, in its caller's own list.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: Id,
    pub context: Option<Id>,
    pub replica: Option<ReplicaId>,
    pub session: Option<Id>,
    pub state: State,
    /// Microseconds since 1970: of the last status, of the first sight of it, and of this record.
    pub updated: i64,
    pub since: i64,
    pub written: i64,
}

#[derive(Serialize, Deserialize)]
struct TaskClaim {
    #[serde(with = "postcard::fixint::le")]
    since: i64,
    #[serde(with = "postcard::fixint::le")]
    context: u64,
}

/// A caller's claim on a context. It is kept for ever, so that the context never changes hands.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ContextRecord {
    pub replica: Option<ReplicaId>,
    /// The replica has answered in this context, rather than only been chosen for it.
    pub is_placed: bool,
    pub session: Option<Id>,
    /// The task that waits for input.
    pub waiting: Option<Id>,
}

pub enum Standing {
    Own(ContextRecord),
    /// Another caller has a claim. If this one has too, an agent gave it to both.
    Foreign,
    Unclaimed,
}

/// What a caller may name.
#[derive(Clone, Copy)]
pub enum Namespace {
    Context = 0,
    Cache = 1,
}

/// One agent's part of the store.
pub struct Ledger {
    pub store: Arc<dyn Store>,
    pub retention: Retention,
    agent: Arc<str>,
    tag: Tag,
    shared_origins: Arc<SharedOrigins>,
}

impl Ledger {
    pub fn new(
        store: Arc<dyn Store>,
        retention: Retention,
        agent: Arc<str>,
        shared_origins: Arc<SharedOrigins>,
    ) -> Arc<Self> {
        Arc::new(Self { store, retention, tag: short(&[agent.as_bytes()]), agent, shared_origins })
    }

    fn claims_on(&self, task: &str) -> Key {
        Key::new(Table::TaskClaims, &[self.agent.as_bytes(), task.as_bytes()])
    }

    pub fn tasks_of(&self, caller: &Digest) -> Key {
        Key::new(Table::CallerTasks, &[self.agent.as_bytes(), caller])
    }

    fn claimant(&self, caller: &Digest) -> Field {
        let mut field = [0; _];
        let (who, tag) = field.split_at_mut(caller.len());
        who.copy_from_slice(caller);
        tag.copy_from_slice(&self.tag);
        Field::from_buf(field)
    }

    /// The caller's record of a task, whoever else may have one.
    pub async fn recorded(&self, caller: &Digest, task: &str) -> Result<Option<TaskRecord>, StoreError> {
        self.store.get(self.tasks_of(caller), &self.claims_on(task).digest).await?.as_deref().map(decode).transpose()
    }

    /// The task, if it is this caller's.
    ///
    /// An agent that restarts may give an old id to a new task, which is then the later caller's. If the
    /// context is the same too, the agent may have shown one task to two callers, and it is nobody's.
    pub async fn owned(&self, caller: &Digest, task: &str) -> Result<Option<TaskRecord>, StoreError> {
        let mut own = None;
        let mut others = Vec::new();
        for (claimant, claim) in self.store.rows(self.claims_on(task)).await? {
            let claim: TaskClaim = decode(&claim)?;
            if claimant[..] == caller[..] { own = Some(claim) } else { others.push(claim) }
        }
        let prevails =
            |own: &TaskClaim| others.iter().all(|other| other.since < own.since && other.context != own.context);
        if own.as_ref().is_some_and(prevails) { self.recorded(caller, task).await } else { Ok(None) }
    }

    pub fn record_task(&self, caller: &Digest, record: &TaskRecord, changes: &mut Vec<Change>) {
        let claims = self.claims_on(&record.id);
        let lifetime = self.retention.lifetime();
        let context = xxhash_rust::xxh3::xxh3_64(record.context.as_deref().unwrap_or_default().as_bytes());
        changes.push(Change::put(claims, caller, encode(&TaskClaim { since: record.since, context }), lifetime));
        changes.push(Change::put(self.tasks_of(caller), &claims.digest, encode(record), lifetime));
    }

    /// Records a task that nobody has a claim on, without knowing its replica.
    pub async fn record_if_unclaimed(
        &self,
        caller: &Digest,
        task: &Id,
        context: Option<&Id>,
    ) -> Result<(), StoreError> {
        let id = task.clone();
        let context = context.cloned();
        let now = now();
        let record = TaskRecord {
            id,
            context,
            replica: None,
            session: None,
            state: State::Unknown,
            updated: now,
            since: now,
            written: now,
        };
        let mut changes = Vec::new();
        self.record_task(caller, &record, &mut changes);
        // Each row only if it is not there, so that the send's own, fuller record is never overwritten.
        for change in changes {
            let key = change.key;
            let field = change.field.clone();
            let guard = if key.table == Table::TaskClaims { Guard::Empty } else { Guard::Row(&field, None) };
            if !self.store.write_if(key, guard, vec![change]).await? {
                break;
            }
        }
        Ok(())
    }

    /// Takes a task that its agent has forgotten off the caller's list. The claim stays until it expires.
    pub async fn unlist(&self, caller: &Digest, task: &str) -> Result<(), StoreError> {
        self.store.write(vec![Change::remove(self.tasks_of(caller), &self.claims_on(task).digest)]).await
    }

    /// An agent's database may ignore case and spaces, or parse a UUID, so all such spellings are one name here.
    fn context_key(namespace: Namespace, name: &str) -> Key {
        let key = |name: &[u8]| Key::new(Table::ContextClaims, &[&[namespace as u8], name]);
        match uuid::Uuid::try_parse(name.trim()) {
            Ok(uuid) => key(uuid.as_simple().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes()),
            Err(_) => key(name.trim().to_lowercase().as_bytes()),
        }
    }

    pub fn record_context(&self, caller: &Digest, namespace: Namespace, name: &str, record: &ContextRecord) -> Change {
        Change::put(Self::context_key(namespace, name), &self.claimant(caller), encode(record), None)
    }

    pub async fn standing(&self, caller: &Digest, namespace: Namespace, name: &str) -> Result<Standing, StoreError> {
        let mut standing = Standing::Unclaimed;
        for (claimant, record) in self.store.rows(Self::context_key(namespace, name)).await? {
            let Some((who, tag)) = claimant.split_at_checked(size_of::<Digest>()) else { continue };
            if !self.shared_origins.may_share(&self.tag, tag) {
                continue;
            } else if who != caller {
                return Ok(Standing::Foreign);
            } else if tag == self.tag {
                standing = Standing::Own(decode(&record)?);
            } else if matches!(standing, Standing::Unclaimed) {
                standing = Standing::Own(ContextRecord::default());
            }
        }
        Ok(standing)
    }

    /// Where a context is, if it is this caller's.
    pub async fn placement_of(&self, caller: &Digest, context: &str) -> Result<Option<Placement>, StoreError> {
        Ok(match self.standing(caller, Namespace::Context, context).await? {
            Standing::Own(record) => Some(Placement::on(record.replica)),
            _ => None,
        })
    }

    /// Claims what was just seen to be unclaimed, and says how it stands afterwards.
    pub async fn claim(
        &self,
        caller: &Digest,
        namespace: Namespace,
        name: &str,
        record: ContextRecord,
    ) -> Result<Standing, StoreError> {
        let key = Self::context_key(namespace, name);
        let claim = || vec![self.record_context(caller, namespace, name, &record)];
        if self.store.write_if(key, Guard::Empty, claim()).await? {
            return Ok(Standing::Own(record));
        }
        // Someone was quicker, or the name is in use at another origin. Of two who race here, at most one stays.
        if let taken @ (Standing::Own(_) | Standing::Foreign) = self.standing(caller, namespace, name).await? {
            return Ok(taken);
        }
        self.store.write(claim()).await?;
        let standing = self.standing(caller, namespace, name).await?;
        if matches!(standing, Standing::Foreign) {
            self.store.write(vec![Change::remove(key, &self.claimant(caller))]).await?;
        }
        Ok(standing)
    }
}

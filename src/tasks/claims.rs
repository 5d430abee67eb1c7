//! Who has each context and cache id, under the id that its agent knows it by.
//!
//! Ids that an agent makes are recorded without a read, which is what keeps a new task cheap. So one id may have
//! several claims, and they are weighed when it is looked up.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    agent::ReplicaId,
    config::{ClientContexts, Config},
    protocol::model::Id,
    store::{
        Change, Digest, Field, Guard, Key, Record, Retention, Store, StoreError, Table, Tag, decode, digest, encode,
        now, tag,
    },
};

/// Each agent's origins. Agents that share one may share its conversations, so they share its contexts too.
pub struct SharedOrigins(HashMap<Tag, Vec<String>>);

impl SharedOrigins {
    pub fn of(config: &Config) -> Arc<Self> {
        let agents = config.agents.iter().map(|(name, agent)| (tag_of(name), agent.origins()));
        let groups = config.groups.keys().map(|name| (tag_of(name), Vec::new()));
        Arc::new(Self(agents.chain(groups).collect()))
    }

    /// `None` for an agent that is no longer configured, which might have been anywhere.
    fn are_shared(&self, one: &Tag, other: &Tag) -> Option<bool> {
        let (ones, others) = self.0.get(one).zip(self.0.get(other))?;
        Some(one == other || ones.iter().any(|origin| others.contains(origin)))
    }
}

fn tag_of(text: &str) -> Tag {
    tag(digest(&[text.as_bytes()]))
}

/// What a caller may name.
#[derive(Clone, Copy)]
pub enum Namespace {
    Context = 0,
    Cache = 1,
}

/// A caller's claim.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub replica: Option<ReplicaId>,
    /// The replica has answered in this context, rather than only been chosen for it.
    pub is_placed: bool,
    pub session: Option<Id>,
    /// The task that waits for input.
    pub waiting: Option<Id>,
    /// What the client calls it, where that differs.
    pub name: Option<Id>,
    /// On a derived id that its agent would not take: the context that the agent made in its place.
    pub made: Option<Id>,
    /// Microseconds since 1970.
    pub written: i64,
}

impl Record for Claim {
    const VERSION: u8 = 2;
}

#[derive(Default)]
pub struct Standing {
    pub own: Option<Claim>,
    /// Another caller has a claim. If this one has too, an agent gave it to both.
    pub is_foreign: bool,
}

/// The claims at one agent or group.
///
/// A claim's field is the caller, the agent's tag, and the tag of the id's exact spelling. Where a client may bring an
/// id of its own, the last is left out, and the claim covers every spelling.
pub struct Claims {
    pub(super) store: Arc<dyn Store>,
    pub(super) retention: Retention,
    pub(super) client_contexts: ClientContexts,
    agent: Tag,
    shared_origins: Arc<SharedOrigins>,
}

impl Claims {
    pub fn new(store: Arc<dyn Store>, config: &Config, agent: &str, shared_origins: Arc<SharedOrigins>) -> Self {
        Self {
            store,
            retention: Retention(config.store.context_retention()),
            client_contexts: config.client_contexts_of(agent),
            agent: tag_of(agent),
            shared_origins,
        }
    }

    pub fn are_private(&self) -> bool {
        self.client_contexts == ClientContexts::Private
    }

    fn key(namespace: Namespace, id: &str) -> Key {
        Key::new(Table::Contexts, &[&[namespace as u8], plain_spelling(id).as_bytes()])
    }

    fn field(&self, caller: &Digest, id: &str) -> Field {
        let mut field = Field::from_slice(caller);
        field.extend_from_slice(&self.agent);
        if self.are_private() {
            field.extend_from_slice(&tag_of(id));
        }
        field
    }

    pub fn row(&self, caller: &Digest, namespace: Namespace, id: &str, claim: &Claim) -> Change {
        Change::put(Self::key(namespace, id), &self.field(caller, id), encode(claim), self.retention.lifetime())
    }

    pub async fn standing(&self, caller: &Digest, namespace: Namespace, id: &str) -> Result<Standing, StoreError> {
        let mut standing = Standing::default();
        for (field, row) in self.store.rows(Self::key(namespace, id)).await? {
            let Some((claimant, rest)) = field.split_first_chunk::<{ size_of::<Digest>() }>() else { continue };
            let Some((agent, spelling)) = rest.split_first_chunk() else { continue };
            let is_shared = self.shared_origins.are_shared(&self.agent, agent);
            if claimant != caller {
                standing.is_foreign |= is_shared != Some(false);
                continue;
            }
            // At an agent that was elsewhere, or in another spelling, it may be the id of a caller whose claim is lost.
            let covers_id = match self.are_private() {
                true => is_shared == Some(true) && (spelling.is_empty() || spelling == tag_of(id)),
                false => is_shared != Some(false),
            };
            if !covers_id {
                continue;
            }
            let claim: Claim = decode(&row)?;
            if *agent != self.agent {
                standing.own.get_or_insert(Claim { name: claim.name, made: claim.made, ..Claim::default() });
            } else if standing.own.as_ref().is_none_or(|other| other.written <= claim.written) {
                standing.own = Some(claim);
            }
        }
        Ok(standing)
    }

    /// Claims what was just seen to be nobody's, and says how it stands afterwards.
    pub async fn claim(
        &self,
        caller: &Digest,
        namespace: Namespace,
        id: &str,
        claim: Claim,
    ) -> Result<Standing, StoreError> {
        self.store.has_room()?;
        let claim = Claim { written: now(), ..claim };
        let row = self.row(caller, namespace, id, &claim);
        if self.store.write_if(row.key, Guard::Empty, vec![row.clone()]).await? {
            return Ok(Standing { own: Some(claim), is_foreign: false });
        }
        // Someone was quicker, or the id is in use at another origin. Of two who race here, at most one stays.
        let standing = self.standing(caller, namespace, id).await?;
        if standing.own.is_some() || standing.is_foreign {
            return Ok(standing);
        }
        self.store.write(vec![row.clone()]).await?;
        let mut standing = self.standing(caller, namespace, id).await?;
        if standing.is_foreign {
            self.store.write(vec![Change::remove(row.key, &row.field)]).await?;
            standing.own = None;
        }
        Ok(standing)
    }
}

/// An agent's database may ignore case and spaces, or parse a UUID, so all such spellings of an id share a key.
pub fn plain_spelling(id: &str) -> String {
    uuid::Uuid::try_parse(id.trim()).map_or_else(|_| id.trim().to_lowercase(), |uuid| uuid.simple().to_string())
}

/// The id that an agent is given for a name of this caller's. It needs no record, so it outlives the store.
///
/// Agents keep conversations under it, so it must never change.
pub fn derive(caller: &Digest, namespace: Namespace, name: &str) -> Id {
    let kind: &[u8] = match namespace {
        Namespace::Context => b"context",
        Namespace::Cache => b"cache",
    };
    // Some agents take only a UUID, and some only one of version 4.
    let uuid = uuid::Builder::from_random_bytes(digest(&[kind, caller, name.as_bytes()])).into_uuid();
    (&*uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())).into()
}

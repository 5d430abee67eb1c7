//! Keys are hashes, so text from a caller or an agent never shapes one.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub type Digest = [u8; 16];

/// Names a row within its key. At most 32 bytes.
pub type Field = SmallVec<[u8; 32]>;

/// Hashes several parts so that no other split of the same bytes gives the same result.
pub fn digest(parts: &[&[u8]]) -> Digest {
    let mut joined = SmallVec::<[u8; 128]>::new();
    for part in parts {
        joined.extend_from_slice(&(part.len() as u32).to_le_bytes());
        joined.extend_from_slice(part);
    }
    let mut digest = Digest::default();
    digest.copy_from_slice(&blake3::hash(&joined).as_bytes()[..size_of::<Digest>()]);
    digest
}

/// The first eight bytes of a digest, to tell apart the few things that share a key.
pub(crate) type Tag = [u8; 8];

pub(crate) fn tag(digest: Digest) -> Tag {
    (u128::from_le_bytes(digest) as u64).to_le_bytes()
}

/// The kinds of key. The numbers are part of the store's format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
#[repr(u8)]
pub enum Table {
    /// A task id: a row for each caller who was given it, at each agent.
    Tasks = 1,
    /// A context or cache id as its agent knows it: a row for each caller who has it.
    Contexts = 2,
    /// A caller's tasks at an agent, or those in one context: a list, grouped by state and ordered by time.
    TaskLists = 3,
    /// A held task: its snapshot, its holder and its events.
    Held = 4,
    /// A kind of background work: a row for each piece of it.
    Leases = 5,
    /// A task: a row for each webhook.
    TaskWebhooks = 6,
    /// A webhook: its destination and its queue.
    Webhook = 7,
    /// A relayed file link.
    FileLink = 8,
    /// A caller's conversation with a group: each member's own context.
    GroupContext = 9,
    /// A caller's shared rate.
    Rate = 10,
    /// A caller: a row for each of their lists, with their name and the agent's.
    Callers = 11,
}

impl From<Table> for u8 {
    fn from(table: Table) -> Self {
        table as Self
    }
}

impl TryFrom<u8> for Table {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        use Table::*;
        let all =
            [Tasks, Contexts, TaskLists, Held, Leases, TaskWebhooks, Webhook, FileLink, GroupContext, Rate, Callers];
        all.into_iter().find(|table| *table as u8 == number).ok_or("there is no such table")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub table: Table,
    pub digest: Digest,
}

impl Key {
    pub fn new(table: Table, parts: &[&[u8]]) -> Self {
        Self { table, digest: digest(parts) }
    }
}

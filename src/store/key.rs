//! Keys are hashes, so text from a caller or an agent never shapes one.

use smallvec::SmallVec;

pub type Digest = [u8; 16];

/// Names a row within its key. At most 32 bytes.
pub type Field = SmallVec<[u8; 24]>;

/// Hashes several parts so that no other split of the same bytes gives the same result.
pub fn digest(parts: &[&[u8]]) -> Digest {
    let mut joined = Vec::with_capacity(128);
    for part in parts {
        joined.extend_from_slice(&(part.len() as u32).to_le_bytes());
        joined.extend_from_slice(part);
    }
    let mut digest = Digest::default();
    digest.copy_from_slice(&blake3::hash(&joined).as_bytes()[..size_of::<Digest>()]);
    digest
}

/// The kinds of key. The numbers are part of the store's format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Table {
    /// A task id: a row for each caller who was given it.
    TaskClaims = 1,
    /// A context or cache id: a row for each caller who named it or was given it.
    ContextClaims = 2,
    /// A caller at an agent: a row for each task.
    CallerTasks = 3,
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub table: Table,
    pub digest: Digest,
}

impl Key {
    pub fn new(table: Table, parts: &[&[u8]]) -> Self {
        Self { table, digest: digest(parts) }
    }
}

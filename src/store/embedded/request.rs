//! What the store's threads are asked, and what they answer.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::store::{Change, Field, Guard, Key, Page, Selected, Selection, StoreError};

#[derive(Serialize, Deserialize)]
pub enum Request {
    Read(Read),
    Write(Write),
    Check,
}

#[derive(Serialize, Deserialize)]
pub enum Read {
    Get(Key, Vec<Field>),
    Scan(Key, Option<Bytes>),
    Select(Key, Selection),
}

#[derive(Serialize, Deserialize)]
pub enum Write {
    Always(Vec<Change>),
    If(Key, Guard, Vec<Change>),
    /// Only the rows that are absent.
    Restore(Vec<Change>),
    /// Removes those of the named rows that have expired.
    Sweep(Vec<Vec<u8>>),
    /// Counts what is uncounted in the group of a list with this name.
    Recount(Vec<u8>),
    Sync,
}

impl Write {
    pub fn changes(&self) -> &[Change] {
        match self {
            Self::Always(changes) | Self::If(_, _, changes) | Self::Restore(changes) => changes,
            Self::Sweep(_) | Self::Recount(_) | Self::Sync => &[],
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Values(Vec<Option<Bytes>>),
    Page(Page),
    Selected(Selected),
    /// With whether the guard held.
    Written(bool),
    Description(String),
}

pub type ReplyTo = tokio::sync::oneshot::Sender<Result<Reply, StoreError>>;

//! What outlives a request: rows under hashed keys, embedded or in Redis.
//!
//! A [`Key`] holds any number of rows, each named by a [`Field`] and each with its own expiry. Everything the
//! gateway remembers is built from that, so no task or webhook logic is written once for each backend.

mod embedded;
mod error;
mod format;
mod key;
mod lease;
mod record;
mod redis;
mod retry;

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

pub use error::StoreError;
pub use key::{Digest, Field, Key, Table, digest};
pub use lease::{Lease, Leases};
pub use record::{Retention, decode, encode, now};
pub use retry::retry;

/// Where the store is.
#[derive(Clone, PartialEq)]
pub enum Location {
    Embedded { folder: PathBuf, max_size: u64, retention: Duration },
    Redis(RedisLocation),
}

#[derive(Clone, PartialEq)]
pub struct RedisLocation {
    /// `redis://` or `rediss://`: the server, or the sentinels, or some of the cluster's nodes.
    pub urls: Vec<String>,
    pub topology: Topology,
    pub password: Option<String>,
    /// Trusted in place of the system's roots.
    pub ca_pem: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq)]
pub enum Topology {
    Single,
    Sentinel { master: String, password: Option<String> },
    Cluster,
}

/// Opens the store. Redis need not be up: calls fail until it is.
pub async fn open(location: &Location) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match location {
        Location::Embedded { folder, max_size, retention } => embedded::open(folder, *max_size, *retention)?,
        Location::Redis(location) => redis::open(location).await?,
    })
}

/// One row written or removed.
#[derive(Clone)]
pub struct Change {
    pub key: Key,
    pub field: Field,
    /// `None` removes the row.
    pub value: Option<Vec<u8>>,
    /// `None` keeps the row for ever.
    pub lifetime: Option<Duration>,
}

impl Change {
    pub fn put(key: Key, field: &[u8], value: Vec<u8>, lifetime: Option<Duration>) -> Self {
        Self { key, field: Field::from_slice(field), value: Some(value), lifetime }
    }

    pub fn remove(key: Key, field: &[u8]) -> Self {
        Self { key, field: Field::from_slice(field), value: None, lifetime: None }
    }
}

/// What must hold of a key for a conditional write to go ahead.
pub enum Guard<'a> {
    /// The key has no rows.
    Empty,
    /// The row has this value, or is absent.
    Row(&'a [u8], Option<&'a [u8]>),
}

/// Some of a key's rows, in no stated order. Across pages a row may come twice.
pub struct Page {
    pub rows: Vec<(Field, Bytes)>,
    /// The cursor for the next page, if there may be one.
    pub next: Option<Bytes>,
}

/// An expired row is absent to every call. No call takes more than 2 s.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get_many(&self, key: Key, fields: &[Field]) -> Result<Vec<Option<Bytes>>, StoreError>;

    async fn scan(&self, key: Key, cursor: Option<Bytes>) -> Result<Page, StoreError>;

    /// Once this returns the changes survive the process. Those to one key are applied together.
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError>;

    /// Applies `changes`, all of them to `key`, if the guard holds, and says whether it did.
    async fn write_if(&self, key: Key, guard: Guard<'_>, changes: Vec<Change>) -> Result<bool, StoreError>;

    /// Takes one call from a rate of one every `interval` with a burst, or says how long to wait for it.
    /// Only a shared store counts; the embedded one always allows.
    async fn spend(&self, key: Key, interval: Duration, burst: u32) -> Result<Option<Duration>, StoreError>;

    /// Whether a new task could be recorded, as far as is known without a call.
    fn has_room(&self) -> Result<(), StoreError>;

    /// Whether other gateways use it too.
    fn is_shared(&self) -> bool;

    /// Bytes on disk, where the store is this process's own.
    fn size(&self) -> Option<u64>;

    /// Contacts the store and describes it in a few words.
    async fn check(&self) -> Result<String, StoreError>;

    /// Makes the next start quick. Nothing is lost without it.
    async fn close(&self);
}

impl dyn Store {
    pub async fn get(&self, key: Key, field: &[u8]) -> Result<Option<Bytes>, StoreError> {
        Ok(self.get_many(key, &[Field::from_slice(field)]).await?.pop().flatten())
    }

    /// Every row of a key that is known to have few.
    pub async fn rows(&self, key: Key) -> Result<Vec<(Field, Bytes)>, StoreError> {
        let mut page = self.scan(key, None).await?;
        let mut rows = page.rows;
        while page.next.is_some() {
            page = self.scan(key, page.next).await?;
            rows.append(&mut page.rows);
        }
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        rows.dedup_by(|a, b| a.0 == b.0);
        Ok(rows)
    }
}

//! What outlives a request: rows under hashed keys, embedded or in Redis.
//!
//! A [`Key`] holds rows, each named by a [`Field`] and each with its own expiry. Everything the gateway remembers is
//! built from that, so no task or webhook logic is written once for each backend.

pub(crate) mod backup;
mod damage;
mod embedded;
mod error;
mod format;
mod interface;
mod key;
mod lease;
mod location;
mod record;
mod redis;
mod retry;
pub(crate) mod task_rows;
mod upgrade;

use std::sync::Arc;

pub use error::StoreError;
pub use interface::{Change, Dump, Guard, Page, Portion, Selected, Selection, Store};
pub use key::{Digest, Field, Key, Table, digest};
pub(crate) use key::{Tag, tag};
pub(crate) use lease::{Lease, Leases};
pub use location::{Location, Opening, Purpose, RedisLocation, Topology};
pub(crate) use record::{Record, Retention, decode, encode, now};
pub(crate) use retry::retry;

/// Opens the store. Redis need not be up: calls fail until it is.
pub async fn open(location: &Location, opening: Opening) -> Result<Arc<dyn Store>, StoreError> {
    match location {
        Location::Embedded { folder, max_size, retention } => {
            embedded::open(folder, *max_size, *retention, opening).await
        }
        Location::Redis(location) => redis::open(location, opening).await,
    }
}

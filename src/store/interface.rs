//! What both stores do.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::{Field, Key, StoreError};

/// Just inside the two seconds that a call may take.
pub(super) const CALL_TIME: Duration = Duration::from_millis(1900);

/// One row written or removed.
#[derive(Clone, Serialize, Deserialize)]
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

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Key>() + self.field.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

/// What must hold of a key for a conditional write to go ahead.
#[derive(Clone, Serialize, Deserialize)]
pub enum Guard {
    /// The key has no rows.
    Empty,
    /// The row has this value, or is absent.
    Row(Field, Option<Bytes>),
}

impl Guard {
    pub fn row(field: &[u8], value: Option<Bytes>) -> Self {
        Self::Row(Field::from_slice(field), value)
    }
}

/// Some of a key's rows, in no stated order. Across pages a row may come twice.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<(Field, Bytes)>,
    /// The cursor for the next page, if there may be one.
    pub next: Option<Bytes>,
}

/// Asks for part of a list, which is a key of [`Table::TaskLists`](super::Table::TaskLists).
///
/// A list's rows have no value, and their fields are all of one length. A field's first byte is its *group*, and the
/// rest is its *place*. Places are compared as bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub groups: Vec<u8>,
    /// The lowest place that is wanted.
    pub from: Field,
    /// Only lower places are given, though all are counted.
    pub before: Option<Field>,
    pub limit: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Selected {
    /// Up to `limit` fields, the highest place first.
    pub fields: Vec<Field>,
    /// How many there are in the groups, from `from` up.
    pub total: u64,
}

impl Selected {
    /// `fields` holds the highest of each group.
    pub(super) fn of(mut fields: Vec<Field>, total: u64, selection: &Selection) -> Self {
        fields.sort_unstable_by(|one, other| other[1..].cmp(&one[1..]));
        fields.truncate(selection.limit);
        Self { fields, total }
    }
}

/// Some of all the store's rows, each with the time that it has left.
#[derive(Serialize, Deserialize)]
pub struct Portion {
    pub rows: Vec<Change>,
    /// About how much of the store has been given, from 0 to 1.
    pub progress: f32,
}

pub type Dump = BoxStream<'static, Result<Portion, StoreError>>;

/// An expired row is absent to every call. No call takes more than 2 s, and a write that fails may have been applied.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get_many(&self, key: Key, fields: &[Field]) -> Result<Vec<Option<Bytes>>, StoreError>;

    async fn scan(&self, key: Key, cursor: Option<Bytes>) -> Result<Page, StoreError>;

    /// The only way to read a list. Its cost follows the `limit`, and not the length of the list.
    async fn select(&self, key: Key, selection: Selection) -> Result<Selected, StoreError>;

    /// Once this returns the changes survive the process. Those to one key are applied together.
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError>;

    /// Writes if the guard holds of `key`, and says whether it did. The test and the changes to `key` are one step.
    /// Changes to other keys may follow it.
    async fn write_if(&self, key: Key, guard: Guard, changes: Vec<Change>) -> Result<bool, StoreError>;

    /// Writes those of the rows that the store does not have.
    async fn restore(&self, rows: Vec<Change>) -> Result<(), StoreError>;

    /// Every row: as of one moment if the store is embedded, and otherwise as each key is when it is reached.
    fn dump(&self) -> Dump;

    /// Takes one call from a rate of one every `interval` with a burst, or says how long to wait for it.
    /// Only a shared store counts; the embedded one always allows.
    async fn spend(&self, key: Key, interval: Duration, burst: u32) -> Result<Option<Duration>, StoreError>;

    /// Whether a new task could be recorded, as far as is known without a call.
    fn has_room(&self) -> Result<(), StoreError>;

    /// Whether it was empty when this process opened it.
    fn is_new(&self) -> bool;

    /// Whether other gateways use it too.
    fn is_shared(&self) -> bool;

    /// About how many bytes its rows take, where the store is this process's own.
    fn size(&self) -> Option<u64>;

    /// Contacts the store and describes it in a few words.
    async fn check(&self) -> Result<String, StoreError>;

    /// Makes what has been written survive a power cut, which it otherwise does within about a second.
    async fn sync(&self) -> Result<(), StoreError>;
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

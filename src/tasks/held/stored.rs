//! A held task in the store: a snapshot, and the numbered batches of events since it.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batches::{BatchReader, field_of};
use crate::{
    agent::ReplicaId,
    protocol::{
        Dialect,
        dialect::{Spelling, v1},
        fold::{Fold, task_size},
        json::{Document, Out},
        model::{Event, Id, Task},
        read::Reader,
    },
    store::{Change, Field, Guard, Key, Record, Retention, Store, StoreError, decode, encode, now},
};

const HEAD: &[u8] = b"head";
const SNAPSHOT: &[u8] = b"task";
const NOTES: &[u8] = b"notes";
const STOP: &[u8] = b"stop";

/// How often the store is asked about a task that another gateway holds.
pub const POLL_GAP: Duration = Duration::from_millis(100);

const REMOVED_AT_ONCE: u64 = 1000;
/// How long the batch that settles a task is kept for subscribers at other gateways.
const LAST_BATCH_TIME: Duration = Duration::from_mins(10);

/// A held task's bookkeeping. In a shared store it is also the fencing token: after a task's first write, each is on
/// condition that this has not changed, so a gateway that has lost the task cannot write to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Names the turn that is running, across takeovers.
    pub turn: Option<u64>,
    /// The first batch that the snapshot lacks.
    pub first: u64,
    pub replica: Option<ReplicaId>,
    pub session: Option<Id>,
    /// Microseconds since 1970: when the turn began, and when this was written.
    pub began: i64,
    pub written: i64,
}

impl Record for Head {}

impl Head {
    pub fn is_running(&self) -> bool {
        self.turn.is_some()
    }
}

/// Asks the gateway that holds a turn to stop it.
#[derive(Serialize, Deserialize)]
struct Stop {
    turn: Option<u64>,
}

impl Record for Stop {}

#[derive(Clone, Default)]
pub struct Saved {
    pub head: Head,
    pub task: Task,
    pub notes: Bytes,
    /// The first batch that `task` lacks.
    pub next: u64,
}

#[derive(Clone)]
pub struct StoredTask {
    pub store: Arc<dyn Store>,
    pub key: Key,
    retention: Retention,
    task_time: Duration,
}

impl StoredTask {
    pub fn new(store: Arc<dyn Store>, key: Key, retention: Retention, task_time: Duration) -> Self {
        Self { store, key, retention, task_time }
    }

    pub async fn load(&self) -> Result<Option<Saved>, StoreError> {
        let rows = self.store.get_many(self.key, &[HEAD, SNAPSHOT, NOTES].map(Field::from_slice)).await?;
        let [Some(head), Some(snapshot), notes] = &rows[..] else { return Ok(None) };
        let head: Head = decode(head)?;
        let task = Reader::of_agent(Dialect::V1).task(parse(snapshot)?.root()).map_err(damaged)?;
        let mut saved = Saved { next: head.first, head, task, notes: notes.clone().unwrap_or_default() };
        if saved.head.is_running() {
            let mut fold = Fold::new(saved.task);
            let mut reader = BatchReader::new(self.clone());
            while let batches @ [_, ..] = &mut reader.read(saved.next..u64::MAX).await?[..] {
                saved.next += batches.len() as u64;
                batches.iter_mut().flat_map(std::mem::take).for_each(|event| fold.apply(event));
            }
            saved.task = fold.into_task();
        }
        Ok(Some(saved))
    }

    pub async fn head(&self) -> Result<Option<Head>, StoreError> {
        self.store.get(self.key, HEAD).await?.as_deref().map(decode).transpose()
    }

    /// The rows that stand for the whole task as it is now. They bring `head` up to date.
    pub fn snapshot(&self, head: &mut Head, task: &Task, notes: &Bytes, next: u64) -> Vec<Change> {
        head.first = next;
        head.written = now().max(head.written + 1);
        let mut json = Vec::with_capacity(1024 + task_size(task));
        v1::V1::task(task, &mut Out(&mut json));
        let running = if head.is_running() { self.task_time } else { Duration::ZERO };
        let lifetime = self.retention.lifetime().map(|lifetime| lifetime + running);
        let rows = [(HEAD, encode(head)), (SNAPSHOT, json), (NOTES, notes.to_vec())];
        rows.into_iter().map(|(field, value)| Change::put(self.key, field, value, lifetime)).collect()
    }

    pub fn batch(&self, number: u64, packed: Vec<u8>, is_last: bool) -> Change {
        // A slow subscriber may need a batch for as long as the turn can last, and a successor for longer still.
        let lifetime = if is_last {
            LAST_BATCH_TIME.min(self.retention.0)
        } else {
            self.task_time + self.retention.0.min(Duration::from_hours(24))
        };
        Change::put(self.key, &field_of(number), packed, Some(lifetime))
    }

    pub async fn remove_batches(&self, numbers: Range<u64>) -> Result<(), StoreError> {
        for first in numbers.clone().step_by(REMOVED_AT_ONCE as usize) {
            let some = first..numbers.end.min(first + REMOVED_AT_ONCE);
            self.store.write(some.map(|number| Change::remove(self.key, &field_of(number))).collect()).await?;
        }
        Ok(())
    }

    pub fn notes(&self, notes: &Bytes) -> Change {
        Change::put(
            self.key,
            NOTES,
            notes.to_vec(),
            self.retention.lifetime().map(|lifetime| lifetime + self.task_time),
        )
    }

    /// Writes if the stored head is still `expected`, and says whether it was.
    pub async fn write_over(&self, expected: Option<&Head>, changes: Vec<Change>) -> Result<bool, StoreError> {
        self.store.write_if(self.key, Guard::row(HEAD, expected.map(|head| encode(head).into())), changes).await
    }

    /// Writes `saved` again, with `head` as its head. `None` if someone else has changed the task.
    pub async fn rewrite(&self, mut saved: Saved, mut head: Head) -> Result<Option<Saved>, StoreError> {
        let changes = self.snapshot(&mut head, &saved.task, &saved.notes, saved.next);
        let expected = std::mem::replace(&mut saved.head, head);
        Ok(self.write_over(Some(&expected), changes).await?.then_some(saved))
    }

    /// A task that is read is in use, so its retention starts again.
    pub async fn keep(&self, saved: Saved) -> Saved {
        if saved.head.is_running() || !self.retention.is_due(saved.head.written, now()) {
            return saved;
        }
        self.rewrite(saved.clone(), saved.head.clone()).await.ok().flatten().unwrap_or(saved)
    }

    /// Applies a task's last events, outside any turn.
    pub async fn conclude(&self, mut saved: Saved, events: &[Event]) -> Result<Option<Saved>, StoreError> {
        let mut fold = Fold::new(saved.task);
        events.iter().for_each(|event| fold.apply(event.clone()));
        saved.task = fold.into_task();
        let head = Head { turn: None, ..saved.head.clone() };
        // The number is skipped, which sends any subscriber to the snapshot.
        saved.next += 1;
        self.rewrite(saved, head).await
    }

    pub async fn ask_to_stop(&self, head: &Head) -> Result<(), StoreError> {
        self.store
            .write(vec![Change::put(self.key, STOP, encode(&Stop { turn: head.turn }), Some(self.task_time))])
            .await
    }

    pub async fn is_asked_to_stop(&self, turn: Option<u64>) -> bool {
        self.store
            .get(self.key, STOP)
            .await
            .is_ok_and(|asked| asked.is_some_and(|asked| asked == encode(&Stop { turn })))
    }
}

pub(super) fn parse(row: &Bytes) -> Result<Document, StoreError> {
    Document::parse(row.clone(), usize::MAX).map_err(damaged)
}

pub(super) fn damaged(why: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(format!("a held task cannot be read: {why}"))
}

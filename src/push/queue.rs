//! A hook's notifications, numbered and stored until they are delivered.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Webhooks;
use crate::{
    protocol::{
        Dialect, Error, Reason, binding,
        dialect::{v1, v03},
        fold::{self, Fold},
        json::Out,
        model::{Event, Task},
        read::Reader,
    },
    store::{Change, Field, Guard, Key, Record, decode, encode},
    telemetry::metrics::METRICS,
};

const RANGE: &[u8] = b"queue";
/// The task so far, for a client that is sent it whole.
const TASK: &[u8] = b"task";

const MAX_QUEUED: u64 = 1000;
const MAX_TASK_BYTES: usize = 64 << 20;
/// A notification that has not been delivered by then expires.
const DELIVERY_TIME: Duration = Duration::from_hours(24);
const MAX_RACES: usize = 200;

pub(super) enum Content {
    Bodies(Vec<Vec<u8>>),
    /// To be applied to the task, which is then sent whole.
    Change(Box<Event>),
}

/// The numbers of the queued notifications.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct QueueRange {
    first: u64,
    end: u64,
}

impl Record for QueueRange {}

pub(super) fn count(outcome: &str, notifications: u64) {
    METRICS.webhooks.with_label_values(&[outcome]).inc_by(notifications);
}

/// A notification as a client of this dialect is sent it.
pub(super) fn body(dialect: Dialect, event: &Event) -> Vec<u8> {
    let mut body = Vec::new();
    let write = if dialect == Dialect::V1 { v1::event } else { v03::event };
    write(event, &mut Out(&mut body));
    body
}

fn read_range(row: Option<&Bytes>) -> Result<QueueRange, Error> {
    Ok(row.map(|row| decode(row)).transpose()?.unwrap_or_default())
}

fn contended() -> Error {
    Error::new(Reason::Overloaded, "Too many notifications for this task at once").retry_in(Duration::from_secs(1))
}

impl Webhooks {
    fn lifetime(&self) -> Option<Duration> {
        self.retention.lifetime().map(|lifetime| lifetime + DELIVERY_TIME)
    }

    pub(super) async fn seed(&self, key: Key, task: Task) -> Result<(), Error> {
        Ok(self
            .store
            .write(vec![Change::put(key, TASK, body(Dialect::V03, &Event::Task(task)), self.lifetime())])
            .await?)
    }

    /// Returns once the notifications, and the duty to deliver them, are in the store.
    pub(super) async fn enqueue(&self, key: Key, content: Content) -> Result<(), Error> {
        for _ in 0..MAX_RACES {
            let fields = [RANGE, TASK].map(Field::from_slice);
            let rows =
                self.store.get_many(key, &fields[..if matches!(content, Content::Change(_)) { 2 } else { 1 }]).await?;
            let stored = rows.first().and_then(Option::as_ref);
            let mut range = read_range(stored)?;
            let mut changes = Vec::new();
            let bodies = match &content {
                Content::Bodies(bodies) => bodies.clone(),
                Content::Change(event) => {
                    // A task with one more chunk says all that the one queued before it does, unless that is on its way.
                    if matches!(**event, Event::Artifact(_)) && range.end > range.first + 1 {
                        range.end -= 1;
                    }
                    let whole = changed(rows.get(1).cloned().flatten(), event)?;
                    changes.push(Change::put(key, TASK, whole.clone(), self.lifetime()));
                    vec![whole]
                }
            };
            let added = bodies.len() as u64;
            changes.extend(
                (range.end..)
                    .zip(bodies)
                    .map(|(number, body)| Change::put(key, &number.to_be_bytes(), body, Some(DELIVERY_TIME))),
            );
            range.end += added;
            // The oldest give way, so the last, which says how the task ended, is always kept.
            let dropped = range.first..range.first.max(range.end.saturating_sub(MAX_QUEUED));
            range.first = dropped.end;
            changes.extend(dropped.clone().map(|number| Change::remove(key, &number.to_be_bytes())));
            changes.push(Change::put(key, RANGE, encode(&range), self.lifetime()));
            if self.store.write_if(key, Guard::row(RANGE, stored.cloned()), changes).await? {
                count("queued", added);
                count("dropped", dropped.end - dropped.start);
                return self.wake(key.digest).await;
            }
        }
        Err(contended())
    }

    /// The number of the oldest notification, and its body unless that has expired.
    pub(super) async fn peek(&self, key: Key) -> Result<Option<(u64, Option<Bytes>)>, Error> {
        let range = read_range(self.store.get(key, RANGE).await?.as_ref())?;
        if range.first == range.end {
            return Ok(None);
        }
        Ok(Some((range.first, self.store.get(key, &range.first.to_be_bytes()).await?)))
    }

    pub(super) async fn dequeue(&self, key: Key, number: u64) -> Result<(), Error> {
        for _ in 0..MAX_RACES {
            let stored = self.store.get(key, RANGE).await?;
            let range = read_range(stored.as_ref())?;
            let rest = QueueRange { first: number + 1, ..range };
            let changes = vec![
                Change::remove(key, &number.to_be_bytes()),
                Change::put(key, RANGE, encode(&rest), self.lifetime()),
            ];
            if range.first != number
                || range.first == range.end
                || self.store.write_if(key, Guard::row(RANGE, stored), changes).await?
            {
                return Ok(());
            }
        }
        Err(contended())
    }
}

/// The stored task after an event, as 0.3 writes it.
fn changed(stored: Option<Bytes>, event: &Event) -> Result<Vec<u8>, Error> {
    let document = stored.map(binding::parse_reply).transpose()?;
    let task = document.map(|document| Reader::of_agent(Dialect::V03).task(document.root())).transpose();
    let mut fold = task.map_err(|flaw| flaw.in_reply())?.map(Fold::new).unwrap_or_default();
    match event {
        Event::Message(message) if fold.ids().task.is_none() => fold.apply(Event::Task(fold::task_of(message.clone()))),
        event => fold.apply(event.clone()),
    }
    if fold.size() > MAX_TASK_BYTES {
        return Err(fold::too_large(MAX_TASK_BYTES));
    }
    Ok(body(Dialect::V03, &Event::Task(fold.into_task())))
}

//! Turns the rows of format 1 into those of format 2. Each backend reads its own old files or keys.
//!
//! Format 1's records had no version byte. A task was a row in its caller's list (table 3, under the agent and the
//! caller) and a claim (table 1, under the agent and the task). Only the claim says who the caller is.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde::Deserialize;

use super::{
    Change, Digest, Field, Key, Retention, StoreError, Table, damage, decode, encode,
    lease::LeaseRow,
    tag,
    task_rows::{CallerRecord, Owner, TaskRecord},
};

const REPORT_GAP: Duration = Duration::from_secs(2);

pub struct Upgrade {
    context_retention: Retention,
    /// The caller of each list, by the list's digest.
    callers: HashMap<Digest, Digest>,
    rows: u64,
    unclaimed: u64,
    last_report: Instant,
}

#[derive(Deserialize)]
struct Claim {
    #[serde(with = "postcard::fixint::le")]
    since: i64,
}

impl Upgrade {
    pub fn begin(context_retention: Duration) -> Self {
        tracing::info!(event = "store_upgrading", rows = 0, percent = 0);
        let context_retention = Retention(context_retention);
        Self { context_retention, callers: HashMap::new(), rows: 0, unclaimed: 0, last_report: Instant::now() }
    }

    /// The key whose rows `convert` needs for this one, if any.
    pub fn claims_needed(&self, row: &Change) -> Option<Key> {
        let is_new_list = row.key.table == Table::TaskLists && !self.callers.contains_key(&row.key.digest);
        Some(Key { table: Table::Tasks, digest: row.field[..].try_into().ok().filter(|_| is_new_list)? })
    }

    /// Adds to `new` whatever takes the place of `row`.
    pub fn convert(&mut self, mut row: Change, claims: &[(Field, Bytes)], new: &mut Vec<Change>) {
        self.rows += 1;
        let Some(value) = &mut row.value else { return };
        let is_record = match (row.key.table, &row.field[..]) {
            (Table::Tasks | Table::Rate | Table::Callers, _) => return,
            (Table::Held, field) => matches!(field, b"head" | b"stop" | b"notes") && !value.is_empty(),
            (Table::Webhook, field) => matches!(field, b"hook" | b"queue"),
            _ => true,
        };
        if is_record {
            value.insert(0, 1);
        }
        let converted = match row.key.table {
            Table::TaskLists => self.convert_task(&row, claims, new),
            Table::Leases => convert_lease(row).map(|row| new.push(row)),
            Table::Contexts => {
                new.push(Change { lifetime: self.context_retention.lifetime(), ..row });
                Ok(())
            }
            _ => {
                new.push(row);
                Ok(())
            }
        };
        if let Err(cause) = converted {
            damage::report(&format!("a row of format 1 was left out: {cause}"));
        }
    }

    fn convert_task(
        &mut self,
        row: &Change,
        claims: &[(Field, Bytes)],
        new: &mut Vec<Change>,
    ) -> Result<(), StoreError> {
        let record: TaskRecord = decode(row.value.as_deref().unwrap_or_default())?;
        let list = row.key.digest;
        if !self.callers.contains_key(&list) {
            // A claim and its record were written together, with the same microsecond in both.
            let is_own = |claim: &[u8]| postcard::from_bytes::<Claim>(claim).is_ok_and(|it| it.since == record.since);
            let own: Vec<_> = claims.iter().filter(|(_, claim)| is_own(claim)).collect();
            let Some(caller) = <[_; 1]>::try_from(own).ok().and_then(|[(caller, _)]| caller[..].try_into().ok()) else {
                self.unclaimed += 1;
                return Ok(());
            };
            self.callers.insert(list, caller);
            let lifetime = self.context_retention.lifetime().max(row.lifetime);
            new.push(Owner { caller, list }.caller_row(&CallerRecord::default(), lifetime));
        }
        let owner = Owner { caller: self.callers[&list], list };
        new.extend(owner.task_rows(tag(row.field[..].try_into().unwrap_or_default()), &record, None, row.lifetime));
        Ok(())
    }

    /// `progress` runs from 0 to 1.
    pub fn report(&mut self, progress: f32) {
        if self.last_report.elapsed() >= REPORT_GAP {
            self.last_report = Instant::now();
            tracing::info!(event = "store_upgrading", rows = self.rows, percent = (progress * 100.0).min(99.0) as u8);
        }
    }

    pub fn finish(self) {
        if self.unclaimed > 0 {
            damage::report(&format!("{} tasks of format 1 had no owner, and were left out", self.unclaimed));
        }
        tracing::info!(event = "store_upgraded", rows = self.rows);
    }
}

/// What a lease says of its work is a record inside a record.
fn convert_lease(row: Change) -> Result<Change, StoreError> {
    let mut lease: LeaseRow = decode(row.value.as_deref().unwrap_or_default())?;
    if !lease.about.is_empty() {
        lease.about.insert(0, 1);
    }
    Ok(Change { value: Some(encode(&lease)), ..row })
}

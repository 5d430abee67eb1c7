//! `ListTasks`, from the caller's own records, for every agent.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::{StreamExt, stream};

use super::ledger::{Ledger, TaskRecord};
use crate::{
    agent::{Agent, Answer, Call, Placement},
    protocol::{
        Error, Operation, Reason, fold,
        json::Json,
        model::{Ids, ListQuery, Outcome, Status, Task, TaskPage},
        read::Flaw,
    },
    store::{Digest, decode, encode},
};

const DEFAULT_PAGE_SIZE: u32 = 50;
/// How many unfinished tasks are asked about before filtering, the newest first, and for how long.
const MAX_REFRESHED: usize = 64;
const REFRESH_TIME: Duration = Duration::from_secs(2);
const FETCH_TIME: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 16;
/// A page ends early once it is this large.
const MAX_PAGE_BYTES: usize = 32 << 20;

/// A task's place in the order. The page token is that of the last task given.
type Place = (i64, Digest);

/// The records with the highest places, of however many are offered.
struct Newest {
    records: BTreeMap<Place, TaskRecord>,
    room: usize,
}

impl Newest {
    fn new(room: usize) -> Self {
        Self { records: BTreeMap::new(), room }
    }

    fn offer(&mut self, place: Place, record: &TaskRecord) {
        if self.records.len() < self.room || self.records.first_key_value().is_some_and(|(oldest, _)| *oldest < place) {
            self.records.insert(place, record.clone());
            if self.records.len() > self.room {
                self.records.pop_first();
            }
        }
    }
}

struct Scan {
    /// One more than the page, if there is a next one.
    page: Newest,
    unfinished: Newest,
    total: u64,
}

/// `agent` has all its layers, so each task that is fetched from it is checked and recorded.
pub async fn page(ledger: Arc<Ledger>, agent: Arc<dyn Agent>, call: Call) -> Result<Answer, Error> {
    Lister { ledger, agent }.list(call).await
}

struct Lister {
    ledger: Arc<Ledger>,
    agent: Arc<dyn Agent>,
}

impl Lister {
    async fn list(&self, call: Call) -> Result<Answer, Error> {
        let query = call.request().list.as_deref().cloned().unwrap_or_default();
        let page_size = query.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let read_token = |token: &str| {
            decode::<Place>(&URL_SAFE_NO_PAD.decode(token).ok()?).ok().filter(|place| token == write_token(place))
        };
        let bad_token = || Flaw::new("pageToken", "is not one that the gateway gave").in_request();
        let after = query.page_token.as_deref().map(|token| read_token(token).ok_or_else(bad_token)).transpose()?;

        let mut scan = self.scan(&call, &query, page_size, after).await?;
        // Only before the first page: a task that moved up between two pages would be on neither.
        if after.is_none() && !scan.unfinished.records.is_empty() {
            let records = scan.unfinished.records.into_values().rev();
            let refreshes = stream::iter(records)
                .for_each_concurrent(AT_ONCE, async |record| drop(self.fetch(&call, &record, true).await));
            let _ = tokio::time::timeout(REFRESH_TIME, refreshes).await;
            scan = self.scan(&call, &query, page_size, after).await?;
        }
        let mut records = scan.page.records;
        let has_more = records.len() > page_size as usize && records.pop_first().is_some();
        let last = records.keys().next().filter(|_| has_more);
        let next_page_token = last.map(write_token).unwrap_or_default();

        let deadline = tokio::time::Instant::now() + FETCH_TIME;
        let mut places = records.keys().copied().collect::<Vec<_>>();
        let listed: Vec<_> =
            records.into_values().rev().map(|record| self.listed(&call, &query, record, deadline)).collect();
        let mut listed = stream::iter(listed).buffered(AT_ONCE);
        let include_artifacts = query.include_artifacts;
        let mut page =
            TaskPage { tasks: Vec::new(), next_page_token, page_size, total_size: scan.total, include_artifacts };
        let mut size = 0;
        while let Some((task, place)) = listed.next().await.zip(places.pop()) {
            match task? {
                Some(task) => {
                    size += fold::task_size(&task);
                    page.tasks.push(task);
                }
                None => page.total_size = page.total_size.saturating_sub(1),
            }
            if size > MAX_PAGE_BYTES && !places.is_empty() {
                page.next_page_token = write_token(&place);
                break;
            }
        }
        Ok(Answer::of(Outcome::Tasks(page)))
    }

    async fn scan(&self, call: &Call, query: &ListQuery, page_size: u32, after: Option<Place>) -> Result<Scan, Error> {
        let mut scan =
            Scan { page: Newest::new(page_size as usize + 1), unfinished: Newest::new(MAX_REFRESHED), total: 0 };
        let key = self.ledger.tasks_of(call.caller());
        let mut cursor = None;
        loop {
            let page = self.ledger.store.scan(key, cursor).await?;
            for (field, row) in &page.rows {
                let record: TaskRecord = decode(row)?;
                if call.ids().context.is_some() && record.context != call.ids().context {
                    continue;
                }
                let place = (record.updated, Digest::try_from(&field[..]).unwrap_or_default());
                if !record.state.is_terminal() {
                    scan.unfinished.offer(place, &record);
                }
                let is_recent = query.updated_since.is_none_or(|since| record.updated >= since.as_microsecond());
                if is_recent && query.state.is_none_or(|state| state == record.state) {
                    scan.total += 1;
                    if after.is_none_or(|after| place < after) {
                        scan.page.offer(place, &record);
                    }
                }
            }
            cursor = page.next;
            if cursor.is_none() {
                return Ok(scan);
            }
            tokio::task::yield_now().await;
        }
    }

    /// `None` if the task is gone.
    async fn fetch(&self, call: &Call, record: &TaskRecord, for_state: bool) -> Result<Option<Task>, Error> {
        let mut get = call.related(Operation::Get, Some(record.id.clone()));
        get.placement = Placement::Any;
        get.edit().history_length = if for_state { Some(0) } else { call.request().history_length };
        match self.agent.clone().perform(get).await.and_then(Answer::into_task) {
            Err(error) if error.reason == Reason::TaskNotFound => {
                self.ledger.unlist(call.caller(), &record.id).await?;
                Ok(None)
            }
            fetched => fetched.map(Some),
        }
    }

    /// A task as the page shows it. One whose agent does not answer is shown as it was last seen, and says so.
    async fn listed(
        &self,
        call: &Call,
        query: &ListQuery,
        record: TaskRecord,
        deadline: tokio::time::Instant,
    ) -> Result<Option<Task>, Error> {
        let mut task = match tokio::time::timeout_at(deadline, self.fetch(call, &record, false)).await {
            Ok(Ok(Some(task))) => task,
            Ok(Ok(None)) => return Ok(None),
            Ok(Err(error)) if error.reason.json_rpc_status() == 503 => return Err(error),
            _ => {
                let time = jiff::Timestamp::from_microsecond(record.updated).ok();
                let timestamp = time.map(|time| Json::string(&time.to_string()));
                let status = Status { state: record.state, timestamp, ..Status::default() };
                let metadata = Some(Json::literal(r#"{"a2a-gateway/lastSeen":true}"#));
                Task {
                    ids: Ids { task: Some(record.id), context: record.context },
                    status,
                    metadata,
                    ..Task::default()
                }
            }
        };
        if !query.include_artifacts {
            task.artifacts = Vec::new();
        }
        Ok(Some(task).filter(|task| query.state.is_none_or(|state| state == task.status.state)))
    }
}

fn write_token(place: &Place) -> String {
    URL_SAFE_NO_PAD.encode(encode(place))
}

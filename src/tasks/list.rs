//! `ListTasks`, from the caller's own records, for every agent.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::{StreamExt, future::try_join_all, stream};

use super::{
    Ledger, Owned,
    contexts::Meaning,
    ledger::{Before, Recorded},
    recorder::Known,
};
use crate::{
    agent::{Answer, Call},
    protocol::{
        Error, Operation, Reason, fold,
        json::Json,
        model::{Ids, ListQuery, Outcome, State, Status, Task, TaskPage},
        read::Flaw,
    },
    store::{
        Change, Digest, Field, Key, Selection, StoreError,
        task_rows::{self, TaskRecord},
    },
};

const DEFAULT_PAGE_SIZE: u32 = 50;
/// How many unfinished tasks are asked about before filtering, the newest first, and for how long.
const MAX_REFRESHED: usize = 64;
const REFRESH_TIME: Duration = Duration::from_secs(2);
const FETCH_TIME: Duration = Duration::from_secs(10);
/// A page ends early rather than pass over stale entries without end.
const MAX_SELECTS: usize = 8;
const AT_ONCE: usize = 16;
/// A page ends early once it is this large.
const MAX_PAGE_BYTES: usize = 32 << 20;

/// Some tasks of a list, the latest status first.
struct Found {
    /// Each with its place in the order. A page token is the place of the last task given.
    tasks: Vec<(Field, Recorded)>,
    /// The place after which there may be more.
    more_after: Option<Field>,
    total: u64,
}

/// Each task is fetched through the layers inside `owned`, and recorded.
pub async fn page(owned: Arc<Owned>, call: Call) -> Result<Answer, Error> {
    Lister { ledger: owned.ledger.clone(), owned }.list(call).await
}

struct Lister {
    ledger: Arc<Ledger>,
    owned: Arc<Owned>,
}

impl Lister {
    async fn list(&self, call: Call) -> Result<Answer, Error> {
        let query = call.request().list.as_deref().cloned().unwrap_or_default();
        let page_size = query.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let bad_token = || Flaw::new("pageToken", "is not one that the gateway gave").in_request();
        let before = query.page_token.as_deref().map(|token| read_token(token).ok_or_else(bad_token)).transpose()?;
        let list = self.list_of(&call).await?;
        // Only before the first page: a task that moved up between two pages would be on neither.
        if before.is_none() {
            self.refresh_unfinished(&call, list).await?;
        }
        let selection = Selection {
            groups: groups(|state| query.state.is_none_or(|wanted| wanted == state)),
            from: query.updated_since.map(|since| task_rows::place(since.as_microsecond(), &[])).unwrap_or_default(),
            before,
            limit: page_size as usize,
        };
        let found = self.find(call.caller(), list, selection).await?;
        let next_page_token = found.more_after.as_ref().map(write_token).unwrap_or_default();

        let deadline = tokio::time::Instant::now() + FETCH_TIME;
        let (mut places, records): (Vec<_>, Vec<_>) = found.tasks.into_iter().unzip();
        places.reverse();
        let listed: Vec<_> = records.into_iter().map(|record| self.listed(&call, &query, record, deadline)).collect();
        let mut listed = stream::iter(listed).buffered(AT_ONCE);
        let include_artifacts = query.include_artifacts;
        let mut page =
            TaskPage { tasks: Vec::new(), next_page_token, page_size, total_size: found.total, include_artifacts };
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

    /// The caller's list, or that of the context which the call names. No list has another caller's tasks.
    async fn list_of(&self, call: &Call) -> Result<Key, StoreError> {
        let owner = self.ledger.owner(call.caller());
        let Some(name) = &call.ids().context else { return Ok(owner.list_key(None)) };
        let as_named = owner.list_key(Some(name));
        Ok(match self.ledger.claims.meaning(call.caller(), name).await? {
            Meaning::Own(context) => owner.list_key(Some(&context.id)),
            // A context's claim may be gone, or shared with another caller, while its tasks are still here.
            Meaning::Unused(id) => {
                let count = Selection { groups: groups(|_| true), ..Selection::default() };
                let is_empty = self.ledger.store.select(as_named, count).await?.total == 0;
                if is_empty { owner.list_key(Some(&id)) } else { as_named }
            }
            Meaning::Foreign => as_named,
        })
    }

    async fn refresh_unfinished(&self, call: &Call, list: Key) -> Result<(), StoreError> {
        let unfinished = groups(|state| !state.is_terminal());
        let selection = Selection { groups: unfinished, limit: MAX_REFRESHED, ..Selection::default() };
        let tasks = self.find(call.caller(), list, selection).await?.tasks;
        let refreshes = stream::iter(tasks)
            .for_each_concurrent(AT_ONCE, async |(_, record)| drop(self.fetch(call, &record, true).await));
        let _ = tokio::time::timeout(REFRESH_TIME, refreshes).await;
        Ok(())
    }

    /// Checks each entry against its task's record, and removes any that a reused id or a crash has left behind.
    async fn find(&self, caller: &Digest, list: Key, mut selection: Selection) -> Result<Found, StoreError> {
        let store = &self.ledger.store;
        let wanted = selection.limit;
        let mut found = Found { tasks: Vec::new(), more_after: None, total: 0 };
        for _ in 0..MAX_SELECTS {
            let room = wanted - found.tasks.len();
            // One more shows whether there is a next page.
            selection.limit = room + 1;
            let mut selected = store.select(list, selection.clone()).await?;
            let has_more = selected.fields.len() > room;
            selected.fields.truncate(room);
            let lookups = selected.fields.iter().map(|entry| self.ledger.look_up(caller, task_rows::key_in(entry)));
            let records = try_join_all(lookups).await?;
            let mut stale = Vec::new();
            let mut mislisted = HashMap::new();
            for (entry, record) in selected.fields.iter().zip(records) {
                let is_listed = |record: &TaskRecord| {
                    record.entry(task_rows::key_in(entry)) == *entry
                        && self.ledger.owner(caller).lists_of(record).any(|own| own == list)
                };
                match record {
                    Some(record) if is_listed(&record.record) => found.tasks.push((entry[1..].into(), record)),
                    Some(Recorded { record, .. }) => {
                        stale.push(Change::remove(list, entry));
                        mislisted.insert(task_rows::key_in(entry), record);
                    }
                    // In a cluster the record may be a moment behind its entry.
                    None => selected.total = selected.total.saturating_sub(1),
                }
            }
            found.total = selected.total.saturating_sub(stale.len() as u64);
            found.more_after = selected.fields.last().filter(|_| has_more).map(|entry| entry[1..].into());
            if !stale.is_empty() {
                let _ = self.mend(caller, mislisted.into_values(), stale).await.inspect_err(StoreError::count);
            }
            if !has_more || found.tasks.len() == wanted {
                break;
            }
            selection.before.clone_from(&found.more_after);
        }
        Ok(found)
    }

    /// A crash may have come before a task's new entry was written, so that is written before its old one is removed.
    async fn mend(
        &self,
        caller: &Digest,
        records: impl Iterator<Item = TaskRecord>,
        stale: Vec<Change>,
    ) -> Result<(), StoreError> {
        for record in records {
            self.ledger.record(caller, &record, Before::Recorded(Some(record.clone())), Vec::new()).await?;
        }
        self.ledger.store.write(stale).await
    }

    /// `None` if the task is gone.
    async fn fetch(
        &self,
        call: &Call,
        Recorded { record, is_owned }: &Recorded,
        for_state: bool,
    ) -> Result<Option<Task>, Error> {
        let mut get = call.related(Operation::Get, Some(record.id.clone()));
        get.edit().history_length = if for_state { Some(0) } else { call.request().history_length };
        let fetched = if *is_owned || !self.owned.rules.checks {
            self.owned.pass_on(get, Known { task: Some(record.clone()), ..Known::default() }).await
        } else {
            Err(Error::task_not_found())
        };
        match fetched.and_then(Answer::into_task) {
            Err(error) if error.reason == Reason::TaskNotFound => {
                // Until a replica has answered for the task, this may only have been the wrong one.
                if record.is_confirmed() {
                    self.ledger.forget(call.caller(), record).await?;
                }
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
        recorded: Recorded,
        deadline: tokio::time::Instant,
    ) -> Result<Option<Task>, Error> {
        let mut task = match tokio::time::timeout_at(deadline, self.fetch(call, &recorded, false)).await {
            Ok(Ok(Some(task))) => task,
            Ok(Ok(None)) => return Ok(None),
            Ok(Err(error)) if error.reason.json_rpc_status() == 503 => return Err(error),
            _ => {
                let record = recorded.record;
                let time = jiff::Timestamp::from_microsecond(record.updated).ok().filter(|_| record.updated != 0);
                let timestamp = time.map(|time| Json::string(&time.to_string()));
                let status = Status { state: record.state, timestamp, ..Status::default() };
                let metadata = Some(Json::literal(r#"{"a2a-gateway/lastSeen":true}"#));
                Task {
                    ids: Ids { task: Some(record.id), context: record.context_name.or(record.context) },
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

/// A list has a group for each state.
fn groups(is_wanted: impl Fn(State) -> bool) -> Vec<u8> {
    State::ALL.into_iter().filter(|state| is_wanted(*state)).map(|state| state as u8).collect()
}

fn write_token(place: &Field) -> String {
    URL_SAFE_NO_PAD.encode(place)
}

fn read_token(token: &str) -> Option<Field> {
    let place = Field::from_vec(URL_SAFE_NO_PAD.decode(token).ok()?);
    (place.len() == size_of::<(i64, Digest)>()).then_some(place)
}

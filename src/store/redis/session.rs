//! The store's calls over one connection, each bounded in time.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures_util::{Stream, future::try_join_all};
use indexmap::IndexMap;
use redis::{Cmd, FromRedisValue, InfoDict, RedisError, RedisResult, ToRedisArgs};

use super::{
    Result,
    dial::Connection,
    scripts::{self, Script},
};
use crate::store::{Change, Guard, Key, StoreError, Table, interface::CALL_TIME};

const FIRST_CURSOR: &[u8] = b"0";

/// How the keys of a format are named.
#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    Current,
    Format1,
}

impl Names {
    fn prefix(self) -> &'static str {
        match self {
            Self::Current => "a2a-gateway:v2:",
            Self::Format1 => "a2a-gateway:",
        }
    }

    pub fn of(self, key: Key) -> String {
        format!("{}{}:{}", self.prefix(), key.table as u8, BASE64_URL_SAFE_NO_PAD.encode(key.digest))
    }

    fn read(self, name: &str) -> Option<Key> {
        let (table, digest) = name.strip_prefix(self.prefix())?.split_once(':')?;
        let digest = BASE64_URL_SAFE_NO_PAD.decode(digest).ok()?.try_into().ok()?;
        Some(Key { table: table.parse::<u8>().ok()?.try_into().ok()?, digest })
    }
}

/// On what condition rows are written.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    None,
    Guard(&'a Guard),
    /// Each row, if it is absent.
    Restore,
}

#[derive(Clone)]
pub struct Session {
    pub connection: Connection,
    pub passwords: Arc<[String]>,
}

impl Session {
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.bounded(self.connection.clone().query(command)).await
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        name: String,
        arguments: impl ToRedisArgs,
    ) -> Result<T> {
        self.bounded(script.run(self.connection.clone(), name, arguments)).await
    }

    /// Changes to different keys are written side by side.
    pub async fn write(&self, condition: Condition<'_>, changes: &[Change]) -> Result<()> {
        let mut by_key = IndexMap::<Key, Vec<&Change>>::new();
        changes.iter().for_each(|change| by_key.entry(change.key).or_default().push(change));
        try_join_all(by_key.iter().map(|(&key, changes)| self.write_key(key, condition, changes))).await.map(drop)
    }

    pub async fn write_key(&self, key: Key, condition: Condition<'_>, changes: &[&Change]) -> Result<bool> {
        let guard: (&str, &[u8], &[u8]) = match condition {
            Condition::None => ("none", b"", b""),
            Condition::Restore => ("restore", b"", b""),
            Condition::Guard(Guard::Empty) => ("empty", b"", b""),
            Condition::Guard(Guard::Row(field, None)) => ("absent", field, b""),
            Condition::Guard(Guard::Row(field, Some(value))) => ("equal", field, value),
        };
        let mut rows = Vec::with_capacity(changes.len());
        for Change { field, value, lifetime, .. } in changes {
            let lifetime = match (value, lifetime) {
                (None, _) => 0,
                (Some(_), None) => u64::MAX,
                (Some(_), Some(lifetime)) => u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX),
            };
            rows.push((&field[..], lifetime, value.as_deref().unwrap_or_default()));
        }
        let script = if key.table == Table::TaskLists { &scripts::LIST_WRITE } else { &scripts::WRITE };
        self.run(script, Names::Current.of(key), (guard, rows)).await
    }

    /// Some of a key's rows, and the cursor for more if there may be any.
    pub async fn scan(&self, names: Names, key: Key, cursor: Option<Bytes>) -> Result<(Vec<Change>, Option<Bytes>)> {
        type Reply = (Vec<u8>, Vec<(Vec<u8>, Vec<u8>, i64)>);
        let is_list = key.table == Table::TaskLists && names == Names::Current;
        let script = if is_list { &scripts::LIST_SCAN } else { &scripts::SCAN };
        let (next, rows): Reply = self.run(script, names.of(key), cursor.as_deref().unwrap_or(FIRST_CURSOR)).await?;
        let change = |(field, value, lifetime): (Vec<u8>, _, i64)| {
            Change::put(key, &field, value, lifetime.try_into().ok().map(Duration::from_millis))
        };
        Ok((rows.into_iter().map(change).collect(), (next != FIRST_CURSOR).then(|| next.into())))
    }

    /// All the rows of `keys`, some at a time.
    pub fn rows_of(&self, names: Names, keys: &[Key]) -> impl Stream<Item = Result<Vec<Change>>> {
        try_stream! {
            let mut unfinished: Vec<_> = keys.iter().map(|key| (*key, None)).collect();
            while !unfinished.is_empty() {
                let scans = unfinished.iter().map(|(key, cursor)| self.scan(names, *key, Option::clone(cursor)));
                let (rows, cursors): (Vec<_>, Vec<_>) = try_join_all(scans).await?.into_iter().unzip();
                yield rows.into_iter().flatten().collect();
                let next = unfinished.iter().zip(cursors).filter(|(_, cursor)| cursor.is_some());
                unfinished = next.map(|((key, _), cursor)| (*key, cursor)).collect();
            }
        }
    }

    /// Every key that has rows, some at a time, with the share of the server's keys that has been given.
    pub fn keys(&self, names: Names) -> impl Stream<Item = Result<(Vec<Key>, f32)>> {
        try_stream! {
            let mut connection = self.connection.clone();
            let nodes = self.bounded(connection.nodes()).await?;
            let mut total = 0;
            for node in &nodes {
                total += self.bounded(connection.query_at::<usize>(node, &redis::cmd("DBSIZE"))).await?;
            }
            let mut given = 0;
            for node in &nodes {
                let mut cursor = Some(0u64);
                while let Some(from) = cursor {
                    let pattern = format!("{}[0-9]*", names.prefix());
                    let scan = redis::cmd("SCAN").arg(from).arg("MATCH").arg(pattern).arg("COUNT").arg(100).take();
                    let (next, found): (u64, Vec<String>) = self.bounded(connection.query_at(node, &scan)).await?;
                    cursor = Some(next).filter(|next| *next != 0);
                    given += found.len();
                    let keys = found.iter().filter_map(|name| names.read(name)).filter(|key| key.table != Table::Rate);
                    yield (keys.collect(), given as f32 / total.max(1) as f32);
                }
            }
        }
    }

    /// What each node that takes writes says of itself.
    pub async fn info(&self) -> Result<Vec<InfoDict>> {
        let mut connection = self.connection.clone();
        let mut infos = Vec::new();
        for node in self.bounded(connection.nodes()).await? {
            infos.push(self.bounded(connection.query_at(&node, &redis::cmd("INFO"))).await?);
        }
        Ok(infos)
    }

    async fn bounded<T>(&self, call: impl Future<Output = RedisResult<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(CALL_TIME, call).await.map_err(|_| no_answer())?;
        outcome.map_err(|error| explain(&error, &self.passwords))
    }
}

pub fn explain(error: &RedisError, passwords: &[String]) -> StoreError {
    if error.code() == Some("OOM") {
        return full();
    }
    // A server quotes the arguments of a command that it does not know, AUTH included.
    let text = passwords.iter().fold(error.to_string(), |text, password| text.replace(password, "***"));
    StoreError::Unavailable(format!("Redis: {text}"))
}

pub fn no_answer() -> StoreError {
    StoreError::Unavailable("Redis does not answer".into())
}

pub fn full() -> StoreError {
    StoreError::Full("Redis has reached its maxmemory".into())
}

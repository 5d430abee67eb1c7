//! The store that several gateways share: Redis or Valkey, single, behind Sentinel, or as a Cluster.
//!
//! A key is one hash, and every call is a script on one key, so that it is atomic and works in a cluster.

mod dial;
mod link;
mod scripts;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures_util::future::try_join_all;
use indexmap::IndexMap;
use redis::{FromRedisValue, ToRedisArgs};
use tokio_util::task::AbortOnDropHandle;

use super::{Change, Field, Guard, Key, Page, RedisLocation, Store, StoreError};
use dial::Dialer;
use link::Link;
use scripts::Script;

type Result<T> = std::result::Result<T, StoreError>;

const PREFIX: &str = "a2a-gateway";
/// Lua can pass only so many values to one command.
const FIELDS_PER_CALL: usize = 1000;

pub async fn open(location: &RedisLocation) -> Result<Arc<dyn Store>> {
    let (link, watcher) = Link::start(Dialer::new(location)?, location).await?;
    Ok(Arc::new(Redis { link, _watcher: watcher }))
}

struct Redis {
    link: Arc<Link>,
    _watcher: AbortOnDropHandle<()>,
}

impl Redis {
    async fn run<T: FromRedisValue>(&self, script: &Script, key: Key, arguments: impl ToRedisArgs) -> Result<T> {
        let name = format!("{PREFIX}:{}:{}", key.table as u8, BASE64_URL_SAFE_NO_PAD.encode(key.digest));
        self.link.call(|connection| script.run(connection, name, arguments)).await
    }

    async fn apply(&self, key: Key, guard: Option<Guard<'_>>, changes: &[Change]) -> Result<bool> {
        let guard: (&str, &[u8], &[u8]) = match guard {
            None => ("none", b"", b""),
            Some(Guard::Empty) => ("empty", b"", b""),
            Some(Guard::Row(field, None)) => ("absent", field, b""),
            Some(Guard::Row(field, Some(value))) => ("equal", field, value),
        };
        let rows: Vec<_> = changes
            .iter()
            .map(|Change { field, value, lifetime, .. }| {
                let lifetime = match (value, lifetime) {
                    (None, _) => 0,
                    (Some(_), None) => u64::MAX,
                    (Some(_), Some(lifetime)) => u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX),
                };
                (&field[..], lifetime, value.as_deref().unwrap_or_default())
            })
            .collect();
        self.run(&scripts::WRITE, key, (guard, rows)).await
    }
}

#[async_trait]
impl Store for Redis {
    async fn get_many(&self, key: Key, fields: &[Field]) -> Result<Vec<Option<Bytes>>> {
        let calls = fields.chunks(FIELDS_PER_CALL).map(|fields| {
            let fields: Vec<&[u8]> = fields.iter().map(|field| &field[..]).collect();
            self.run::<Vec<Option<Vec<u8>>>>(&scripts::GET, key, fields)
        });
        Ok(try_join_all(calls).await?.into_iter().flatten().map(|value| value.map(Bytes::from)).collect())
    }

    async fn scan(&self, key: Key, cursor: Option<Bytes>) -> Result<Page> {
        type Reply = (Vec<u8>, Vec<Vec<u8>>, Vec<Vec<u8>>);
        let (next, fields, values): Reply = self.run(&scripts::SCAN, key, cursor.as_deref().unwrap_or(b"0")).await?;
        Ok(Page {
            rows: fields.into_iter().zip(values).map(|(field, value)| (field.into(), value.into())).collect(),
            next: (next != b"0").then(|| next.into()),
        })
    }

    async fn write(&self, changes: Vec<Change>) -> Result<()> {
        let mut by_key = IndexMap::<Key, Vec<Change>>::new();
        for change in changes {
            by_key.entry(change.key).or_default().push(change);
        }
        try_join_all(by_key.iter().map(|(&key, changes)| self.apply(key, None, changes))).await.map(drop)
    }

    async fn write_if(&self, key: Key, guard: Guard<'_>, changes: Vec<Change>) -> Result<bool> {
        self.apply(key, Some(guard), &changes).await
    }

    async fn spend(&self, key: Key, interval: Duration, burst: u32) -> Result<Option<Duration>> {
        let wait: u64 = self.run(&scripts::SPEND, key, (interval.as_micros().to_string(), burst.max(1))).await?;
        Ok((wait > 0).then(|| Duration::from_micros(wait)))
    }

    fn has_room(&self) -> Result<()> {
        self.link.has_room()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn size(&self) -> Option<u64> {
        None
    }

    async fn check(&self) -> Result<String> {
        let nodes = self.link.call(|connection| connection.info()).await?;
        let mut policies = nodes.iter().filter_map(|node| node.get::<String>("maxmemory_policy"));
        // The volatile policies count too: most keys here have a lifetime.
        if let Some(policy) = policies.find(|policy| policy != "noeviction") {
            return Err(StoreError::Unusable(format!(
                "Redis evicts keys (maxmemory-policy is {policy}), which would lose tasks; set it to noeviction"
            )));
        }
        let fact = |name| nodes.first().and_then(|node| node.get::<String>(name));
        let server = match fact("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", fact("redis_version").unwrap_or_default()),
        };
        Ok(if nodes.len() > 1 { format!("{server}, {} nodes", nodes.len()) } else { server })
    }

    async fn close(&self) {}
}

//! The store that several gateways share: Redis or Valkey, single, behind Sentinel, or as a Cluster.
//!
//! A key is one hash, or one sorted set if it is a list. Every call is a script on one key, so that it is atomic and
//! works in a cluster.

mod audit;
mod dial;
mod format1;
mod link;
mod scripts;
mod session;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, future::try_join_all};
use redis::{FromRedisValue, ToRedisArgs};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Change, Dump, Field, Guard, Key, Opening, Page, Portion, RedisLocation, Selected, Selection, Store, StoreError,
    interface::CALL_TIME,
};
use link::Link;
use scripts::Script;
use session::{Condition, Names, no_answer};

type Result<T> = std::result::Result<T, StoreError>;

/// Lua can pass only so many values to one command.
const FIELDS_PER_CALL: usize = 1000;

pub async fn open(location: &RedisLocation, opening: Opening) -> Result<Arc<dyn Store>> {
    let (link, watcher) = Link::start(location, opening).await?;
    Ok(Arc::new(Redis { is_new: link.was_empty(), link, _watcher: watcher }))
}

struct Redis {
    link: Arc<Link>,
    is_new: bool,
    _watcher: AbortOnDropHandle<()>,
}

impl Redis {
    async fn run<T: FromRedisValue>(&self, script: &Script, key: Key, arguments: impl ToRedisArgs) -> Result<T> {
        self.link.call(|session| async move { session.run(script, Names::Current.of(key), arguments).await }).await
    }
}

/// For a call that takes several trips to Redis.
async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CALL_TIME, call).await.map_err(|_| no_answer())?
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
        let (rows, next) =
            self.link.call(|session| async move { session.scan(Names::Current, key, cursor).await }).await?;
        Ok(Page { rows: rows.into_iter().map(|row| (row.field, row.value.unwrap_or_default().into())).collect(), next })
    }

    async fn select(&self, key: Key, selection: Selection) -> Result<Selected> {
        let Selection { groups, from, before, limit } = &selection;
        let arguments = (&groups[..], &from[..], before.as_deref().unwrap_or_default(), limit);
        // The script removes only so many expired entries at a time, so that other calls get their turn.
        let until_trimmed = async {
            loop {
                if let Some(selected) = self.run(&scripts::LIST_SELECT, key, arguments).await? {
                    return Ok(selected);
                }
            }
        };
        let (total, fields): (u64, Vec<Vec<u8>>) = in_time(until_trimmed).await?;
        Ok(Selected::of(fields.into_iter().map(Field::from_vec).collect(), total, &selection))
    }

    async fn write(&self, changes: Vec<Change>) -> Result<()> {
        self.link.call(|session| async move { session.write(Condition::None, &changes).await }).await
    }

    async fn write_if(&self, key: Key, guard: Guard, changes: Vec<Change>) -> Result<bool> {
        let (own, others): (Vec<_>, Vec<_>) = changes.into_iter().partition(|change| change.key == key);
        let has_two_steps = !others.is_empty();
        let link = self.link.clone();
        let write = async move {
            let write = link.call(|session| async move {
                let holds = session.write_key(key, Condition::Guard(&guard), &own.iter().collect::<Vec<_>>()).await?;
                if holds {
                    session.write(Condition::None, &others).await?;
                }
                Ok(holds)
            });
            in_time(write).await
        };
        // A caller who leaves must not stop it between the two.
        if has_two_steps { tokio::spawn(write).await.map_err(|_| no_answer())? } else { write.await }
    }

    async fn restore(&self, rows: Vec<Change>) -> Result<()> {
        self.link.call(|session| async move { session.write(Condition::Restore, &rows).await }).await
    }

    fn dump(&self) -> Dump {
        let session = self.link.session();
        let dump = async_stream::try_stream! {
            let session = session?;
            for await keys in session.keys(Names::Current) {
                let (keys, progress) = keys?;
                for await rows in session.rows_of(Names::Current, &keys) {
                    yield Portion { rows: rows?, progress };
                }
            }
        };
        dump.boxed()
    }

    async fn spend(&self, key: Key, interval: Duration, burst: u32) -> Result<Option<Duration>> {
        let wait: u64 = self.run(&scripts::SPEND, key, (interval.as_micros().to_string(), burst.max(1))).await?;
        Ok((wait > 0).then(|| Duration::from_micros(wait)))
    }

    fn has_room(&self) -> Result<()> {
        self.link.has_room()
    }

    fn is_new(&self) -> bool {
        self.is_new
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn size(&self) -> Option<u64> {
        None
    }

    async fn check(&self) -> Result<String> {
        let nodes = self.link.call(|session| async move { session.info().await }).await?;
        audit::eviction(&nodes).map_or(Ok(()), |eviction| Err(StoreError::Unusable(eviction)))?;
        let fact = |name| nodes.first().and_then(|node| node.get::<String>(name));
        let server = match fact("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", fact("redis_version").unwrap_or_default()),
        };
        Ok(if nodes.len() > 1 { format!("{server}, {} nodes", nodes.len()) } else { server })
    }

    /// That is up to Redis's own settings.
    async fn sync(&self) -> Result<()> {
        Ok(())
    }
}

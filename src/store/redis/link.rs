//! Keeps a connection to Redis, and knows whether it works, so that calls fail at once while it does not.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use percent_encoding::percent_decode_str;
use redis::{RedisError, RedisResult};
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    PREFIX, Result,
    dial::{Connection, Dialer},
};
use crate::store::{RedisLocation, StoreError, Topology, format};

/// Just inside the two seconds that a call may take.
const CALL_TIMEOUT: Duration = Duration::from_millis(1900);
const PROBE_EVERY: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(50);

enum Health {
    Up { connection: Connection, is_full: bool },
    Down(StoreError),
}

pub struct Link {
    health: ArcSwap<Health>,
    call_failed: Notify,
    passwords: Vec<String>,
}

impl Link {
    /// Makes a first attempt to connect, and goes on trying until the handle is dropped.
    pub async fn start(mut dialer: Dialer, location: &RedisLocation) -> Result<(Arc<Self>, AbortOnDropHandle<()>)> {
        let health = ArcSwap::from_pointee(Health::Down(no_answer()));
        let link = Arc::new(Self { health, call_failed: Notify::new(), passwords: passwords(location) });
        let _ = timeout(CALL_TIMEOUT, link.refresh(&mut dialer)).await;
        if let Err(error @ StoreError::Unusable(_)) = link.connection() {
            return Err(error);
        }
        let watcher = tokio::spawn(link.clone().watch(dialer));
        Ok((link, AbortOnDropHandle::new(watcher)))
    }

    pub async fn call<T, F: Future<Output = RedisResult<T>>>(&self, call: impl FnOnce(Connection) -> F) -> Result<T> {
        self.bounded(call(self.connection()?)).await.inspect_err(|_| self.call_failed.notify_one())
    }

    pub fn has_room(&self) -> Result<()> {
        match &**self.health.load() {
            Health::Up { is_full: false, .. } => Ok(()),
            Health::Up { is_full: true, .. } => Err(full()),
            Health::Down(error) => Err(error.clone()),
        }
    }

    fn connection(&self) -> Result<Connection> {
        match &**self.health.load() {
            Health::Up { connection, .. } => Ok(connection.clone()),
            Health::Down(error) => Err(error.clone()),
        }
    }

    async fn watch(self: Arc<Self>, mut dialer: Dialer) {
        loop {
            tokio::time::sleep(LEAST_PAUSE).await;
            let _ = timeout(PROBE_EVERY, self.call_failed.notified()).await;
            self.refresh(&mut dialer).await;
        }
    }

    async fn refresh(&self, dialer: &mut Dialer) {
        if let Ok(connection) = self.connection()
            && !dialer.has_moved().await
            && self.probe(Ok(connection)).await
        {
            return;
        }
        self.probe(dialer.connect().await.map_err(|error| self.explain(&error))).await;
    }

    /// Records how a connection is doing, and says whether it works.
    async fn probe(&self, connection: Result<Connection>) -> bool {
        let health = async { self.examine(connection?).await }.await.unwrap_or_else(Health::Down);
        let works = matches!(health, Health::Up { .. });
        self.health.store(Arc::new(health));
        works
    }

    /// Marks an empty Redis with the format. Being a write, that also finds out one that is full or only a replica.
    async fn examine(&self, mut connection: Connection) -> Result<Health> {
        let marker = format!("{PREFIX}:format");
        let mark = redis::cmd("SET").arg(&marker).arg(format::VERSION).arg("NX").arg("GET").take();
        let (found, is_full): (Option<String>, _) = match self.bounded(connection.query(&mark)).await {
            Err(StoreError::Full(_)) => (self.bounded(connection.query(redis::cmd("GET").arg(&marker))).await?, true),
            found => (found?, false),
        };
        found.as_deref().map(format::check).transpose()?;
        Ok(Health::Up { connection, is_full })
    }

    async fn bounded<T>(&self, call: impl Future<Output = RedisResult<T>>) -> Result<T> {
        timeout(CALL_TIMEOUT, call).await.map_err(|_| no_answer())?.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &RedisError) -> StoreError {
        if error.code() == Some("OOM") {
            return full();
        }
        // A server quotes the arguments of a command that it does not know, AUTH included.
        let text = self.passwords.iter().fold(error.to_string(), |text, password| text.replace(password, "***"));
        StoreError::Unavailable(format!("Redis: {text}"))
    }
}

fn passwords(location: &RedisLocation) -> Vec<String> {
    let in_url =
        |url: &String| Some(percent_decode_str(url::Url::parse(url).ok()?.password()?).decode_utf8_lossy().into());
    let of_sentinels = match &location.topology {
        Topology::Sentinel { password, .. } => password.clone(),
        _ => None,
    };
    let all = location.urls.iter().filter_map(in_url).chain(location.password.clone()).chain(of_sentinels);
    all.filter(|password| !password.is_empty()).collect()
}

fn no_answer() -> StoreError {
    StoreError::Unavailable("Redis does not answer".into())
}

fn full() -> StoreError {
    StoreError::Full("Redis has reached its maxmemory".into())
}

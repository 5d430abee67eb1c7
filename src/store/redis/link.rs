//! Keeps a connection to Redis, and knows whether it works, so that calls fail at once while it does not.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use percent_encoding::percent_decode_str;
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Result,
    audit::Audit,
    dial::Dialer,
    format1::{self, MARKER, UPGRADING},
    session::{Session, explain, full, no_answer},
};
use crate::store::{
    Opening, Purpose, RedisLocation, StoreError, Topology,
    format::{self, Format},
    interface::CALL_TIME,
};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(50);

enum Health {
    Up {
        session: Session,
        is_full: bool,
        was_empty: bool,
    },
    /// It answers, but is in format 1.
    Old(Session),
    Down(StoreError),
}

pub struct Link {
    health: ArcSwap<Health>,
    call_failed: Notify,
}

/// Probes the connection, and makes a new one when it fails.
struct Watcher {
    link: Arc<Link>,
    dialer: Dialer,
    passwords: Arc<[String]>,
    opening: Opening,
    audit: Audit,
}

impl Link {
    /// Makes a first attempt to connect, and goes on trying until the handle is dropped.
    pub async fn start(location: &RedisLocation, opening: Opening) -> Result<(Arc<Self>, AbortOnDropHandle<()>)> {
        let link =
            Arc::new(Self { health: ArcSwap::from_pointee(Health::Down(no_answer())), call_failed: Notify::new() });
        let mut watcher = Watcher {
            link: link.clone(),
            dialer: Dialer::new(location)?,
            passwords: passwords(location).into(),
            opening,
            audit: Audit::new(location.topology == Topology::Cluster),
        };
        let _ = timeout(CALL_TIME, watcher.refresh()).await;
        watcher.tend().await?;
        if let Err(error @ (StoreError::Unusable(_) | StoreError::NotUpgraded)) = link.session() {
            return Err(error);
        }
        Ok((link, AbortOnDropHandle::new(tokio::spawn(watcher.run()))))
    }

    pub async fn call<T, F: Future<Output = Result<T>>>(&self, call: impl FnOnce(Session) -> F) -> Result<T> {
        call(self.session()?).await.inspect_err(|_| self.call_failed.notify_one())
    }

    pub fn has_room(&self) -> Result<()> {
        match &**self.health.load() {
            Health::Up { is_full: false, .. } => Ok(()),
            Health::Up { is_full: true, .. } => Err(full()),
            Health::Old(_) => Err(StoreError::NotUpgraded),
            Health::Down(error) => Err(error.clone()),
        }
    }

    /// At the last probe, which just after the start is the first.
    pub fn was_empty(&self) -> bool {
        matches!(**self.health.load(), Health::Up { was_empty: true, .. })
    }

    pub fn session(&self) -> Result<Session> {
        match &**self.health.load() {
            Health::Up { session, .. } => Ok(session.clone()),
            Health::Old(_) => Err(StoreError::NotUpgraded),
            Health::Down(error) => Err(error.clone()),
        }
    }
}

impl Watcher {
    async fn run(mut self) {
        loop {
            tokio::time::sleep(LEAST_PAUSE).await;
            let _ = timeout(PROBE_EVERY, self.link.call_failed.notified()).await;
            self.refresh().await;
            if let Err(cause) = self.tend().await {
                tracing::warn!(event = "store_failed", %cause);
            }
        }
    }

    /// What only a serving gateway does with a Redis that answers. An error is that of an upgrade.
    async fn tend(&mut self) -> Result<()> {
        if self.opening.purpose != Purpose::Serve {
            return Ok(());
        }
        if let Health::Old(session) = &*self.link.health.load_full() {
            format1::upgrade(session, self.opening.context_retention).await?;
            self.probe(Ok(session.clone())).await;
        }
        if let Ok(session) = self.link.session() {
            self.audit.run(&session).await;
        }
        Ok(())
    }

    async fn refresh(&mut self) {
        if let Ok(session) = self.link.session()
            && !self.dialer.has_moved().await
            && self.probe(Ok(session)).await
        {
            return;
        }
        let connection = self.dialer.connect().await.map_err(|error| explain(&error, &self.passwords));
        self.probe(connection.map(|connection| Session { connection, passwords: self.passwords.clone() })).await;
    }

    /// Records how a connection is doing, and says whether it works.
    async fn probe(&mut self, session: Result<Session>) -> bool {
        let health = async { examine(session?).await }.await.unwrap_or_else(Health::Down);
        let works = matches!(health, Health::Up { .. });
        self.link.health.store(Arc::new(health));
        works
    }
}

/// Marks an empty Redis with the format. Being a write, that also finds out one that is full or only a replica.
async fn examine(session: Session) -> Result<Health> {
    let mark = redis::cmd("SET").arg(MARKER).arg(format::VERSION).arg("NX").arg("GET").take();
    let marked = session.query::<Option<String>>(&mark).await;
    let is_full = matches!(marked, Err(StoreError::Full(_)));
    let found = if is_full { session.query(redis::cmd("GET").arg(MARKER)).await? } else { marked? };
    let format = match found.as_deref() {
        Some(UPGRADING) => Format::One,
        Some(marker) => format::read(marker)?,
        None => Format::Current,
    };
    Ok(if format == Format::One {
        Health::Old(session)
    } else {
        Health::Up { session, is_full, was_empty: found.is_none() }
    })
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

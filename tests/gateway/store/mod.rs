//! One suite for both stores, then what is particular to each.

mod embedded;
mod lists;
mod redis_server;
mod suite;

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use a2a_gateway::store::*;
use futures_util::{FutureExt, TryStreamExt, future::join_all};
use tempfile::TempDir;
use tokio::time::sleep;

type Shared = Arc<dyn Store>;

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(50);

fn key(name: &str) -> Key {
    Key::new(Table::Held, &[name.as_bytes()])
}

fn put(key: Key, field: &str, value: &str, lifetime: Option<Duration>) -> Change {
    Change::put(key, field.as_bytes(), value.into(), lifetime)
}

async fn get(store: &Shared, key: Key, field: &str) -> Option<String> {
    store.get(key, field.as_bytes()).await.unwrap().map(|value| String::from_utf8(value.into()).unwrap())
}

async fn fields(store: &Shared, key: Key) -> Vec<String> {
    store.rows(key).await.unwrap().iter().map(|(field, _)| String::from_utf8_lossy(field).into()).collect()
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        sleep(BRIEF).await;
    }
}

async fn open(location: &Location) -> Result<Shared, StoreError> {
    a2a_gateway::store::open(location, Opening { purpose: Purpose::Serve, context_retention: HOUR }).await
}

async fn refusal(location: &Location) -> String {
    match open(location).await.err() {
        Some(StoreError::Unusable(reason) | StoreError::InUse(reason)) => reason,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

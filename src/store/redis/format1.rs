//! Upgrades a Redis store of format 1, in which every key was a hash under a name without the format in it.
//!
//! Each key is copied and then deleted, so an upgrade that is killed carries on where it stopped.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::{TryStreamExt, future::try_join_all};

use super::{
    Result,
    session::{Condition, Names, Session},
};
use crate::store::{Key, Table, format, upgrade::Upgrade};

pub const MARKER: &str = "a2a-gateway:format";
/// The marker meanwhile. A gateway of format 1 cannot read it, and so stops using the store.
pub const UPGRADING: &str = "upgrading to 2";
/// Such a gateway reads the marker twice a second, and its calls take up to 2 s.
const FENCE_TIME: Duration = Duration::from_secs(3);

const LOCK: &str = "a2a-gateway:upgrader";
const LOCK_TIME: Duration = Duration::from_secs(5);

/// Returns once this gateway or another has upgraded the store.
pub async fn upgrade(session: &Session, context_retention: Duration) -> Result<()> {
    let mut upgrade = Upgrade::begin(context_retention);
    let take_lock = redis::cmd("SET").arg(LOCK).arg(1).arg("NX").arg("EX").arg(LOCK_TIME.as_secs()).take();
    while session.query::<Option<String>>(&take_lock).await?.is_none() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let marker: Option<String> = session.query(redis::cmd("GET").arg(MARKER)).await?;
    if matches!(marker.as_deref(), Some("1" | UPGRADING)) {
        tokio::select! {
            moved = move_everything(session, &mut upgrade) => moved?,
            lost = keep_lock(session) => lost?,
        }
    }
    session.query::<()>(redis::cmd("DEL").arg(LOCK)).await?;
    upgrade.finish();
    Ok(())
}

/// Returns only with an error.
async fn keep_lock(session: &Session) -> Result<()> {
    loop {
        tokio::time::sleep(LOCK_TIME / 5).await;
        session.query::<()>(redis::cmd("EXPIRE").arg(LOCK).arg(LOCK_TIME.as_secs())).await?;
    }
}

async fn move_everything(session: &Session, upgrade: &mut Upgrade) -> Result<()> {
    session.query::<()>(redis::cmd("SET").arg(MARKER).arg(UPGRADING)).await?;
    tokio::time::sleep(FENCE_TIME).await;
    let mut keys = pin!(session.keys(Names::Format1));
    while let Some((mut keys, progress)) = keys.try_next().await? {
        // The claims say whose each list is, so they stay until every list has been moved.
        keys.retain(|key| key.table != Table::Tasks);
        copy(session, &keys, upgrade, progress).await?;
        delete(session, &keys).await?;
    }
    let mut claims = pin!(session.keys(Names::Format1));
    while let Some((keys, _)) = claims.try_next().await? {
        delete(session, &keys).await?;
    }
    session.query(redis::cmd("SET").arg(MARKER).arg(format::VERSION)).await
}

async fn copy(session: &Session, keys: &[Key], upgrade: &mut Upgrade, progress: f32) -> Result<()> {
    let mut pages = pin!(session.rows_of(Names::Format1, keys));
    while let Some(rows) = pages.try_next().await? {
        let mut new = Vec::new();
        for row in rows {
            let mut claims = Vec::new();
            if let Some(key) = upgrade.claims_needed(&row) {
                let rows: Vec<_> = session.rows_of(Names::Format1, &[key]).try_concat().await?;
                claims
                    .extend(rows.into_iter().map(|claim| (claim.field, Bytes::from(claim.value.unwrap_or_default()))));
            }
            upgrade.convert(row, &claims, &mut new);
        }
        for some in new.chunks(1000) {
            session.write(Condition::Restore, some).await?;
        }
        upgrade.report(progress);
    }
    Ok(())
}

async fn delete(session: &Session, keys: &[Key]) -> Result<()> {
    let unlink = async |key: &Key| session.query::<()>(redis::cmd("UNLINK").arg(Names::Format1.of(*key))).await;
    try_join_all(keys.iter().map(unlink)).await.map(drop)
}

//! Tries a write again while the store is down.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::StoreError;

const GAP: Duration = Duration::from_millis(500);

/// For a write that has just failed. It is made again, after a pause each time, until it succeeds or `patience` is up.
///
/// `writer` is lent to each attempt, since a closure's futures cannot borrow what it has captured.
pub async fn retry<W>(
    patience: Duration,
    mut writer: W,
    write: impl Fn(&mut W) -> BoxFuture<'_, Result<(), StoreError>>,
) {
    let began = Instant::now();
    while began.elapsed() < patience {
        sleep(GAP).await;
        if write(&mut writer).await.is_ok() {
            return;
        }
    }
}

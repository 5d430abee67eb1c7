//! Tries a write again while the store is down.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::StoreError;

const GAP: Duration = Duration::from_millis(500);

/// For a write that has just failed. It is made again, after a pause each time, until it succeeds or `patience` is up.
pub async fn retry<F>(patience: Duration, mut write: impl FnMut() -> F)
where
    F: Future<Output = Result<(), StoreError>>,
{
    let began = Instant::now();
    while began.elapsed() < patience {
        sleep(GAP).await;
        if write().await.is_ok() {
            return;
        }
    }
}

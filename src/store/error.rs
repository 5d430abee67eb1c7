//! How the store fails, and what a client is told of that.

use std::time::Duration;

use super::damage;
use crate::{
    protocol::{Error, Reason},
    telemetry::metrics::METRICS,
};

#[derive(Debug, Clone, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum StoreError {
    #[error("the store is full: {0}")]
    Full(String),
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Another process has it.
    #[error("the store cannot be used: {0}")]
    InUse(String),
    /// Retrying will not help: its format is newer, or its settings are wrong.
    #[error("the store cannot be used: {0}")]
    Unusable(String),
    /// It is in format 1, and was opened for something that must not upgrade it.
    #[error("the store is in format 1, which the next start of the gateway upgrades")]
    NotUpgraded,
    #[error("the store is damaged: {0}")]
    Damaged(String),
}

impl StoreError {
    /// For a failure that no client is told of. The others are counted as they become an [`Error`].
    pub fn count(&self) {
        METRICS.store_errors.inc();
        if let Self::Damaged(cause) = self {
            damage::report(cause);
        }
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        cause.count();
        let error = match cause {
            StoreError::Full(_) => Self::new(Reason::StoreFull, "The gateway's store is full, so it takes no new task"),
            _ => Self::new(Reason::StoreUnavailable, "The gateway's store is unavailable; try again soon"),
        };
        error.caused_by(cause).retry_in(Duration::from_secs(2))
    }
}

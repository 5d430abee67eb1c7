//! The error for an agent that takes too long. It is here so that `protocol` need not depend on `humantime`.

use std::time::Duration;

use crate::protocol::{Error, Reason};

impl Error {
    #[cold]
    pub fn timed_out(after: Duration) -> Self {
        Self::new(
            Reason::AgentTimeout,
            format!("The agent did not answer within {}", humantime::format_duration(after)),
        )
    }
}

//! Writes a running turn to its journal, through outages, and notices when another gateway has taken it.

use super::journal::{Head, Journal};
use crate::{
    protocol::Error,
    store::{Change, StoreError},
};

pub(super) struct Writer {
    journal: Journal,
    /// The head that the store has, if it has the task.
    stored: Option<Head>,
    /// The head of a write that failed, and so may or may not have been applied.
    in_doubt: Option<Head>,
    /// A new task's lease, which goes with its first rows.
    first_term: Option<Change>,
    is_lost: bool,
}

impl Writer {
    pub fn new(journal: Journal, stored: Option<Head>, first_term: Option<Change>) -> Self {
        Self { journal, stored, in_doubt: None, first_term, is_lost: false }
    }

    /// The store lacks something that clients here have seen.
    pub fn is_behind(&self) -> bool {
        self.in_doubt.is_some()
    }

    pub fn needs_snapshot(&self) -> bool {
        self.is_behind() || self.stored.is_none()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// A store that is down does not stop the task: clients here are served from memory until it is back.
    pub async fn write(&mut self, changes: Vec<Change>, head: Head) {
        let was_behind = self.is_behind();
        match self.try_write(changes, &head).await {
            Ok(true) => (self.stored, self.in_doubt) = (Some(head), None),
            Ok(false) => self.is_lost = true,
            Err(_) if was_behind => {}
            Err(cause) => tracing::warn!(event = "task_not_stored", cause = %Error::from(cause)),
        }
    }

    async fn try_write(&mut self, mut changes: Vec<Change>, head: &Head) -> Result<bool, StoreError> {
        if self.stored.is_none() || !self.journal.store.is_shared() {
            self.in_doubt = Some(head.clone());
            changes.splice(..0, self.first_term.take());
            return self.journal.store.write(changes).await.map(|()| true);
        }
        if self.is_behind() {
            match self.journal.head().await? {
                Some(found) if ![&self.stored, &self.in_doubt].contains(&&Some(found.clone())) => return Ok(false),
                found => self.stored = found,
            }
        }
        self.in_doubt = Some(head.clone());
        self.journal.write_over(self.stored.as_ref(), changes).await
    }
}

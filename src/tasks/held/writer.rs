//! Writes a running turn to the store, through outages, and notices when another gateway has taken it.

use super::stored::{Head, StoredTask};
use crate::{
    protocol::Error,
    store::{Change, StoreError},
};

pub(super) struct Writer {
    stored_task: StoredTask,
    /// The head that the store has, if it has the task.
    stored_head: Option<Head>,
    /// The head of a write that failed, and so may or may not have been applied.
    in_doubt: Option<Head>,
    /// A new task's lease, which goes with its first rows.
    first_term: Option<Change>,
    is_lost: bool,
}

impl Writer {
    pub fn new(stored_task: StoredTask, stored_head: Option<Head>, first_term: Option<Change>) -> Self {
        Self { stored_task, stored_head, in_doubt: None, first_term, is_lost: false }
    }

    /// The store lacks something that clients here have seen.
    pub fn is_behind(&self) -> bool {
        self.in_doubt.is_some()
    }

    pub fn needs_snapshot(&self) -> bool {
        self.is_behind() || self.stored_head.is_none()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// After an error the turn goes on, and its clients here are served from memory until the store is back.
    pub async fn write(&mut self, changes: Vec<Change>, head: Head) -> Result<(), StoreError> {
        let was_behind = self.is_behind();
        match self.try_write(changes, &head).await {
            Ok(true) => {
                self.stored_head = Some(head);
                self.in_doubt = None;
            }
            Ok(false) => self.is_lost = true,
            Err(cause) => {
                if !was_behind {
                    tracing::warn!(event = "task_not_stored", cause = %Error::from(cause.clone()));
                }
                return Err(cause);
            }
        }
        Ok(())
    }

    async fn try_write(&mut self, mut changes: Vec<Change>, head: &Head) -> Result<bool, StoreError> {
        if self.stored_head.is_none() || !self.stored_task.store.is_shared() {
            self.in_doubt = Some(head.clone());
            changes.splice(..0, self.first_term.take());
            return self.stored_task.store.write(changes).await.map(|()| true);
        }
        if self.is_behind() {
            match self.stored_task.head().await? {
                Some(found) if ![&self.stored_head, &self.in_doubt].contains(&&Some(found.clone())) => {
                    return Ok(false);
                }
                found => self.stored_head = found,
            }
        }
        self.in_doubt = Some(head.clone());
        self.stored_task.write_over(self.stored_head.as_ref(), changes).await
    }
}

//! Collects a body's chunks into one piece, within a memory budget.

use std::sync::Arc;

use bytes::Bytes;

use super::budget::{Budget, Charged, Overflow};

pub struct Buffer<'a> {
    budget: &'a Arc<Budget>,
    declared_length: usize,
    /// A body that comes in one chunk is neither copied nor charged: its connection's buffer holds it.
    only_chunk: Bytes,
    joined: Option<Charged<Vec<u8>>>,
}

impl<'a> Buffer<'a> {
    /// `declared_length` is zero where none was declared.
    pub fn new(budget: &'a Arc<Budget>, declared_length: usize) -> Self {
        Self { budget, declared_length, only_chunk: Bytes::new(), joined: None }
    }

    pub fn length(&self) -> usize {
        self.joined.as_ref().map_or(self.only_chunk.len(), |joined| joined.0.len())
    }

    pub fn push(&mut self, chunk: Bytes) -> Result<(), Overflow> {
        let length = self.length() + chunk.len();
        let Charged(bytes, charge) = match &mut self.joined {
            Some(joined) => joined,
            None if self.only_chunk.is_empty() => {
                self.only_chunk = chunk;
                return Ok(());
            }
            None => self.joined.insert(Charged(Vec::new(), self.budget.open())),
        };
        if length > bytes.capacity() {
            // A sender may declare far more than it sends, so at most 32 times what has arrived is reserved.
            let declared = self.declared_length;
            let capacity = if declared >= length { declared.min(length * 32) } else { length * 2 };
            charge.resize(capacity)?;
            bytes.reserve_exact(capacity - bytes.len());
        }
        bytes.extend_from_slice(&std::mem::take(&mut self.only_chunk));
        bytes.extend_from_slice(&chunk);
        Ok(())
    }

    /// The charge lasts as long as any slice of the result does.
    pub fn finish(self) -> Bytes {
        self.joined.map_or(self.only_chunk, Bytes::from_owner)
    }
}

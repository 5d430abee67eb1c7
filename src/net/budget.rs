//! Counts the use of something that runs out, such as connections or memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;

use crate::protocol::{Error, Reason};

/// Smaller bodies are not counted: a connection's own buffers take as much.
const UNCHARGED_BYTES: usize = 128 << 10;

pub struct Budget {
    used: AtomicUsize,
    limit: usize,
    parent: Option<Arc<Budget>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, parent: None })
    }

    /// A part of this budget that can take at most half of it.
    pub fn half(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit: self.limit.div_ceil(2), parent: Some(self.clone()) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn charge(self: &Arc<Self>, amount: usize) -> Result<Charge, Overflow> {
        let mut charge = self.open();
        charge.resize(amount).map(|()| charge)
    }

    /// Charges bytes that are already made for as long as they live, or gives them back if they do not fit.
    pub fn hold(self: &Arc<Self>, bytes: Bytes) -> Result<Bytes, Bytes> {
        if bytes.len() <= UNCHARGED_BYTES {
            return Ok(bytes);
        }
        match self.charge(bytes.len()) {
            Ok(charge) => Ok(Bytes::from_owner(Charged(bytes, charge))),
            Err(Overflow) => Err(bytes),
        }
    }

    /// A charge of nothing yet.
    pub fn open(self: &Arc<Self>) -> Charge {
        Charge { budget: self.clone(), amount: 0 }
    }

    fn take(&self, amount: usize) -> bool {
        let fits = self.used.fetch_add(amount, Relaxed) + amount <= self.limit
            && self.parent.as_ref().is_none_or(|parent| parent.take(amount));
        if !fits {
            self.used.fetch_sub(amount, Relaxed);
        }
        fits
    }

    fn give_back(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
        self.parent.iter().for_each(|parent| parent.give_back(amount));
    }
}

/// Given back when it is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    amount: usize,
}

impl Charge {
    pub fn resize(&mut self, amount: usize) -> Result<(), Overflow> {
        if amount > self.amount {
            self.budget.take(amount - self.amount).then_some(()).ok_or(Overflow)?;
        } else if amount < self.amount {
            self.budget.give_back(self.amount - amount);
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.give_back(self.amount);
    }
}

#[derive(Debug)]
pub struct Overflow;

impl From<Overflow> for Error {
    fn from(_: Overflow) -> Self {
        Self::new(Reason::Overloaded, "The gateway is overloaded; try again soon").retry_in(Duration::from_secs(1))
    }
}

/// Bytes that keep their charge for as long as any slice of them lives.
pub(super) struct Charged<B>(pub B, pub Charge);

impl<B: AsRef<[u8]>> AsRef<[u8]> for Charged<B> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

//! Shares of something that runs out: connections, and the memory that bodies are read into.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;

use crate::protocol::{Error, Reason};

/// No more than a connection's own buffers take.
const UNCHARGED_BYTES: usize = 128 << 10;

pub struct Budget {
    used: AtomicUsize,
    limit: usize,
    whole: Option<Arc<Budget>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, whole: None })
    }

    /// A part of this budget that can take at most half of it.
    pub fn half(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit: self.limit.div_ceil(2), whole: Some(self.clone()) })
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
            && self.whole.as_ref().is_none_or(|whole| whole.take(amount));
        if !fits {
            self.used.fetch_sub(amount, Relaxed);
        }
        fits
    }

    fn give_back(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
        self.whole.iter().for_each(|whole| whole.give_back(amount));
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

/// Collects a body within a budget. The charge lasts as long as any slice of the result does.
pub struct Buffer<'a> {
    budget: &'a Arc<Budget>,
    expected: usize,
    /// A body that comes in one chunk is neither copied nor charged: its connection's buffer holds it.
    only: Bytes,
    joined: Option<Charged>,
}

struct Charged<B = Vec<u8>>(B, Charge);

impl<B: AsRef<[u8]>> AsRef<[u8]> for Charged<B> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<'a> Buffer<'a> {
    /// `expected` is the declared length, or zero.
    pub fn new(budget: &'a Arc<Budget>, expected: usize) -> Self {
        Self { budget, expected, only: Bytes::new(), joined: None }
    }

    pub fn length(&self) -> usize {
        self.joined.as_ref().map_or(self.only.len(), |joined| joined.0.len())
    }

    pub fn push(&mut self, chunk: Bytes) -> Result<(), Overflow> {
        let length = self.length() + chunk.len();
        let Charged(bytes, charge) = match &mut self.joined {
            Some(joined) => joined,
            None if self.only.is_empty() => {
                self.only = chunk;
                return Ok(());
            }
            None => self.joined.insert(Charged(Vec::new(), self.budget.open())),
        };
        if length > bytes.capacity() {
            // A declared length is believed only as far as what has arrived makes it likely.
            let capacity = if self.expected >= length { self.expected.min(length * 32) } else { length * 2 };
            charge.resize(capacity)?;
            bytes.reserve_exact(capacity - bytes.len());
        }
        bytes.extend_from_slice(&std::mem::take(&mut self.only));
        bytes.extend_from_slice(&chunk);
        Ok(())
    }

    pub fn finish(self) -> Bytes {
        self.joined.map_or(self.only, Bytes::from_owner)
    }
}

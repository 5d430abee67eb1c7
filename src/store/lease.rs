//! Says which gateway is doing a piece of background work, so that another takes over only when that one is gone.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Change, Digest, Guard, Key, Record, Store, StoreError, Table, decode, encode, now, retry};

const TERM: Duration = Duration::from_secs(6);
const RENEWAL_GAP: Duration = Duration::from_secs(2);

static INSTANCE: LazyLock<u128> = LazyLock::new(|| uuid::Uuid::new_v4().as_u128());

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LeaseRow {
    instance: u128,
    /// Microseconds since 1970.
    until: i64,
    /// What a successor needs to find the work.
    pub about: Vec<u8>,
}

impl Record for LeaseRow {}

/// The leases on one kind of work.
#[derive(Clone)]
pub struct Leases {
    store: Arc<dyn Store>,
    key: Key,
}

pub struct Lease {
    leases: Leases,
    work: Digest,
    about: Vec<u8>,
    /// Locked across each change, so that a renewal cannot bring back a lease that was just released.
    is_released: tokio::sync::Mutex<bool>,
}

impl Leases {
    pub fn new(store: Arc<dyn Store>, kind: &str) -> Self {
        Self { store, key: Key::new(Table::Leases, &[kind.as_bytes()]) }
    }

    /// An embedded store has one process, so there a lease needs no renewing and ends with its holder.
    fn is_current(&self, row: &[u8]) -> bool {
        decode::<LeaseRow>(row)
            .is_ok_and(|row| if self.store.is_shared() { now() < row.until } else { row.instance == *INSTANCE })
    }

    pub async fn is_held(&self, work: &Digest) -> Result<bool, StoreError> {
        Ok(self.store.get(self.key, work).await?.is_some_and(|row| self.is_current(&row)))
    }

    /// `None` if someone has it.
    pub async fn acquire(&self, work: Digest, about: Vec<u8>) -> Result<Option<Lease>, StoreError> {
        let old = self.store.get(self.key, &work).await?;
        if old.as_ref().is_some_and(|row| self.is_current(row)) {
            return Ok(None);
        }
        let lease = Lease { leases: self.clone(), work, about, is_released: false.into() };
        Ok(self.store.write_if(self.key, Guard::row(&work, old), vec![lease.term()]).await?.then_some(lease))
    }

    /// For work that nobody else can know of yet. The change must be written with the work's first rows.
    pub fn first(&self, work: Digest, about: Vec<u8>) -> (Lease, Change) {
        let lease = Lease { leases: self.clone(), work, about, is_released: false.into() };
        let term = lease.term();
        (lease, term)
    }

    /// The work whose holder is gone, with what each piece is about.
    pub async fn lapsed(&self) -> Result<Vec<(Digest, Vec<u8>)>, StoreError> {
        let rows = self.store.rows(self.key).await?.into_iter().filter(|(_, row)| !self.is_current(row));
        Ok(rows
            .filter_map(|(work, row)| Some((work[..].try_into().ok()?, decode::<LeaseRow>(&row).ok()?.about)))
            .collect())
    }
}

impl Lease {
    fn term(&self) -> Change {
        let row = LeaseRow { instance: *INSTANCE, until: now() + TERM.as_micros() as i64, about: self.about.clone() };
        Change::put(self.leases.key, &self.work, encode(&row), None)
    }

    /// Applies a change to the lease if it is still this instance's, and says whether it is.
    async fn change(&self, change: Change) -> Result<bool, StoreError> {
        let Leases { store, key } = &self.leases;
        let row = store.get(*key, &self.work).await?;
        if row.as_ref().is_some_and(|row| decode::<LeaseRow>(row).is_ok_and(|row| row.instance != *INSTANCE)) {
            return Ok(false);
        }
        // A lost race shows at the next renewal.
        store.write_if(*key, Guard::row(&self.work, row), vec![change]).await.map(|_| true)
    }

    /// Says whether the lease is still this instance's.
    async fn renew(&self) -> Result<bool, StoreError> {
        let is_released = self.is_released.lock().await;
        if *is_released { Ok(true) } else { self.change(self.term()).await }
    }

    /// Renews the lease, and returns only if another gateway has taken it. While the store is down nobody can.
    pub async fn keep(&self) {
        if !self.leases.store.is_shared() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(RENEWAL_GAP).await;
            if matches!(self.renew().await, Ok(false)) {
                return;
            }
        }
    }

    pub async fn release(&self) {
        *self.is_released.lock().await = true;
        let store = self.leases.store.clone();
        let key = self.leases.key;
        let work = self.work;
        if store.is_shared() {
            // If this fails, the lease lapses and its successor finds nothing left to do.
            let _ = self.change(Change::remove(key, &work)).await;
        } else if store.write(vec![Change::remove(key, &work)]).await.is_err() {
            // Here it would not lapse, and the work could never be started again.
            tokio::spawn(retry(Duration::MAX, store, move |store| store.write(vec![Change::remove(key, &work)])));
        }
    }
}

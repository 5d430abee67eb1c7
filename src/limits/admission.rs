//! Each caller's rate, and how many calls they have open.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;

use crate::{
    config::Limits,
    protocol::{Error, Reason},
    store::{Digest, Key, Store, Table},
};

const SHARDS: usize = 16;
/// How long a call waits for the shared count. After that, this gateway's own count decides alone.
const SHARED_TIME: Duration = Duration::from_millis(250);

/// The callers of all agents, or of one that counts apart. It outlives reloads, and takes the limits with each call.
pub struct Admission {
    bucket: Box<str>,
    shards: [Mutex<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    callers: HashMap<Digest, Usage, foldhash::fast::RandomState>,
    /// Idle callers are forgotten whenever the map has doubled, which bounds it by the active ones.
    sweep_at: usize,
}

struct Usage {
    rate: DefaultDirectRateLimiter,
    quota: Quota,
    last_call: Instant,
    in_flight: Arc<AtomicU32>,
}

/// One of a caller's open calls.
pub struct Slot(Arc<AtomicU32>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Admission {
    /// `bucket` tells this count from others in a shared store: an agent's name, or empty for the count of all the rest.
    pub fn new(bucket: &str) -> Arc<Self> {
        Arc::new(Self { bucket: bucket.into(), shards: Default::default() })
    }

    pub async fn admit(
        &self,
        caller: &Digest,
        limits: &Limits,
        store: &dyn Store,
        now: Instant,
    ) -> Result<Slot, Error> {
        // This instance's own count comes first: it shields the store, and stands in when that is down.
        let slot = self.admit_here(caller, limits, now)?;
        if store.is_shared() {
            let key = Key::new(Table::Rate, &[self.bucket.as_bytes(), caller]);
            let spent = tokio::time::timeout(SHARED_TIME, store.spend(key, limits.interval, limits.burst.get()));
            if let Ok(Ok(Some(wait))) = spent.await {
                return Err(too_fast(wait));
            }
        }
        Ok(slot)
    }

    fn admit_here(&self, caller: &Digest, limits: &Limits, now: Instant) -> Result<Slot, Error> {
        let quota =
            Quota::with_period(limits.interval).unwrap_or(Quota::per_second(limits.burst)).allow_burst(limits.burst);
        let mut shard = self.shards[usize::from(caller[0]) % SHARDS].lock();
        if shard.callers.len() >= shard.sweep_at {
            shard.callers.retain(|_, usage| !usage.is_idle(now));
            shard.sweep_at = (shard.callers.len() * 2).max(64);
        }
        let usage = shard.callers.entry(*caller).or_insert_with(|| Usage {
            rate: RateLimiter::direct(quota),
            quota,
            last_call: now,
            in_flight: Arc::default(),
        });
        if usage.quota != quota {
            usage.rate = RateLimiter::direct(quota);
            usage.quota = quota;
        }
        usage.last_call = now;
        if usage.in_flight.load(Relaxed) >= limits.in_flight {
            let message = format!("Too many calls in flight: the limit is {}", limits.in_flight);
            return Err(Error::new(Reason::InFlightLimited, message).retry_in(Duration::from_secs(1)));
        }
        usage.rate.check().map_err(|refusal| too_fast(refusal.wait_time_from(usage.rate.clock().now())))?;
        usage.in_flight.fetch_add(1, Relaxed);
        Ok(Slot(usage.in_flight.clone()))
    }
}

impl Usage {
    /// Whether forgetting it would change nothing.
    fn is_idle(&self, now: Instant) -> bool {
        let refill = self.quota.replenish_interval().saturating_mul(self.quota.burst_size().get());
        self.in_flight.load(Relaxed) == 0 && now.saturating_duration_since(self.last_call) > refill
    }
}

fn too_fast(wait: Duration) -> Error {
    Error::new(Reason::RateLimited, "The rate limit is exceeded").retry_in(wait)
}

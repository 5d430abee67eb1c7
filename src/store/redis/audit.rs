//! Notices a Redis that has lost what it was given, or that is set to.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::InfoDict;

use super::session::Session;
use crate::{store::damage, telemetry::metrics::METRICS};

const POLICY_GAP: Duration = Duration::from_secs(10);
const MARK_TIME: Duration = Duration::from_hours(24 * 7);
/// Enough for each node of a cluster of ten to have one, most likely.
const CLUSTER_MARKS: usize = 32;

/// At each probe this gateway writes a counter to keys of its own. If it reads back less than it last wrote, Redis
/// has restarted empty or from an old copy, or has failed over to a replica that was behind.
pub struct Audit {
    /// Each key, with the last count that Redis has acknowledged.
    marks: Vec<(String, u64)>,
    count: u64,
    policy_read: Option<Instant>,
}

impl Audit {
    pub fn new(is_cluster: bool) -> Self {
        let gateway = uuid::Uuid::new_v4().simple();
        let marks =
            (0..if is_cluster { CLUSTER_MARKS } else { 1 }).map(|n| (format!("a2a-gateway:mark:{gateway}:{n}"), 0));
        Self { marks: marks.collect(), count: 0, policy_read: None }
    }

    /// A call that fails is left for the next time.
    pub async fn run(&mut self, session: &Session) {
        self.count += 1;
        let count = self.count;
        let has_lost = self.marks.iter_mut().map(|(key, acknowledged)| async move {
            let swap = redis::cmd("SET").arg(&*key).arg(count).arg("GET").arg("EX").arg(MARK_TIME.as_secs()).take();
            let Ok(found) = session.query::<Option<u64>>(&swap).await else { return false };
            found.unwrap_or(0) < std::mem::replace(acknowledged, count)
        });
        if join_all(has_lost).await.contains(&true) {
            damage::report(
                "Redis has lost writes: it restarted empty or from an old copy, failed over, or evicted keys",
            );
        }
        if self.policy_read.is_none_or(|read| read.elapsed() > POLICY_GAP) {
            self.policy_read = Some(Instant::now());
            let Ok(nodes) = session.info().await else { return };
            let eviction = eviction(&nodes);
            if let Some(cause) = eviction.as_ref().filter(|_| METRICS.store_may_evict.get() == 0) {
                tracing::warn!(event = "store_may_evict", cause);
            }
            METRICS.store_may_evict.set(eviction.is_some().into());
        }
    }
}

/// What is wrong, if any node evicts keys. The volatile policies count too: most keys here have a lifetime.
pub fn eviction(nodes: &[InfoDict]) -> Option<String> {
    let mut policies = nodes.iter().filter_map(|node| node.get::<String>("maxmemory_policy"));
    let policy = policies.find(|policy| policy != "noeviction")?;
    Some(format!("Redis evicts keys (maxmemory-policy is {policy}), which would lose tasks; set it to noeviction"))
}

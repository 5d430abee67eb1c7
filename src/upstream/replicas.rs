//! An agent's replicas: which is next, and which are out of rotation.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use http::Uri;

use url::Url;

use super::Settings;
use crate::{
    agent::{Placement, ReplicaId},
    config::{BindingSetting, Resolve},
    net::{self, Endpoint, Pool, Protocol, Trust},
    protocol::{Error, Reason},
    store::digest,
    telemetry::metrics::METRICS,
};

const PROBE_GAP: Duration = Duration::from_millis(500);
const PROBE_TIME: Duration = Duration::from_secs(6);

pub struct Replica {
    pub id: ReplicaId,
    /// Its origin, and its address where a name has several.
    pub label: String,
    pub url: Url,
    pub(super) pool: Arc<Pool>,

    agent: Arc<str>,
    endpoint_uri: Option<Uri>,
    in_flight: AtomicU32,
    is_healthy: AtomicBool,
}

impl Replica {
    fn new(settings: &Settings, url: &Url, trust: &Trust, address: Option<SocketAddr>) -> Arc<Self> {
        let mut endpoint = Endpoint::new(url, trust);
        let mut label = url.origin().ascii_serialization();
        if settings.agent.url.iter().filter(|other| other.origin() == url.origin()).count() > 1 {
            label.push_str(url.path());
        }
        if let Some(address) = address {
            endpoint = endpoint.at(vec![address]);
            label = format!("{label} ({})", address.ip());
        }
        let place = format!("{}{}", url.authority(), url.path().trim_end_matches('/'));
        let hash = u128::from_le_bytes(digest(&[place.as_bytes(), format!("{address:?}").as_bytes()]));
        let protocol = if settings.agent.binding == BindingSetting::Grpc { Protocol::Http2 } else { Protocol::Http1 };

        Arc::new(Self {
            id: ReplicaId::MIN | hash as u64,
            url: url.clone(),
            pool: Pool::new(endpoint, protocol),

            agent: settings.name.clone(),
            endpoint_uri: net::path_and_query(url).parse().ok(),
            in_flight: AtomicU32::new(0),
            is_healthy: AtomicBool::new(true),
            label,
        })
    }

    pub fn is_healthy(&self) -> bool {
        self.is_healthy.load(Relaxed)
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    pub(super) fn enter(&self) {
        self.in_flight.fetch_add(1, Relaxed);
    }

    pub(super) fn leave(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    pub(super) fn uri(&self, suffix: &str, from_root: bool) -> Result<Uri, Error> {
        let uri = match (from_root, self.url.query()) {
            (true, _) => suffix.parse().ok(),
            _ if suffix.is_empty() => self.endpoint_uri.clone(),
            (_, query) => {
                let separator = query.map_or("", |_| if suffix.contains('?') { "&" } else { "?" });
                format!("{}{suffix}{separator}{}", self.url.path().trim_end_matches('/'), query.unwrap_or(""))
                    .parse()
                    .ok()
            }
        };
        uri.ok_or_else(|| Error::new(Reason::InvalidParams, "The request cannot be put in a URL").unsent())
    }

    /// Takes it out of rotation until it gives any HTTP answer.
    pub(super) fn eject(self: &Arc<Self>, cause: &dyn std::fmt::Display) {
        if self.is_healthy.swap(false, Relaxed) {
            self.report();
            tracing::warn!(event = "replica_ejected", agent = %self.agent, replica = %self.label, %cause);
            tokio::spawn(probe(Arc::downgrade(self)));
        }
    }

    pub(super) fn restore(&self) {
        if !self.is_healthy() && !self.is_healthy.swap(true, Relaxed) {
            self.report();
            tracing::info!(event = "replica_restored", agent = %self.agent, replica = %self.label);
        }
    }

    /// Whether it gives any HTTP answer.
    pub async fn answers(&self) -> Result<(), String> {
        let mut request = http::Request::default();
        *request.uri_mut() = Uri::from_static("/.well-known/agent-card.json");
        let answer = tokio::time::timeout(PROBE_TIME, self.pool.send(request)).await;
        answer.map_err(|_| "no answer in time".to_owned())?.map(drop).map_err(|error| error.to_string())
    }

    fn labels(&self) -> [&str; 2] {
        [&self.agent, &self.label]
    }

    pub(super) fn count_retry(&self) {
        METRICS.upstream_retries.with_label_values(&self.labels()).inc();
    }

    /// Shows it in the metrics, which waits until its configuration is in force.
    pub(super) fn report(&self) {
        METRICS.upstream_healthy.with_label_values(&self.labels()).set(self.is_healthy().into());
        METRICS.upstream_retries.with_label_values(&self.labels());
    }

    /// Stops reporting a replica that is no longer configured.
    pub fn retire(&self) {
        let labels = self.labels();
        let _ = METRICS.upstream_healthy.remove_label_values(&labels);
        let _ = METRICS.upstream_retries.remove_label_values(&labels);
    }
}

async fn probe(replica: Weak<Replica>) {
    loop {
        tokio::time::sleep(PROBE_GAP).await;
        let Some(replica) = replica.upgrade().filter(|replica| !replica.is_healthy()) else { return };
        if replica.answers().await.is_ok() {
            return replica.restore();
        }
    }
}

pub(super) struct Replicas {
    all: ArcSwap<Vec<Arc<Replica>>>,
    turn: AtomicUsize,
    trust: Trust,
}

impl Replicas {
    pub fn new(settings: &Settings, trust: Trust) -> Self {
        let fixed = settings.agent.url.iter().filter(|_| settings.agent.resolve == Resolve::First);
        let all = ArcSwap::from_pointee(fixed.map(|url| Replica::new(settings, url, &trust, None)).collect());
        Self { all, turn: AtomicUsize::new(0), trust }
    }

    pub fn all(&self) -> Arc<Vec<Arc<Replica>>> {
        self.all.load_full()
    }

    pub fn are_several(&self) -> bool {
        self.all.load().len() > 1
    }

    pub fn has_other_than(&self, failed: &[ReplicaId]) -> bool {
        self.all.load().iter().any(|replica| !failed.contains(&replica.id))
    }

    /// The replica that a placement names, or else the healthy one with least in flight, ties in turn.
    pub fn choose(&self, placement: Placement, failed: &[ReplicaId]) -> Option<Arc<Replica>> {
        let all = self.all.load();
        let is_good = |replica: &&Arc<Replica>| replica.is_healthy() && !failed.contains(&replica.id);
        let named = |id| all.iter().find(|replica| replica.id == id);
        let placed = match placement {
            Placement::Pinned(id) => return named(id).cloned(),
            Placement::Preferred(id) => named(id).filter(is_good),
            Placement::Any => all.first().filter(|_| all.len() == 1),
        };
        let least_busy = || {
            let start = self.turn.load(Relaxed).checked_rem(all.len())?;
            let in_turn = (start..all.len()).chain(0..start);
            let rank = |replica: &Replica| (failed.contains(&replica.id), !replica.is_healthy(), replica.in_flight());
            let chosen = in_turn.min_by_key(|&index| rank(&all[index]))?;
            self.turn.store(chosen + 1, Relaxed);
            all.get(chosen)
        };
        placed.or_else(least_busy).cloned()
    }

    /// A replica for the gateway's own use, which takes nobody's turn.
    pub fn choose_quietly(&self, failed: &[ReplicaId]) -> Option<Arc<Replica>> {
        self.all.load().iter().min_by_key(|replica| (failed.contains(&replica.id), !replica.is_healthy())).cloned()
    }

    /// Makes each address of the agent's names a replica. A name that fails to resolve keeps its old ones.
    pub async fn resolve(&self, settings: &Settings) {
        let old = self.all();
        let mut new = Vec::new();
        for url in settings.agent.url.iter() {
            let Ok(addresses) = Endpoint::new(url, &self.trust).resolve().await else {
                new.extend(old.iter().filter(|replica| replica.url == url.0).cloned());
                continue;
            };
            for address in addresses.into_iter().collect::<std::collections::BTreeSet<_>>() {
                let known = old.iter().find(|replica| replica.url == url.0 && replica.pool.endpoint().is_at(address));
                new.push(known.cloned().unwrap_or_else(|| Replica::new(settings, url, &self.trust, Some(address))));
            }
        }
        old.iter().filter(|replica| !new.iter().any(|kept| kept.id == replica.id)).for_each(|gone| gone.retire());
        new.iter().for_each(|replica| replica.report());
        self.all.store(Arc::new(new));
    }
}

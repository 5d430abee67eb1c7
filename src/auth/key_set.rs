//! An issuer's keys: fixed, or fetched and kept fresh.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use jsonwebtoken::Algorithm;
use url::Url;

use super::{Token, invalid, key::Key};
use crate::{
    config,
    net::{self, BoxError, Endpoint, Trust},
    protocol::{Error, Reason},
    telemetry::metrics::METRICS,
};

const REFRESH: Duration = Duration::from_secs(300);
/// Anyone can send an unknown `kid`, so that may not turn into a stream of fetches.
const DEMAND_GAP: Duration = Duration::from_secs(30);
const DEMAND_WAIT: Duration = Duration::from_secs(5);

pub struct KeySet {
    keys: ArcSwapOption<Vec<Key>>,
    version: AtomicU64,
    source: Option<Source>,
}

struct Source {
    label: String,
    url: Url,
    is_discovery: bool,
    trust: Trust,
    algorithm: Option<Algorithm>,
    is_started: AtomicBool,
    /// Locked for the length of a fetch, so that there is one at a time.
    fetches: tokio::sync::Mutex<Fetches>,
}

#[derive(Default)]
struct Fetches {
    last_demand: Option<Instant>,
    document: Bytes,
}

impl KeySet {
    /// An error names the configuration key at fault.
    pub(super) fn new(config: &config::Issuer) -> Result<Arc<Self>, (&'static str, String)> {
        let algorithm = config.algorithm;
        let keys = if let Some(secret) = &config.secret {
            Some(vec![Key::from_secret(secret.expose(), algorithm).map_err(|why| ("secret", why))?])
        } else if let Some(pem) = &config.public_key_file {
            Some(vec![Key::from_pem(&pem.0, algorithm).map_err(|why| ("public_key_file", why))?])
        } else if let Some(jwks) = &config.jwks_file {
            let keys = Key::from_jwks(&jwks.0, algorithm).map_err(|why| ("jwks_file", why))?;
            Some(Some(keys).filter(|keys| !keys.is_empty()).ok_or(("jwks_file", "it has no signing key".to_owned()))?)
        } else {
            None
        };
        let discovery = config.discovery_url().map(|url| Url::parse(&url)).transpose();
        let discovery = discovery.map_err(|error| ("issuer", error.to_string()))?;
        let trust = Trust::new(config.ca_file.as_ref()).map_err(|why| ("ca_file", why))?;
        let is_discovery = discovery.is_some();
        let source = discovery.or(config.jwks_url.clone().map(|url| url.0)).map(|url| {
            let label = config.label().to_owned();
            let is_started = AtomicBool::new(false);
            let fetches = Default::default();
            Source { label, url, is_discovery, trust, algorithm, is_started, fetches }
        });
        Ok(Arc::new(Self { keys: ArcSwapOption::from_pointee(keys), version: AtomicU64::new(0), source }))
    }

    /// Begins refreshing in the background, for as long as the set is in use.
    pub fn start(self: &Arc<Self>) {
        if self.source.as_ref().is_some_and(|source| !source.is_started.swap(true, Ordering::Relaxed)) {
            tokio::spawn(keep_fresh(Arc::downgrade(self)));
        }
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Checks a token's signature, and says which version of the set vouched for it.
    pub(super) async fn verify(self: &Arc<Self>, token: &Token<'_>) -> Result<u64, Error> {
        let may_be =
            |key: &&Key| key.id.is_none() || token.header("kid").is_none_or(|id| key.id.as_deref() == Some(id));
        let is_known = self.keys.load().as_ref().is_some_and(|keys| keys.iter().any(|key| may_be(&key)));
        if !is_known && self.source.is_some() {
            // Spawned, so that a client who leaves cannot cancel the one fetch that is allowed.
            let _ = tokio::time::timeout(DEMAND_WAIT, tokio::spawn(self.clone().fetch_on_demand(self.version()))).await;
        }
        let version = self.version();
        let Some(keys) = self.keys.load_full() else {
            let message = "The issuer's keys have not been fetched yet";
            return Err(Error::new(Reason::KeysUnavailable, message).retry_in(Duration::from_secs(2)));
        };
        let mut candidates = keys.iter().filter(may_be).peekable();
        candidates.peek().ok_or_else(|| invalid("its key (kid) is not one of the issuer's"))?;
        let mut candidates = candidates.filter(|key| key.has_algorithm_of(token)).peekable();
        candidates.peek().ok_or_else(|| invalid("its algorithm is not that of the issuer's key"))?;
        if candidates.any(|key| key.verifies(token)) { Ok(version) } else { Err(invalid("its signature is wrong")) }
    }

    async fn fetch_on_demand(self: Arc<Self>, seen_version: u64) {
        let Some(source) = &self.source else { return };
        let Ok(mut fetches) = tokio::time::timeout(DEMAND_WAIT, source.fetches.lock()).await else { return };
        if self.version() == seen_version && fetches.last_demand.is_none_or(|last| last.elapsed() >= DEMAND_GAP) {
            fetches.last_demand = Some(Instant::now());
            let _ = self.fetch(source, &mut fetches).await;
        }
    }

    /// Fetches the keys now, if they are fetched at all, and says how many there are.
    pub async fn refresh(&self) -> Result<usize, String> {
        if let Some(source) = &self.source {
            self.fetch(source, &mut *source.fetches.lock().await).await?;
        }
        Ok(self.keys.load().as_ref().map_or(0, |keys| keys.len()))
    }

    /// A failure leaves the last good set in force.
    async fn fetch(&self, source: &Source, fetches: &mut Fetches) -> Result<(), String> {
        let fetched = source.document().await.map_err(|error| error.to_string()).and_then(|document| {
            if document != fetches.document || document.is_empty() {
                self.keys.store(Some(Arc::new(Key::from_jwks(&document, source.algorithm)?)));
                self.version.fetch_add(1, Ordering::Release);
                fetches.document = document;
            }
            Ok(())
        });
        let outcome = if fetched.is_ok() { "success" } else { "failure" };
        METRICS.key_refreshes.with_label_values(&[&source.label, outcome]).inc();
        fetched.inspect_err(|cause| tracing::warn!(event = "key_refresh_failed", issuer = %source.label, %cause))
    }
}

impl Source {
    async fn document(&self) -> Result<Bytes, BoxError> {
        let document = self.get(&self.url).await?;
        if !self.is_discovery {
            return Ok(document);
        }
        let discovered: serde_json::Value = serde_json::from_slice(&document)?;
        let url = Url::parse(discovered["jwks_uri"].as_str().ok_or("the discovery document has no jwks_uri")?)?;
        if url.scheme() != "https" && url.scheme() != self.url.scheme() {
            return Err("the discovery document's jwks_uri is not https".into());
        }
        self.get(&url).await
    }

    async fn get(&self, url: &Url) -> Result<Bytes, BoxError> {
        let response = net::fetch(Endpoint::new(url, &self.trust), url, http::Request::default()).await?;
        match response.status() {
            http::StatusCode::OK => Ok(response.into_body()),
            status => Err(format!("{url} answered {status}").into()),
        }
    }
}

async fn keep_fresh(set: Weak<KeySet>) {
    let mut retry = Duration::from_millis(500);
    while let Some(keys) = set.upgrade() {
        let refreshed = keys.refresh().await;
        drop(keys);
        retry = if refreshed.is_ok() { Duration::from_millis(500) } else { (retry * 2).min(DEMAND_GAP) };
        tokio::time::sleep(if refreshed.is_ok() { REFRESH } else { retry }).await;
    }
}

//! Fetches an agent's card in the background. It dials only configured addresses, never one that a card names.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use futures_util::future::BoxFuture;
use http::StatusCode;
use tokio::sync::{Notify, Semaphore, watch};
use url::Url;

use super::{Remote, Settings, credential::Credential};
use crate::{
    agent::{Describe, Profile},
    config::{Resolve, Visibility},
    net::{self, BoxError, Endpoint, SendError, Trust},
    protocol::{Binding, Dialect, Error, Wire, card::Card, dialect::Description},
};

const WAIT: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(60);
const RESOLVE_GAP: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);

/// A thousand agents would otherwise all be dialled in the same moment.
static FETCHES: Semaphore = Semaphore::const_new(128);

pub(super) struct Discovery {
    trust: Trust,
    credential: Option<Credential>,
    profile: ArcSwapOption<Profile>,
    has_card: AtomicBool,
    is_started: AtomicBool,
    /// How the last fetch went, once there has been one.
    fetched: watch::Sender<Option<Result<(), String>>>,
    wanted: Arc<Notify>,
    has_warned_of_dialect: AtomicBool,
}

impl Discovery {
    pub fn new(settings: &Settings, trust: Trust, previous: Option<&Remote>) -> Result<Self, (&'static str, String)> {
        let config = &settings.agent;
        let credential = config.card_credential.as_ref().map(|own| Credential::new(Some(own)));
        let file = config.card_file.as_ref().map(|file| Card::read(&file.0, &settings.name));
        let file = file.transpose().map_err(|why| ("card_file", why))?;
        let inherited = previous.filter(|old| old.discovery.has_card.load(Relaxed)).and_then(|old| {
            let is_same_agent = old.settings.agent.url.iter().any(|url| config.url.contains(url));
            old.profile().filter(|_| is_same_agent).map(|old| (old.card.clone(), old.is_private))
        });
        // Under `resolve = "all"` there is no replica until the first refresh, so calls must wait for that.
        let known = file.map(|card| (card, false)).or(inherited).filter(|_| config.resolve == Resolve::First);
        Ok(Self {
            trust,
            credential: credential.transpose().map_err(|why| ("card_credential", why))?,
            has_card: AtomicBool::new(known.is_some()),
            profile: ArcSwapOption::from_pointee(known.map(|(card, private)| profile(settings, card, private))),
            is_started: AtomicBool::new(false),
            fetched: watch::Sender::new(None),
            wanted: Arc::default(),
            has_warned_of_dialect: AtomicBool::new(false),
        })
    }
}

/// Where an agent's card may be, in order: below its URL, and then at its origin.
pub fn card_locations(base: &Url) -> Vec<Url> {
    let mut folders = vec![base.path().trim_end_matches('/'), ""];
    folders.dedup();
    let paths = folders
        .iter()
        .flat_map(|folder| ["agent-card.json", "agent.json"].map(|file| format!("{folder}/.well-known/{file}")));
    let at = |path: String| {
        let mut url = base.clone();
        url.set_path(&path);
        url
    };
    paths.map(at).collect()
}

/// The dialect that the configuration settles, if it does.
fn stated_dialect(settings: &Settings) -> Option<Dialect> {
    let only_v1_has_binding = Binding::from(settings.agent.binding) != Binding::JsonRpc;
    settings.agent.dialect.stated().map(|stated| stated.spelling).or(only_v1_has_binding.then_some(Dialect::V1))
}

fn profile(settings: &Settings, card: Card, needs_token: bool) -> Profile {
    let binding = settings.agent.binding.into();
    let offered = |dialect| card.interfaces.iter().any(|it| it.binding == Some(binding) && it.dialect == dialect);
    let only_v03_here = card.dialect == Dialect::V1 && offered(Dialect::V03) && !offered(Dialect::V1);
    let spelling = stated_dialect(settings).unwrap_or(if only_v03_here { Dialect::V03 } else { card.dialect });
    let dialect = settings.agent.dialect.stated().unwrap_or(spelling.description());
    let is_private = settings.agent.card.map_or(needs_token, |stated| stated == Visibility::Private);
    Profile {
        card,
        wire: Wire { dialect: spelling, binding },
        description: dialect,
        is_held: !dialect.agents.keep_tasks,
        is_private,
    }
}

impl Describe for Remote {
    fn profile(&self) -> Option<Arc<Profile>> {
        self.discovery.profile.load_full()
    }

    fn discover(&self) -> BoxFuture<'_, Result<Arc<Profile>, Error>> {
        Box::pin(async {
            let mut fetched = self.discovery.fetched.subscribe();
            if self.profile().is_none() {
                self.discovery.wanted.notify_one();
                let _ = tokio::time::timeout(WAIT, fetched.changed()).await;
            }
            let cause = fetched.borrow().clone().and_then(Result::err).unwrap_or_else(|| "no answer yet".to_owned());
            self.profile().or_else(|| self.assume_minimal(false)).ok_or_else(|| {
                let mut error = Error::unreachable(cause).unsent();
                error.message = "The agent cannot be reached: its card, which names its dialect, is not known".into();
                error
            })
        })
    }
}

impl Remote {
    /// Begins keeping the card and the replicas fresh, for as long as the agent is in use.
    pub fn start(self: &Arc<Self>) {
        if !self.discovery.is_started.swap(true, Relaxed) {
            self.replicas().iter().for_each(|replica| replica.report());
            tokio::spawn(keep_fresh(Arc::downgrade(self), self.discovery.wanted.clone()));
        }
    }

    /// As the configuration states it or the card shows it, once that is known.
    pub fn dialect(&self) -> Option<&'static Description> {
        self.settings.agent.dialect.stated().or_else(|| Some(self.profile()?.description))
    }

    /// How the last fetch of the card went, once there has been one.
    pub fn card_status(&self) -> Option<Result<(), String>> {
        self.discovery.fetched.borrow().clone()
    }

    /// Fetches the card now. A failure leaves the last one in force.
    pub async fn refresh(&self) -> Result<(), String> {
        if self.settings.agent.resolve == Resolve::All {
            self.replicas.resolve(&self.settings).await;
        }
        let mut needs_token = false;
        let fetched = match self.fetch_card(&mut needs_token).await {
            Ok(card) => {
                self.discovery.profile.store(Some(Arc::new(profile(&self.settings, card, needs_token))));
                self.discovery.has_card.store(true, Relaxed);
                Ok(())
            }
            Err(cause) => {
                self.assume_minimal(needs_token);
                Err(net::describe(&*cause))
            }
        };
        let before = self.discovery.fetched.send_replace(Some(fetched.clone()));
        if let (Err(cause), None | Some(Ok(()))) = (&fetched, before) {
            tracing::warn!(event = "card_fetch_failed", agent = %self.settings.name, %cause);
        }
        fetched
    }

    /// With a stated dialect, calls work while there is no card.
    fn assume_minimal(&self, needs_token: bool) -> Option<Arc<Profile>> {
        let card = Card::minimal(&self.settings.name, stated_dialect(&self.settings)?);
        let minimal = Arc::new(profile(&self.settings, card, needs_token));
        self.discovery.profile.rcu(|known| known.clone().or_else(|| Some(minimal.clone())));
        self.profile()
    }

    pub(super) fn warn_of_dialect(&self) {
        if !self.discovery.has_warned_of_dialect.swap(true, Relaxed) {
            let cause = "its replies are not in the dialect that its card says, so they are translated";
            tracing::warn!(event = "dialect_mismatch", agent = %self.settings.name, %cause);
        }
    }

    async fn fetch_card(&self, needs_token: &mut bool) -> Result<Card, BoxError> {
        let config = &self.settings.agent;
        if let Some(file) = &config.card_file {
            return Ok(Card::read(&file.0, &self.settings.name)?);
        }
        // The wait is bounded, so that agents which hang cannot keep the others from being asked.
        let _turn = tokio::time::timeout(Duration::from_secs(1), FETCHES.acquire()).await;
        if let Some(url) = &config.card_url {
            return self.fetch_card_at(Endpoint::new(url, &self.discovery.trust), url, needs_token).await?;
        }
        let mut failed = Vec::new();
        loop {
            let replica = self.replicas.choose_quietly(&failed).ok_or("the agent's name has no address")?;
            match self.fetch_card_from(replica.pool.endpoint(), &replica.url, needs_token).await {
                Err(cause) => {
                    if matches!(cause.downcast_ref(), Some(SendError::Connect(_))) {
                        replica.eject(&cause);
                    }
                    failed.push(replica.id);
                    if !self.replicas.has_other_than(&failed) {
                        return Err(cause);
                    }
                }
                card => return card,
            }
        }
    }

    async fn fetch_card_from(&self, endpoint: &Endpoint, base: &Url, needs_token: &mut bool) -> Result<Card, BoxError> {
        let mut first_failure = None;
        for url in card_locations(base) {
            match self.fetch_card_at(endpoint.clone(), &url, needs_token).await? {
                Ok(card) => return Ok(card),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| "no card".into()))
    }

    /// The outer error means that the server is not answering, and the inner one that it has no card here.
    /// The first try has no credential, which is how the gateway learns whether the card is public.
    async fn fetch_card_at(
        &self,
        endpoint: Endpoint,
        url: &Url,
        needs_token: &mut bool,
    ) -> Result<Result<Card, BoxError>, BoxError> {
        let get = async |credential| {
            let version =
                stated_dialect(&self.settings).filter(|dialect| *dialect == Dialect::V03).unwrap_or(Dialect::V1);
            let mut request = http::Request::get("/").header("a2a-version", version.name()).body(Default::default())?;
            request.headers_mut().extend::<Option<(http::HeaderName, _)>>(credential);
            net::fetch(endpoint.clone(), url, request).await
        };
        let mut response = get(None).await?;
        let is_guarded = matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let is_agents = self.settings.agent.url.iter().any(|own| own.origin() == url.origin());
        let credential = self.discovery.credential.as_ref().or(is_agents.then_some(&self.credential));
        if let Some(credential) = credential.filter(|_| is_guarded)
            && let Some(header) = credential.header(None).await?
        {
            response = get(Some(header)).await?;
        }
        *needs_token |= is_guarded;
        if response.status() != StatusCode::OK {
            return Ok(Err(format!("{} answered {}", url.path(), response.status()).into()));
        }
        *needs_token = is_guarded;
        Ok(Card::read(response.body(), &self.settings.name).map_err(|why| format!("{}: {why}", url.path()).into()))
    }
}

async fn keep_fresh(remote: Weak<Remote>, wanted: Arc<Notify>) {
    let mut retry = FIRST_RETRY;
    while let Some(agent) = remote.upgrade() {
        let is_fresh = agent.refresh().await.is_ok();
        let longest = if agent.settings.agent.resolve == Resolve::All { RESOLVE_GAP } else { REFRESH };
        drop(agent);
        retry = if is_fresh { FIRST_RETRY } else { (retry * 2).min(longest / 4) };
        // However many calls are waiting for the card, it is not asked for more often than this.
        tokio::time::sleep(FIRST_RETRY).await;
        let pause = if is_fresh { longest.mul_f64(0.8 + fastrand::f64() / 5.0) } else { retry };
        let _ = tokio::time::timeout(pause, wanted.notified()).await;
    }
}

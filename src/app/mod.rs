//! The running process: built from the configuration, reloaded, and shut down.

mod reload;
mod shared;
mod shutdown;
pub mod starter;
mod state;
mod upkeep;
mod wiring;

use std::{
    cell::Cell,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::{net::TcpListener, signal::unix};

pub use shared::{Shared, open_store};
pub use state::{State, validate};

use crate::{
    admin::{Admin, Subject},
    config::{Config, Source},
    gateway::{Body, Gateway},
    net::{BoxError, Budget},
    server::{self, Handler, Peer, Server},
    telemetry::{log, metrics::METRICS, trace},
};

const ADMIN_CONNECTIONS: usize = 256;
const RELEASE_GAP: Duration = Duration::from_secs(5);

/// What requests are served by. A reload swaps the state, and each request keeps the one that it began under.
pub struct Live {
    state: ArcSwap<State>,
    shared: Shared,
    is_ready: AtomicBool,
}

impl Handler for Arc<Live> {
    type Body = Body;

    async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        self.state.load_full().gateway.handle(request, peer).await
    }
}

impl Subject for Live {
    fn gateway(&self) -> Arc<Gateway> {
        self.state.load().gateway.clone()
    }

    fn config(&self) -> Arc<Config> {
        self.state.load().config.clone()
    }

    fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
    }

    fn sample_gauges(&self) {
        let Shared { store, capacity, .. } = &self.shared;
        METRICS.open_connections.set(capacity.connections.used() as i64);
        METRICS.buffered_bytes.set(capacity.memory.used() as i64);
        METRICS.store_up.set(store.has_room().is_ok().into());
        METRICS.store_size.set(store.size().unwrap_or(0) as i64);
    }
}

pub struct App {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    source: Source,
    live: Arc<Live>,
    server: Arc<Server<Arc<Live>>>,
    signals: Signals,
}

struct Signals {
    hangup: unix::Signal,
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        let [hangup, terminate, interrupt] =
            [unix::SignalKind::hangup(), unix::SignalKind::terminate(), unix::SignalKind::interrupt()];
        Ok(Self {
            hangup: unix::signal(hangup)?,
            terminate: unix::signal(terminate)?,
            interrupt: unix::signal(interrupt)?,
        })
    }

    async fn stop(terminate: &mut unix::Signal, interrupt: &mut unix::Signal) {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

/// A runtime with as many threads as the configuration asks for. One needs no work stealing, and is cheaper without.
pub fn runtime(config: &Config) -> std::io::Result<tokio::runtime::Runtime> {
    let workers = config.server.workers.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let mut builder = if workers == 1 {
        tokio::runtime::Builder::new_current_thread()
    } else {
        tokio::runtime::Builder::new_multi_thread()
    };
    builder.worker_threads(workers).max_blocking_threads(64).on_thread_park(release_memory).enable_all().build()
}

/// The allocator returns freed pages only in passing, so without this a burst's memory would stay taken.
fn release_memory() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() > RELEASE_GAP {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}

pub fn load(path: &Path) -> Result<(Source, Config), BoxError> {
    let mut source = Source::new(path);
    let config = source.load()?;
    Ok((source, config))
}

fn listen(address: SocketAddr, key: &str) -> Result<TcpListener, String> {
    server::bind(address).map_err(|error| format!("cannot listen on {address} ({key}): {error}"))
}

impl App {
    /// Returns once both listeners are accepting.
    pub async fn start(source: Source, config: Config) -> Result<Self, BoxError> {
        let signals = Signals::listen()?;
        trace::start()?;
        let store = open_store(&config, source.folder()).await?;
        let (public, admin) =
            (listen(config.server.listen, "server.listen")?, listen(config.admin.listen, "admin.listen")?);
        let (address, admin_address) = (public.local_addr()?, admin.local_addr()?);
        let shared = Shared::new(&config, store, address);
        let state = State::build(config, &shared, None).map_err(|problem| source.locate(&problem))?;

        let connections = shared.capacity.connections.clone();
        let live = Arc::new(Live { state: ArcSwap::from_pointee(state), shared, is_ready: AtomicBool::new(true) });
        let app =
            Self { address, admin_address, source, server: Server::new(live.clone(), connections), live, signals };
        app.put_in_force();
        tokio::spawn(app.server.clone().accept(public));
        tokio::spawn(Server::new(Admin(app.live.clone()), Budget::new(ADMIN_CONNECTIONS)).accept(admin));
        tokio::spawn(upkeep::adopt_orphans(app.live.clone()));
        log::info("listening", &[("address", &address.to_string()), ("admin", &admin_address.to_string())]);
        Ok(app)
    }

    /// Starts whatever the current state does in the background.
    fn put_in_force(&self) {
        let state = self.live.state.load();
        self.server.tls.store(state.tls.as_ref().map(|tls| tls.config.clone()));
        self.live.shared.relay.destinations.store(state.destinations.clone());
        state.gateway.issuers.all.iter().for_each(|issuer| issuer.keys.start());
        state.remotes().for_each(|remote| remote.start());
        METRICS.certificate_expiry.set(state.tls.as_ref().map_or(0, |tls| tls.expires));
        METRICS.last_reload.set(jiff::Timestamp::now().as_second() as f64);
        METRICS.last_reload_successful.set(1);
    }

    /// Serves until it is told to stop, and then until its work is done.
    pub async fn run(mut self) {
        let mut watch = reload::Watch::new(&self.source);
        loop {
            let Signals { hangup, terminate, interrupt } = &mut self.signals;
            tokio::select! {
                () = Signals::stop(terminate, interrupt) => break,
                _ = hangup.recv() => {}
                () = watch.changed(&self.source) => {}
            }
            watch = reload::Watch::new(&self.source);
            self.reload();
            watch.add_new_files(&self.source);
        }
        self.shut_down().await;
    }
}

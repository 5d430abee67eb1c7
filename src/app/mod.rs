//! The running process: built from the configuration, reloaded, and shut down.

mod generation;
mod reload;
mod runtime;
mod shared;
mod shutdown;
pub mod starter;
mod upkeep;
mod wiring;

use std::{
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::{net::TcpListener, signal::unix};

pub use generation::{Generation, validate};
pub use runtime::runtime;
pub use shared::{Shared, open_store};

use crate::{
    admin::{Admin, Subject},
    config::{Config, Source},
    gateway::{Body, Gateway},
    net::{BoxError, Budget},
    server::{self, Handler, Peer, Server},
    store::Purpose,
    telemetry::{log, metrics::METRICS, trace},
};

const ADMIN_CONNECTIONS: usize = 256;

/// What requests are served by. A reload swaps the generation, and each request keeps the one that it began under.
pub struct Process {
    generation: ArcSwap<Generation>,
    shared: Shared,
    is_ready: AtomicBool,
}

impl Handler for Process {
    type Body = Body;

    async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        self.generation.load_full().gateway.handle(request, peer).await
    }
}

impl Subject for Process {
    fn gateway(&self) -> Arc<Gateway> {
        self.generation.load().gateway.clone()
    }

    fn config(&self) -> Arc<Config> {
        self.generation.load().config.clone()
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
    process: Arc<Process>,
    server: Arc<Server<Process>>,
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
        log::set_level(config.log.level);
        trace::start()?;
        let store = open_store(&config, source.folder(), Purpose::Serve).await?;
        // Only now, so that a signal can still stop a long upgrade of the store.
        let signals = Signals::listen()?;
        let public = listen(config.server.listen, "server.listen")?;
        let admin = listen(config.admin.listen, "admin.listen")?;
        let address = public.local_addr()?;
        let admin_address = admin.local_addr()?;
        let shared = Shared::new(&config, store, address);
        let generation = Generation::build(config, &shared, None).map_err(|problem| source.locate(&problem))?;

        let connections = shared.capacity.connections.clone();
        let process = Arc::new(Process {
            generation: ArcSwap::from_pointee(generation),
            shared,
            is_ready: AtomicBool::new(true),
        });
        let app = Self {
            address,
            admin_address,
            source,
            server: Server::new(process.clone(), connections),
            process,
            signals,
        };
        app.put_in_force();
        tokio::spawn(app.server.clone().accept(public));
        tokio::spawn(Server::new(Arc::new(Admin(app.process.clone())), Budget::new(ADMIN_CONNECTIONS)).accept(admin));
        tokio::spawn(upkeep::adopt_orphans(app.process.clone()));
        let store = if app.process.shared.store.is_new() { "new" } else { "existing" };
        tracing::info!(event = "listening", %address, admin = %admin_address, store);
        Ok(app)
    }

    /// Starts whatever the current generation does in the background.
    fn put_in_force(&self) {
        let generation = self.process.generation.load();
        log::set_level(generation.config.log.level);
        self.server.tls.store(generation.tls.as_ref().map(|tls| tls.config.clone()));
        self.process.shared.webhooks.destinations.store(generation.destinations.clone());
        generation.gateway.issuers.all.iter().for_each(|issuer| issuer.keys.start());
        generation.remotes().for_each(|remote| remote.start());
        METRICS.certificate_expiry.set(generation.tls.as_ref().map_or(0, |tls| tls.expires));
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

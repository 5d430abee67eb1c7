//! The gateway with everything on: TLS, tokens, scopes, a rate limit that does not trigger, metrics and ownership.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use jsonwebtoken::Algorithm;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::Proxy;
use crate::{
    agent::Kind,
    keys::{AUDIENCE, issuer},
    lab::Lab,
    load::{Endpoint, Request},
    process::Process,
};

/// What differs from one workload to another.
#[derive(Clone)]
pub struct Config {
    pub workers: usize,
    pub access_log: bool,
    pub store: String,
    replicas: Vec<SocketAddr>,
    /// The TOML of its agents and groups.
    agents: String,
}

impl Config {
    pub fn new(lab: &Lab) -> Self {
        Self::for_replicas(vec![lab.agent])
    }

    /// Has an agent of each kind, under the kind's name.
    pub fn for_replicas(replicas: Vec<SocketAddr>) -> Self {
        let bare = Self { workers: 1, access_log: false, store: "file:state".into(), replicas, agents: String::new() };
        Kind::ALL.into_iter().fold(bare, |config, kind| config.with_agent(kind.name(), kind))
    }

    pub fn with_agent(mut self, name: &str, kind: Kind) -> Self {
        let (dialect, binding) = match kind {
            Kind::V1 => ("1.0", "jsonrpc"),
            Kind::V03 => ("0.3", "jsonrpc"),
            Kind::Star => ("agentic-star", "jsonrpc"),
            Kind::Intugle => ("intugle", "jsonrpc"),
            Kind::Rest => ("1.0", "rest"),
        };
        let url = |address| format!("http://{address}/agents/{}/{name}", kind.name());
        let urls: Vec<_> = self.replicas.iter().map(url).collect();
        self.agents += &format!("[agents.{name}]\nurl = {urls:?}\ndialect = {dialect:?}\nbinding = {binding:?}\n");
        self
    }

    /// Adds a 1.0 agent under each name.
    pub fn with_agents(self, names: &[String]) -> Self {
        names.iter().fold(self, |config, name| config.with_agent(name, Kind::V1))
    }

    /// Adds a group, and 1.0 agents to be its members.
    pub fn with_group(mut self, name: &str, strategy: &str, members: usize) -> Self {
        let members: Vec<_> = (0..members).map(|number| format!("{name}-{number}")).collect();
        self.agents += &format!("[groups.{name}]\nmembers = {members:?}\nstrategy = {strategy:?}\n");
        self.with_agents(&members)
    }

    fn save(&self, folder: &Path) -> Result<PathBuf> {
        let Self { workers, access_log, store, agents, .. } = self;
        let [rs256, es256, hs256] = [Algorithm::RS256, Algorithm::ES256, Algorithm::HS256].map(issuer);
        let toml = format!(
            r#"
            [server]
            listen = "127.0.0.1:0"
            public_url = "https://localhost"
            tls = {{ cert = "../cert.pem", key = "../key.pem" }}
            workers = {workers}
            [admin]
            listen = "127.0.0.1:0"
            [log]
            access = {access_log}
            [store]
            url = "{store}"
            [[auth.issuers]]
            issuer = "{rs256}"
            audience = "{AUDIENCE}"
            public_key_file = "../rs256.pem"
            [[auth.issuers]]
            issuer = "{es256}"
            audience = "{AUDIENCE}"
            public_key_file = "../es256.pem"
            [[auth.issuers]]
            issuer = "{hs256}"
            audience = "{AUDIENCE}"
            secret = {{ file = "../hs256.secret" }}
            [limits]
            rate = "1000000/s"
            burst = 1000000
            in_flight = 100000
            task_size = "256MiB"
            {agents}"#
        );
        // The gateway watches the file, and must not see half of it.
        let (draft, file) = (folder.join("draft"), folder.join("gateway.toml"));
        fs::write(&draft, toml)?;
        fs::rename(draft, &file)?;
        Ok(file)
    }
}

pub struct Gateway {
    pub proxy: Proxy,
    pub admin: Endpoint,
}

impl Gateway {
    pub async fn start(lab: &Lab, config: &Config) -> Result<Self> {
        Self::start_in(lab, config, lab.subfolder()?).await
    }

    /// Stops it in good order, and starts it again on the same store.
    pub async fn restart(self, lab: &Lab, config: &Config) -> Result<Self> {
        self.proxy.process.stop().await?;
        Self::start_in(lab, config, self.proxy.folder).await
    }

    async fn start_in(lab: &Lab, config: &Config, folder: TempDir) -> Result<Self> {
        let binary = std::env::var_os("A2A_GATEWAY").unwrap_or_else(|| env!("CARGO_BIN_EXE_a2a-gateway").into());
        let mut command = Command::new(binary);
        command.args(["serve", "--config"]).arg(config.save(folder.path())?);
        let mut process = Process::spawn(command, lab.proxy_cores(config.workers), &folder.path().join("log"))?;
        let (address, admin) = process.wait_for("listening", async |process| listeners(&process.stderr())).await?;
        let admin = Endpoint::without_tls(admin);
        let is_ready =
            async |_: &Process| admin.status_of(Request::get("/readyz")).await.ok().filter(|code| *code == 200);
        process.wait_for("ready", is_ready).await?;
        Ok(Self { proxy: Proxy::when_serving(lab, process, address, folder).await?, admin })
    }

    pub fn reload(&self, config: &Config) -> Result<()> {
        config.save(self.proxy.folder.path())?;
        self.proxy.process.signal(Signal::SIGHUP)
    }

    pub fn store_folder(&self) -> PathBuf {
        self.proxy.folder.path().join("state")
    }
}

/// The public and admin addresses, once the gateway has printed them.
fn listeners(stderr: &str) -> Option<(SocketAddr, SocketAddr)> {
    let mut events = stderr.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let listening = events.find(|event| event["event"] == "listening")?;
    let address = |key: &str| listening[key].as_str()?.parse().ok();
    address("address").zip(address("admin"))
}

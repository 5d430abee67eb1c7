//! What every suite starts with: a folder, keys, a core for each side, and a mock agent.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::Algorithm;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::{
    Options,
    keys::Keys,
    process::{self, Process},
};

pub struct Lab {
    pub options: Options,
    pub keys: Keys,
    /// The RS256 tokens of the usual 100 callers.
    pub callers: Rc<[String]>,
    pub agent: SocketAddr,
    /// The load has the first, and a proxy counts its own from the last.
    cores: Vec<usize>,
    agent_process: Option<Process>,
    folder: TempDir,
}

impl Lab {
    pub async fn new(options: Options) -> Result<Self> {
        let cores = process::allowed_cores()?;
        ensure!(cores.len() >= 2, "two cores are needed: one for the proxy and one for the load");
        process::pin(&cores[..1])?;
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        let folder = tempfile::Builder::new().prefix("a2a-compare-").tempdir()?;
        let keys = Keys::create(folder.path())?;
        let callers = keys.tokens(Algorithm::RS256, "caller", 100)?;
        let mut lab = Self { options, keys, callers, agent: free_address()?, cores, agent_process: None, folder };
        lab.agent_process = Some(lab.start_agent(lab.agent, None).await?);
        Ok(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A new folder beside the keys.
    pub fn subfolder(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(&self.folder)?)
    }

    pub fn proxy_cores(&self, workers: usize) -> &[usize] {
        &self.cores[self.cores.len().saturating_sub(workers)..]
    }

    pub async fn start_agent(&self, address: SocketAddr, journal: Option<&Path>) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["agent", "--port", &address.port().to_string()]);
        if let Some(journal) = journal {
            command.arg("--journal").arg(journal);
        }
        self.start_beside_load(command, address).await
    }

    /// A Redis that keeps nothing on disk, and its URL.
    pub async fn start_redis(&self) -> Result<(Process, String)> {
        let address = free_address()?;
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        Ok((self.start_beside_load(command, address).await?, format!("redis://{address}")))
    }

    async fn start_beside_load(&self, command: Command, address: SocketAddr) -> Result<Process> {
        let mut process = Process::spawn(command, &self.cores[..1], &self.path(&address.port().to_string()))?;
        process.wait_for_listener(address).await?;
        Ok(process)
    }

    /// Prints a suite's title, and the machine that its figures belong to.
    pub fn print_title(&self, title: &str) -> Result<()> {
        let processors = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = processors.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": ")).map_or("Unknown processor", |(_, model)| model);
        println!("## {title}\n\n{model}, {} cores.\n", self.cores.len());
        Ok(())
    }
}

/// Below the ephemeral range, so that no outgoing connection takes the port while its server is down.
pub fn free_address() -> Result<SocketAddr> {
    let mut candidates = (0..100).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000))));
    candidates.find(|address| TcpListener::bind(address).is_ok()).context("no free port on loopback")
}

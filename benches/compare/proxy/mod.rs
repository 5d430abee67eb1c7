//! The contenders, each started on the proxy's core in front of the mock agent.

pub mod gateway;
pub mod haproxy;
pub mod nginx;

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    lab::Lab,
    load::{Endpoint, Request, Workload},
    process::Process,
};

pub struct Proxy {
    pub process: Process,
    /// HTTP/1.1 over TLS.
    pub endpoint: Endpoint,
    /// From the start of the process until it was ready and had finished a TLS handshake.
    pub ready_after: Duration,
    /// Below the lab's folder, with its configuration and output.
    folder: TempDir,
}

impl Proxy {
    /// Runs `command` with the path of a file that holds `config`.
    async fn start_peer(lab: &Lab, mut command: Command, address: SocketAddr, config: &str) -> Result<Self> {
        let folder = lab.subfolder()?;
        let file = folder.path().join("proxy.conf");
        std::fs::write(&file, config)?;
        command.arg(file).current_dir(&folder);
        let mut process = Process::spawn(command, lab.proxy_cores(1), &folder.path().join("log"))?;
        process.wait_for_listener(address).await?;
        Self::when_serving(lab, process, address, folder).await
    }

    async fn when_serving(lab: &Lab, process: Process, address: SocketAddr, folder: TempDir) -> Result<Self> {
        let endpoint = Endpoint { address, tls: Some(lab.keys.client_config("http/1.1")?) };
        endpoint.connect().await?;
        Ok(Self { ready_after: process.started.elapsed(), process, endpoint, folder })
    }

    /// Shows that signatures are checked, with one caller's token under another's signature.
    pub async fn check_refusal(&self, lab: &Lab) -> Result<()> {
        let parts = |caller: usize| lab.callers[caller].rsplit_once('.').unwrap_or_default();
        let workload = Workload::plain(&[format!("{}.{}", parts(0).0, parts(1).1)].into());
        let status = self.endpoint.status_of(Request::new(&workload, 0)).await?;
        ensure!(status == 401, "a token with the wrong signature got {status}");
        Ok(())
    }
}

/// Debian keeps both peers in `/usr/sbin`, which is not on every user's path.
fn peer_command(name: &str) -> Command {
    let debian = std::path::Path::new("/usr/sbin").join(name);
    if debian.exists() { Command::new(debian) } else { Command::new(name) }
}

/// The version that a peer gives for `-v`.
pub fn version(name: &str) -> Result<String> {
    let output = peer_command(name).arg("-v").output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let number = text.split([' ', '/', '\n']).find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    Ok(number.unwrap_or("of unknown version").to_owned())
}

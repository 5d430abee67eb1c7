//! The sample agents, in this process, and a port that refuses connections.

use std::net::SocketAddr;

use a2a_gateway::demo::samples::{self, Sample};
use tokio::{net::TcpSocket, task::JoinHandle};

use super::Client;

pub const SAMPLE_TOKEN: &str = "sample-token";

/// Bound but not listening, so that nobody else can come to own it.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        Self::at("127.0.0.1:0".parse().unwrap())
    }

    fn at(address: SocketAddr) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address())
    }
}

pub struct SampleAgent {
    pub sample: Sample,
    pub address: SocketAddr,
    server: Option<JoinHandle<std::io::Result<()>>>,
    parked: Option<ClosedPort>,
}

impl SampleAgent {
    pub async fn start(sample: Sample) -> Self {
        let port = ClosedPort::new();
        let mut agent = Self { sample, address: port.address(), server: None, parked: Some(port) };
        agent.resume();
        agent
    }

    /// One of each, and the configuration that gives each its sample's name.
    pub async fn all() -> (Vec<Self>, String) {
        let agents = futures_util::future::join_all(Sample::ALL.map(Self::start)).await;
        let config = agents.iter().map(|agent| agent.config(agent.sample.name())).collect();
        (agents, config)
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.sample.path())
    }

    /// An `[agents.NAME]` table, to which more keys can be appended. The token is in the file `sample-token`.
    pub fn config(&self, name: &str) -> String {
        let credential = if self.sample.needs_token() { "credential.bearer.file = \"sample-token\"\n" } else { "" };
        format!("[agents.{name}]\nurl = \"{}\"\ndialect = \"{}\"\n{credential}", self.url(), self.sample.dialect())
    }

    /// A client that goes straight to the agent.
    pub fn direct(&self) -> Client {
        Client::new(self.address, None).bearer(SAMPLE_TOKEN)
    }

    /// Breaks its connections, forgets its tasks and refuses new connections.
    pub async fn stop(&mut self) {
        let server = self.server.take().expect("already stopped");
        server.abort();
        server.await.ok();
        self.parked = Some(ClosedPort::at(self.address));
    }

    pub fn resume(&mut self) {
        let listener = self.parked.take().expect("not stopped").0.listen(1024).unwrap();
        self.server = Some(tokio::spawn(samples::serve(self.sample, listener, SAMPLE_TOKEN.to_owned())));
    }
}

impl Drop for SampleAgent {
    fn drop(&mut self) {
        self.server.iter().for_each(JoinHandle::abort);
    }
}

//! Opens a connection to one place.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::net::TcpStream;
use tokio_util::either::Either;
use url::{Host, Position, Url};

use super::{DeferredSocket, ReadAhead, Trust};

const CONNECT_TIME: Duration = Duration::from_secs(5);

pub(super) type Socket = Either<DeferredSocket, Box<tokio_rustls::client::TlsStream<ReadAhead>>>;

#[derive(Clone)]
pub struct Endpoint {
    host: String,
    port: u16,
    pub(super) authority: String,
    pub(super) trust: Option<Trust>,
    tls: OnceLock<Result<Arc<rustls::ClientConfig>, String>>,
    /// Dialled in place of whatever the host resolves to.
    addresses: Option<Vec<SocketAddr>>,
}

pub fn path_and_query(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

impl Endpoint {
    pub fn new(url: &Url, trust: &Trust) -> Self {
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            host => host.map(|host| host.to_string()).unwrap_or_default(),
        };
        Self {
            host,
            port: url.port_or_known_default().unwrap_or_default(),
            authority: url[Position::BeforeHost..Position::AfterPort].to_owned(),
            trust: (url.scheme() == "https").then(|| trust.clone()),
            tls: OnceLock::new(),
            addresses: None,
        }
    }

    pub fn at(self, addresses: Vec<SocketAddr>) -> Self {
        Self { addresses: Some(addresses), ..self }
    }

    pub fn is_at(&self, address: SocketAddr) -> bool {
        self.addresses.as_deref() == Some(&[address])
    }

    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        match &self.addresses {
            Some(addresses) => Ok(addresses.clone()),
            None => {
                let lookup = tokio::net::lookup_host((self.host.as_str(), self.port));
                Ok(tokio::time::timeout(CONNECT_TIME, lookup).await??.collect())
            }
        }
    }

    pub(super) async fn connect(&self, protocol: &[u8]) -> io::Result<Socket> {
        let connect = async {
            let socket = connect_any(&self.resolve().await?).await?;
            socket.set_nodelay(true)?;
            let socket = DeferredSocket::new(socket);
            let Some(trust) = &self.trust else { return Ok(Either::Left(socket)) };
            let config = self.tls.get_or_init(|| trust.client_config(protocol)).clone().map_err(io::Error::other)?;
            let name = self.host.clone().try_into().map_err(io::Error::other)?;
            Ok(Either::Right(Box::new(
                tokio_rustls::TlsConnector::from(config).connect(name, ReadAhead::new(socket)).await?,
            )))
        };
        tokio::time::timeout(CONNECT_TIME, connect).await.map_err(|_| io::Error::other("no connection within 5 s"))?
    }
}

/// Gives each address its share of the time, so that one that drops packets does not hide the rest.
async fn connect_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let share = CONNECT_TIME / addresses.len().clamp(1, 4) as u32;
    let mut failure = io::Error::other("the name has no address");
    for address in addresses {
        match tokio::time::timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}

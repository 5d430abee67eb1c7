//! Listeners: accepting, TLS, HTTP/1.1 and HTTP/2, and the bounds on clients that are slow or silent.

mod connection;
mod stall;
pub mod tls;
mod watch;
mod when_woken;

use std::{future::Future, net::SocketAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    net::{BoxError, Budget},
    protocol::Reason,
    telemetry::metrics::METRICS,
};

/// Answers requests.
pub trait Handler: Send + Sync + 'static {
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static;

    fn handle(&self, request: Request<Incoming>, peer: &Peer) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// The other end of a connection.
pub struct Peer {
    pub address: std::net::IpAddr,
    /// The address as text, written once for all of the connection's requests.
    pub header: HeaderValue,
}

pub struct Server<H> {
    pub handler: H,
    /// `None` serves plain HTTP. A reload swaps it for new connections.
    pub tls: ArcSwapOption<rustls::ServerConfig>,
    pub connections: Arc<Budget>,
    /// Once cancelled, nothing is accepted and each connection closes after its open requests.
    pub closing: CancellationToken,
    pub open: TaskTracker,
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

impl<H: Handler> Server<H> {
    pub fn new(handler: H, connections: Arc<Budget>) -> Arc<Self> {
        let (tls, closing, open) = Default::default();
        Arc::new(Self { handler, tls, connections, closing, open })
    }

    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            let Ok((socket, address)) = accepted else {
                // Out of descriptors, most likely. Some will come back, and spinning would not help.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            match self.connections.charge(1) {
                Ok(charge) => {
                    drop(tokio::spawn(connection::serve(self.clone(), socket, address, charge, self.open.token())))
                }
                Err(_) => METRICS.reject(Reason::Overloaded),
            }
        }
    }
}

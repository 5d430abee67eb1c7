//! Accepts connections, as many as the budget allows.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::Connection, handler::Handler};
use crate::{net::Budget, protocol::Reason, telemetry::metrics::METRICS};

pub struct Server<H> {
    handler: Arc<H>,
    /// `None` serves plain HTTP. A reload swaps it for new connections.
    pub tls: ArcSwapOption<rustls::ServerConfig>,
    connections: Arc<Budget>,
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
    pub fn new(handler: Arc<H>, connections: Arc<Budget>) -> Arc<Self> {
        let tls = ArcSwapOption::empty();
        Arc::new(Self { handler, tls, connections, closing: CancellationToken::new(), open: TaskTracker::new() })
    }

    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            let Ok((socket, address)) = accepted else {
                // Out of descriptors, most likely. Some will come back, and spinning would not help.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let Ok(charge) = self.connections.charge(1) else {
                METRICS.reject(Reason::Overloaded);
                continue;
            };
            let connection = Connection {
                handler: self.handler.clone(),
                address: address.ip().to_canonical(),
                closing: self.closing.clone(),
                open: self.open.token(),
                _charge: charge,
            };
            tokio::spawn(connection.serve(socket, self.tls.load_full()));
        }
    }
}

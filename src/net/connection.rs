//! An HTTP/1.1 connection that the gateway has dialled, and those that are kept for the next request.
//!
//! A connection has no task of its own: whoever waits for the response, or reads its body, drives it. A chunk then
//! reaches the client without crossing tasks, and a client that leaves closes the connection.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::Context,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::dial::Socket;

/// Below the 5 s after which uvicorn closes a connection.
const IDLE_TIME: Duration = Duration::from_secs(4);

/// A request's body. hyper gives each connection room for 32 requests, and without the box an open stream would keep
/// a page more of that in memory.
pub type Outgoing = Box<Full<Bytes>>;

struct Connection {
    sender: http1::SendRequest<Outgoing>,
    /// `None` once it has closed.
    driver: Option<http1::Connection<TokioIo<Socket>, Outgoing>>,
}

/// A connection that one request is using. Dropping it closes the connection.
pub(super) struct Borrowed {
    connection: Box<Connection>,
    home: Arc<Idle>,
}

impl Borrowed {
    pub async fn handshake(socket: Socket, home: Arc<Idle>) -> hyper::Result<Self> {
        let (sender, driver) = http1::Builder::new().max_buf_size(128 << 10).handshake(TokioIo::new(socket)).await?;
        Ok(Self { connection: Box::new(Connection { sender, driver: Some(driver) }), home })
    }

    pub fn sender(&mut self) -> &mut http1::SendRequest<Outgoing> {
        &mut self.connection.sender
    }

    /// Reads and writes what it can. A failure reaches the response or its body, so it is not reported here.
    pub fn drive(&mut self, cx: &mut Context<'_>) {
        self.connection.driver.take_if(|driver| Pin::new(driver).poll(cx).is_ready());
    }

    /// Nobody polls an idle connection, so the other side may have closed it unnoticed. hyper then finds that before
    /// it writes, and gives the request back.
    fn is_usable(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.sender().is_ready() {
            self.drive(cx);
        }
        self.connection.driver.is_some() && self.sender().is_ready()
    }

    pub fn give_back(self) {
        if self.connection.driver.is_none() {
            return;
        }
        let mut idle = self.home.0.lock();
        idle.connections.push((self.connection, Instant::now()));
        if !std::mem::replace(&mut idle.has_reaper, true) {
            tokio::spawn(reap(Arc::downgrade(&self.home)));
        }
    }
}

/// The connections to one endpoint that no request is using.
#[derive(Default)]
pub(super) struct Idle(Mutex<IdleList>);

#[derive(Default)]
struct IdleList {
    /// Each with the time that it was given back, the latest last.
    connections: Vec<(Box<Connection>, Instant)>,
    has_reaper: bool,
}

impl Idle {
    pub fn take(self: &Arc<Self>, cx: &mut Context<'_>) -> Option<Borrowed> {
        loop {
            let (connection, since) = self.0.lock().connections.pop()?;
            let mut borrowed = Borrowed { connection, home: self.clone() };
            if since.elapsed() < IDLE_TIME && borrowed.is_usable(cx) {
                return Some(borrowed);
            }
        }
    }
}

/// Closes idle connections, for as long as there are any.
async fn reap(idle: Weak<Idle>) {
    loop {
        tokio::time::sleep(IDLE_TIME / 4).await;
        let Some(idle) = idle.upgrade() else { return };
        let mut idle = idle.0.lock();
        idle.connections.retain(|(_, since)| since.elapsed() < IDLE_TIME);
        if idle.connections.is_empty() {
            *idle = IdleList::default();
            return;
        }
    }
}

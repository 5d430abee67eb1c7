//! Connections to one endpoint.
//!
//! An HTTP/1.1 connection has no task of its own: whoever waits for the response, or reads its body, drives it.
//! A chunk then reaches the client without crossing tasks, and a client that leaves closes the connection.

use std::{
    future::{Future, poll_fn},
    io,
    pin::{Pin, pin},
    sync::{Arc, Weak},
    task::{Context, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::{Body, Endpoint, Hushable, describe, dial::Socket, hushed};

/// Below the 5 s after which uvicorn closes a connection.
const IDLE_TIME: Duration = Duration::from_secs(4);

/// A request's body. hyper gives each connection room for 32 requests, and without the box an open stream would keep
/// a page more of that in memory.
pub type Outgoing = Box<Full<Bytes>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// None of the request left the gateway.
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("the connection broke: {}", describe(.0))]
    Broken(hyper::Error),
}

pub struct Pool {
    endpoint: Endpoint,
    host: Option<HeaderValue>,
    protocol: Protocol,
    idle: Mutex<Idle>,
    multiplexed: tokio::sync::Mutex<Option<http2::SendRequest<Outgoing>>>,
}

#[derive(Default)]
struct Idle {
    /// The most recently used is last.
    connections: Vec<(Box<Connection>, Instant)>,
    has_reaper: bool,
}

pub(super) struct Connection {
    sender: http1::SendRequest<Outgoing>,
    /// `None` once it has closed.
    driver: Option<http1::Connection<TokioIo<Socket>, Outgoing>>,
    waker: Hushable,
}

impl Connection {
    /// Moves whatever can move. A failure reaches the response or its body, so it is not reported here.
    pub(super) fn drive(&mut self, cx: &mut Context<'_>) {
        self.driver.take_if(|driver| self.waker.poll(Pin::new(driver), cx).is_ready());
    }

    /// Nobody polls an idle connection, so the other side may have closed it. hyper then finds that before it writes,
    /// and gives the request back.
    fn is_usable(&mut self) -> bool {
        if !self.sender.is_ready() {
            self.drive(&mut Context::from_waker(Waker::noop()));
        }
        self.driver.is_some() && self.sender.is_ready()
    }
}

impl Pool {
    pub fn new(endpoint: Endpoint, protocol: Protocol) -> Arc<Self> {
        let host = HeaderValue::try_from(&endpoint.authority).ok();
        Arc::new(Self { endpoint, host, protocol, idle: Mutex::default(), multiplexed: Default::default() })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Sends a request whose URI is a path.
    pub async fn send(self: &Arc<Self>, mut request: Request<Outgoing>) -> Result<Response<Body>, SendError> {
        if self.protocol == Protocol::Http2 {
            return Box::pin(self.send_multiplexed(request)).await;
        }
        if let Some(host) = &self.host {
            request.headers_mut().insert(header::HOST, host.clone());
        }
        loop {
            let (mut connection, reused) = match self.take_idle() {
                Some(connection) => (connection, true),
                None => (Box::pin(self.connect()).await?, false),
            };
            // The request wakes the connection, which is driven at once.
            let mut response = pin!(hushed(|| connection.sender.try_send_request(request)).0);
            let response = poll_fn(|cx| {
                connection.drive(cx);
                // Only the driver can complete it, and the driver wakes this task.
                response.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            });
            match response.await {
                Ok(response) => return Ok(response.map(|body| Body::new(body, Some((connection, self.clone()))))),
                Err(mut error) => match error.take_message() {
                    Some(unsent) if reused => request = unsent,
                    Some(_) => return Err(SendError::Connect(io::Error::other(error.into_error()))),
                    None => return Err(SendError::Broken(error.into_error())),
                },
            }
        }
    }

    async fn connect(&self) -> Result<Box<Connection>, SendError> {
        let socket = self.endpoint.connect(b"http/1.1").await.map_err(SendError::Connect)?;
        let handshake = http1::Builder::new().max_buf_size(128 << 10).handshake(TokioIo::new(socket)).await;
        let (sender, driver) = handshake.map_err(|error| SendError::Connect(io::Error::other(error)))?;
        Ok(Box::new(Connection { sender, driver: Some(driver), waker: Hushable::default() }))
    }

    fn take_idle(&self) -> Option<Box<Connection>> {
        loop {
            let (mut connection, since) = self.idle.lock().connections.pop()?;
            if since.elapsed() < IDLE_TIME && connection.is_usable() {
                return Some(connection);
            }
        }
    }

    pub(super) fn put_back(self: &Arc<Self>, connection: Box<Connection>) {
        if connection.driver.is_none() {
            return;
        }
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now()));
        if !std::mem::replace(&mut idle.has_reaper, true) {
            tokio::spawn(reap(Arc::downgrade(self)));
        }
    }

    async fn send_multiplexed(&self, mut request: Request<Outgoing>) -> Result<Response<Body>, SendError> {
        let unsent = |error| SendError::Connect(io::Error::other(error));
        let scheme = if self.endpoint.trust.is_some() { "https" } else { "http" };
        let uri = format!("{scheme}://{}{}", self.endpoint.authority, request.uri());
        *request.uri_mut() = uri.try_into().map_err(|error| SendError::Connect(io::Error::other(error)))?;
        let sender = async {
            let mut shared = self.multiplexed.lock().await;
            if let Some(sender) = shared.as_ref().filter(|sender| !sender.is_closed()) {
                return Ok(sender.clone());
            }
            let socket = self.endpoint.connect(b"h2").await.map_err(SendError::Connect)?;
            let mut builder = http2::Builder::new(TokioExecutor::new());
            // The connection's window is so wide that stalled streams cannot use it up for the others.
            builder
                .timer(TokioTimer::new())
                .initial_stream_window_size(256 << 10)
                .initial_connection_window_size(1 << 30);
            let (sender, driver) = builder.handshake(TokioIo::new(socket)).await.map_err(unsent)?;
            tokio::spawn(driver);
            Ok(shared.insert(sender).clone())
        };
        // Those who queue behind a slow connect do not each wait their turn at it.
        let sender = tokio::time::timeout(Duration::from_secs(6), sender).await;
        let mut sender = sender.map_err(|elapsed| SendError::Connect(elapsed.into()))??;
        match sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(|body| Body::new(body, None))),
            Err(error) if error.message().is_some() => Err(unsent(error.into_error())),
            Err(error) => Err(SendError::Broken(error.into_error())),
        }
    }
}

/// Closes idle connections, for as long as there are any.
async fn reap(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIME / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.idle.lock();
        idle.connections.retain(|(_, since)| since.elapsed() < IDLE_TIME);
        if idle.connections.is_empty() {
            *idle = Idle::default();
            return;
        }
    }
}

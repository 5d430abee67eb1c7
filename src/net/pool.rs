//! Sends requests to one endpoint: over HTTP/1.1 connections that are reused, or over one of HTTP/2.

use std::{future::poll_fn, io, pin::pin, sync::Arc, task::Poll, time::Duration};

use http::{HeaderValue, Request, Response, header};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use super::{
    Body, Endpoint,
    connection::{Borrowed, Idle, Outgoing},
    describe,
};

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
    idle: Arc<Idle>,
    multiplexed: tokio::sync::Mutex<Option<http2::SendRequest<Outgoing>>>,
}

impl Pool {
    pub fn new(endpoint: Endpoint, protocol: Protocol) -> Arc<Self> {
        let host = HeaderValue::try_from(&endpoint.authority).ok();
        Arc::new(Self { endpoint, host, protocol, idle: Arc::default(), multiplexed: Default::default() })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Sends a request whose URI is a path.
    pub async fn send(&self, mut request: Request<Outgoing>) -> Result<Response<Body>, SendError> {
        if self.protocol == Protocol::Http2 {
            return Box::pin(self.send_multiplexed(request)).await;
        }
        if let Some(host) = &self.host {
            request.headers_mut().insert(header::HOST, host.clone());
        }
        loop {
            let idle = poll_fn(|cx| Poll::Ready(self.idle.take(cx))).await;
            let is_reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            let mut response = pin!(connection.sender().try_send_request(request));
            let response = poll_fn(|cx| {
                connection.drive(cx);
                response.as_mut().poll(cx)
            });
            match response.await {
                Ok(response) => return Ok(response.map(|body| Body::new(body, Some(connection)))),
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_reused => request = unsent,
                    Some(_) => return Err(SendError::Connect(io::Error::other(error.into_error()))),
                    None => return Err(SendError::Broken(error.into_error())),
                },
            }
        }
    }

    async fn connect(&self) -> Result<Borrowed, SendError> {
        let socket = self.endpoint.connect(b"http/1.1").await.map_err(SendError::Connect)?;
        let handshake = Borrowed::handshake(socket, self.idle.clone()).await;
        handshake.map_err(|error| SendError::Connect(io::Error::other(error)))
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
        // Bounds the wait for the lock too, or calls that queue behind a slow connect would each try it in turn.
        let sender = tokio::time::timeout(Duration::from_secs(6), sender).await;
        let mut sender = sender.map_err(|elapsed| SendError::Connect(elapsed.into()))??;
        match sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(|body| Body::new(body, None))),
            Err(error) if error.message().is_some() => Err(unsent(error.into_error())),
            Err(error) => Err(SendError::Broken(error.into_error())),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
    use http_body_util::BodyExt;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
        time::{sleep, timeout},
    };

    use super::*;
    use crate::net::{BoxError, Trust};

    /// No timer runs in the task, so a wake that is lost stays lost.
    #[tokio::test(flavor = "multi_thread")]
    async fn a_reply_in_parts_is_read_to_its_end_among_other_calls_of_one_request() -> Result<(), BoxError> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?).parse()?;
        let pool = Pool::new(Endpoint::new(&url, &Trust::new(None)?), Protocol::Http1);
        let request = tokio::spawn(async move {
            let call = async { pool.send(Default::default()).await?.collect().await.map_err(BoxError::from) };
            let others = std::iter::repeat_with(|| std::future::pending().boxed()).take(3);
            let mut calls: FuturesUnordered<_> = others.chain([call.boxed()]).collect();
            calls.next().await
        });
        let (mut agent, _) = listener.accept().await?;
        assert!(agent.read(&mut [0; 1024]).await? > 0);
        for part in ["HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\na", "b", "c"] {
            agent.write_all(part.as_bytes()).await?;
            sleep(Duration::from_millis(50)).await;
        }
        let reply = timeout(Duration::from_secs(10), request).await??.ok_or("no call ended")??;
        assert_eq!(reply.to_bytes(), "abc");
        Ok(())
    }
}

//! A connection to a proxy, or straight to the agent.

use std::{io::Write, net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Reply, Request};
use crate::http1::{Socket, Wire};

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// Its ALPN decides the HTTP version.
    pub tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    pub fn without_tls(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Connection::http1(Box::new(socket))) };
        let socket = TlsConnector::from(tls.clone()).connect("localhost".try_into()?, socket).await?;
        if tls.alpn_protocols != [b"h2"] {
            return Ok(Connection::http1(Box::new(socket)));
        }
        let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(Connection::Http2(sender))
    }

    /// The status of one request on a connection of its own.
    pub async fn status_of(&self, request: Request<'_>) -> Result<u16> {
        let mut wire = self.connect().await?.into_wire()?;
        send(&mut wire, &request).await
    }
}

pub enum Connection {
    Http1(Wire),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    fn http1(socket: Box<dyn Socket>) -> Self {
        Self::Http1(Wire::new(socket))
    }

    /// Another handle on the connection, if it can carry several calls at once.
    pub fn share(&self) -> Option<Self> {
        if let Self::Http2(sender) = self { Some(Self::Http2(sender.clone())) } else { None }
    }

    pub fn into_wire(self) -> Result<Wire> {
        if let Self::Http1(wire) = self { Ok(wire) } else { anyhow::bail!("this needs HTTP/1.1") }
    }

    /// Fails only if the transport does; the reply is left for the caller to check.
    pub async fn exchange(&mut self, request: Request<'_>, reply: &mut Reply<'_>) -> Result<()> {
        match self {
            Self::Http1(wire) => {
                reply.status = send(wire, &request).await?;
                while let Some(piece) = wire.piece().await? {
                    reply.receive(piece);
                }
            }
            Self::Http2(sender) => {
                let mut head = http::Request::builder()
                    .method(request.method())
                    .uri(format!("https://localhost{}", request.path))
                    .header("authorization", format!("Bearer {}", request.token));
                for (name, value) in request.headers {
                    head = head.header(*name, *value);
                }
                sender.ready().await?;
                let mut response = sender.send_request(head.body(request.body.into())?).await?;
                reply.status = response.status().as_u16();
                check_grpc_status(response.headers())?;
                while let Some(frame) = response.frame().await.transpose()? {
                    frame.data_ref().into_iter().for_each(|piece| reply.receive(piece));
                    frame.trailers_ref().into_iter().try_for_each(check_grpc_status)?;
                }
            }
        }
        Ok(())
    }
}

fn check_grpc_status(fields: &http::HeaderMap) -> Result<()> {
    ensure!(fields.get("grpc-status").is_none_or(|status| status == "0"), "a gRPC error: {fields:?}");
    Ok(())
}

/// Sends a request in one write, and reads the head of the response.
pub async fn send(wire: &mut Wire, request: &Request<'_>) -> Result<u16> {
    let mut out = Vec::with_capacity(1024 + request.body.len());
    write!(out, "{} {} HTTP/1.1\r\nhost: localhost\r\n", request.method(), request.path)?;
    if !request.token.is_empty() {
        write!(out, "authorization: Bearer {}\r\n", request.token)?;
    }
    request.headers.iter().try_for_each(|(name, value)| write!(out, "{name}: {value}\r\n"))?;
    write!(out, "content-length: {}\r\n\r\n", request.body.len())?;
    out.extend_from_slice(&request.body);
    wire.write(&out).await?;
    wire.response_head().await
}

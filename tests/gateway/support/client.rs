//! An HTTP/1.1 and HTTP/2 client, over TLS or plain, with a new connection for each request.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Version, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{Certificate, Outcome, Rpc, soon};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    trusted: Option<Certificate>,
    http2: bool,
    pub token: Option<String>,
}

impl Client {
    pub fn new(address: SocketAddr, trusted: Option<&Certificate>) -> Self {
        Self { address, trusted: trusted.cloned(), http2: false, token: None }
    }

    pub fn bearer(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    pub fn http2(self) -> Self {
        Self { http2: true, ..self }
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.trusted.is_some() { "https" } else { "http" }, self.address)
    }

    /// `target` is a path, or a whole URL at this client's origin.
    pub fn request(&self, method: &str, target: &str) -> Request {
        let path = target.strip_prefix(&self.origin()).unwrap_or(target);
        assert!(path.starts_with('/'), "{target} is not at {}", self.origin());
        let (method, path) = (method.to_owned(), path.to_owned());
        let request = Request { client: self.clone(), method, path, headers: HeaderMap::new(), body: Bytes::new() };
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    pub fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    pub fn post(&self, target: &str, body: impl ToString) -> Request {
        self.request("POST", target).header("content-type", "application/json").body(body.to_string())
    }

    /// A call with its dialect's headers. `target` is an agent's name, or a path.
    pub fn rpc(&self, target: &str, rpc: &Rpc) -> Request {
        let path = if target.starts_with('/') { target.to_owned() } else { format!("/agents/{target}") };
        rpc.dialect
            .headers()
            .iter()
            .fold(self.post(&path, &rpc.body), |request, (name, value)| request.header(name, value))
    }

    pub async fn call(&self, target: &str, rpc: Rpc) -> Answer {
        self.rpc(target, &rpc).send().await
    }

    /// Calls, and reads the result or the whole stream strictly in the call's dialect.
    pub async fn run(&self, target: &str, rpc: Rpc) -> Outcome {
        Outcome::of(&rpc, &self.rpc(target, &rpc).send().await)
    }

    /// Calls, and returns as soon as the response's headers are there.
    pub async fn open(&self, target: &str, rpc: Rpc) -> Stream {
        self.rpc(target, &rpc).open().await
    }

    /// A plain 1.0 send, for tests that care only whether it gets through.
    pub async fn ping(&self, target: &str) -> Answer {
        self.call(target, super::V1.send("echo hi")).await
    }

    pub async fn connect(&self) -> Box<dyn Socket> {
        self.try_connect().await.unwrap()
    }

    pub async fn try_connect(&self) -> std::io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let Some(certificate) = &self.trusted else { return Ok(Box::new(socket)) };
        let config = certificate.client_config(rustls::ALL_VERSIONS, &[if self.http2 { "h2" } else { "http/1.1" }]);
        Ok(Box::new(TlsConnector::from(config).connect(self.address.ip().into(), socket).await?))
    }
}

#[derive(Clone)]
pub struct Request {
    client: Client,
    method: String,
    path: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Request {
    /// Replaces any header of that name.
    pub fn header(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.headers.insert(HeaderName::try_from(name).unwrap(), value.as_ref().parse().unwrap());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Reads the whole response, and fails the test if it breaks off.
    pub async fn send(self) -> Answer {
        let answer = self.open().await.rest().await;
        assert!(!answer.broken, "the response broke off: {answer:?}");
        answer
    }

    pub async fn open(self) -> Stream {
        soon("the response's headers", self.try_open()).await.unwrap()
    }

    /// `None` if no whole response came, as when nothing listens.
    pub async fn try_send(self) -> Option<Answer> {
        let stream = soon("the response's headers", self.try_open()).await.ok()?;
        Some(stream.rest().await).filter(|answer| !answer.broken)
    }

    pub async fn try_open(self) -> Result<Stream, Box<dyn std::error::Error + Send + Sync>> {
        let Self { client, method, path, mut headers, body } = self;
        let socket = TokioIo::new(client.try_connect().await?);
        let uri = if client.http2 { client.origin() + &path } else { path };
        if !client.http2 {
            headers.entry(header::HOST).or_insert(client.address.to_string().parse().unwrap());
        }
        let mut request = http::Request::builder().method(method.as_str()).uri(uri).body(Full::new(body)).unwrap();
        *request.headers_mut() = headers;
        let (connection, response) = if client.http2 {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
            (AbortOnDropHandle::new(tokio::spawn(connection)), sender.send_request(request).await?)
        } else {
            let (mut sender, connection) = http1::handshake(socket).await?;
            (AbortOnDropHandle::new(tokio::spawn(connection)), sender.send_request(request).await?)
        };
        let (head, body) = response.into_parts();
        let (status, version, headers) = (head.status.as_u16(), head.version, head.headers);
        let head = Answer { status, version, headers, text: String::new(), broken: false };
        Ok(Stream { head, body, received: Vec::new(), events_end: 0, _connection: connection })
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub version: Version,
    pub headers: HeaderMap,
    pub text: String,
    /// The body did not end cleanly.
    pub broken: bool,
}

impl Answer {
    /// Every value of the header, joined by ", "; empty if there is none.
    pub fn header(&self, name: &str) -> String {
        self.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(", ")
    }

    pub fn is_sse(&self) -> bool {
        self.header("content-type").starts_with("text/event-stream")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The events of a stream, or the one JSON body.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let mut position = 0;
        match self.is_sse() {
            true => std::iter::from_fn(|| next_event(self.text.as_bytes(), &mut position)).collect(),
            false => vec![self.json()],
        }
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.json().get("result").cloned().unwrap_or_else(|| panic!("no result: {self:?}"))
    }

    /// The JSON-RPC error, from the body or from the last event; null if there is none.
    #[track_caller]
    pub fn error(&self) -> Value {
        self.events().last().map_or(Value::Null, |event| event["error"].clone())
    }

    /// The HTTP status and the JSON-RPC error code, which is 0 if there is no error.
    #[track_caller]
    pub fn codes(&self) -> (u16, i64) {
        (self.status, self.error()["code"].as_i64().unwrap_or(0))
    }
}

/// A response whose body is read piece by piece. Dropping it closes the connection.
pub struct Stream {
    /// Its `text` is empty.
    pub head: Answer,
    pub received: Vec<u8>,
    body: Incoming,
    events_end: usize,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Stream {
    /// Adds the next piece to `received`, and trailers to the headers; false at the end.
    pub async fn read(&mut self) -> bool {
        match soon("more of the body", self.body.frame()).await {
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => self.received.extend_from_slice(&data),
                Err(frame) => self.head.headers.extend(frame.into_trailers().unwrap_or_default()),
            },
            Some(Err(_)) => self.head.broken = true,
            None => return false,
        }
        !self.head.broken
    }

    pub async fn read_until(&mut self, text: &str) {
        while memchr::memmem::find(&self.received, text.as_bytes()).is_none() {
            assert!(self.read().await, "ended before {text:?}: {}", String::from_utf8_lossy(&self.received));
        }
    }

    /// The JSON of the next SSE event; `None` at the end.
    pub async fn event(&mut self) -> Option<Value> {
        loop {
            let event = next_event(&self.received, &mut self.events_end);
            if event.is_some() || self.head.broken || !self.read().await {
                return event;
            }
        }
    }

    /// Reads to the end. The answer has the whole body, what was read before too.
    pub async fn rest(mut self) -> Answer {
        while !self.head.broken && self.read().await {}
        Answer { text: String::from_utf8_lossy(&self.received).into_owned(), ..self.head }
    }
}

/// Like the Python clients, it does not see an event until the blank line after it.
fn next_event(bytes: &[u8], position: &mut usize) -> Option<Value> {
    let (mut data, mut end) = (Vec::new(), *position);
    for line in bytes[*position..].split_inclusive(|byte| *byte == b'\n') {
        end += line.len();
        if let Some(more) = line.strip_prefix(b"data:") {
            data.extend_from_slice(more);
        } else if matches!(line, b"\n" | b"\r\n") {
            *position = end;
            if !data.is_empty() {
                let event = serde_json::from_slice(&data);
                return Some(event.unwrap_or_else(|_| panic!("not JSON: {}", String::from_utf8_lossy(&data))));
            }
        }
    }
    None
}

//! One client's connection, from its handshake to its close.

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use http::HeaderValue;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::{either::Either, sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    handler::{Handler, Peer},
    paced_body::PacedBody,
    stall::StreamExecutor,
    watchdog::{HEAD_TIME, Traffic, Verdict, Watchdog},
    watched_socket::WatchedSocket,
};
use crate::{
    net::{self, Charge, DeferredSocket, ReadAhead},
    telemetry::metrics::METRICS,
};

const MAX_HEAD_BYTES: usize = 32 << 10;
const LINGER_TIME: Duration = Duration::from_secs(2);

type Socket = Either<DeferredSocket, Box<tokio_rustls::server::TlsStream<ReadAhead>>>;

pub struct Connection<H> {
    pub handler: Arc<H>,
    pub address: IpAddr,
    pub closing: CancellationToken,
    /// A shutdown waits until this is dropped.
    pub open: TaskTrackerToken,
    pub _charge: Charge,
}

/// How a connection went wrong.
#[derive(Clone, Copy)]
enum Failure {
    Handshake,
    Broken,
    TimedOut,
}

impl Failure {
    /// At `debug`, since anyone who can reach the port can cause any number of these.
    fn report(self, client: IpAddr, cause: &str) {
        let kind = match self {
            Self::Handshake => "tls_handshake",
            Self::Broken => "broken",
            Self::TimedOut => "timeout",
        };
        METRICS.connection_errors.with_label_values(&[kind]).inc();
        tracing::debug!(event = "connection_failed", kind, %client, cause);
    }
}

impl<H: Handler> Connection<H> {
    pub async fn serve(self, socket: TcpStream, tls: Option<Arc<rustls::ServerConfig>>) {
        let _ = socket.set_nodelay(true);
        // Boxed here and below, so that an idle connection keeps no room for what it is not doing.
        let Some((mut socket, is_http2)) = Box::pin(self.open(socket, tls)).await else { return };

        let header = HeaderValue::try_from(self.address.to_string()).unwrap_or(HeaderValue::from_static("unknown"));
        let peer = Arc::new(Peer { address: self.address, header });
        let traffic = Traffic::new(is_http2);
        let service = service_fn(|request| {
            let handler = self.handler.clone();
            let peer = peer.clone();
            let open = traffic.open_request();
            Box::pin(async move {
                let response = handler.handle(request, &peer).await;
                Ok::<_, Infallible>(response.map(|body| PacedBody::new(body, open)))
            })
        });
        let io = TokioIo::new(WatchedSocket::new(&mut socket, &traffic));
        let ending = if is_http2 {
            let connection = Box::pin(http2_settings().serve_connection(io, service));
            supervise(connection, |connection| connection.graceful_shutdown(), &traffic, &self.closing).await
        } else {
            let connection = Box::pin(http1_settings().serve_connection(io, service));
            supervise(connection, |connection| connection.graceful_shutdown(), &traffic, &self.closing).await
        };
        drop(self.open);
        match ending {
            Err(overstayed) => return Failure::TimedOut.report(self.address, overstayed),
            // A client that has closed first cannot be told that the gateway closes too, which is no fault.
            Ok(Err(error)) if !error.is_shutdown() => Failure::Broken.report(self.address, &net::describe(&error)),
            Ok(_) => {}
        }
        let _ = Box::pin(timeout(LINGER_TIME, linger(socket))).await;
    }

    async fn open(&self, socket: TcpStream, tls: Option<Arc<rustls::ServerConfig>>) -> Option<(Socket, bool)> {
        let on_error = if tls.is_some() { Failure::Handshake } else { Failure::Broken };
        let opened = tokio::select! {
            opened = timeout(HEAD_TIME, handshake(tls, socket)) => opened,
            // A client that is in mid-handshake at shutdown is about to send a request, and gets a moment to.
            () = async { self.closing.cancelled().await; sleep(Duration::from_secs(1)).await } => return None,
        };
        match opened {
            Ok(Ok(opened)) => return Some(opened),
            Ok(Err(error)) => on_error.report(self.address, &error.to_string()),
            Err(_) => Failure::TimedOut.report(self.address, "no handshake within 10 s"),
        }
        None
    }
}

fn http1_settings() -> http1::Builder {
    let mut settings = http1::Builder::new();
    settings.header_read_timeout(None).max_header_size(MAX_HEAD_BYTES).max_buf_size(128 << 10);
    settings
}

fn http2_settings() -> http2::Builder<StreamExecutor> {
    let mut settings = http2::Builder::new(StreamExecutor);
    settings.timer(TokioTimer::new()).max_header_list_size(MAX_HEAD_BYTES as u32);
    settings.max_concurrent_streams(1024).max_send_buf_size(64 << 10);
    settings
}

/// Says too whether the client speaks HTTP/2: by ALPN, or without TLS by its preface.
async fn handshake(tls: Option<Arc<rustls::ServerConfig>>, socket: TcpStream) -> std::io::Result<(Socket, bool)> {
    let Some(tls) = tls else {
        let mut start = [0; 3];
        socket.peek(&mut start).await?;
        return Ok((Either::Left(DeferredSocket::new(socket)), &start == b"PRI"));
    };
    let socket = tokio_rustls::TlsAcceptor::from(tls).accept(ReadAhead::new(DeferredSocket::new(socket))).await?;
    let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Either::Right(Box::new(socket)), is_http2))
}

/// Runs a connection until it ends, or until it overstays a bound, which the error names.
async fn supervise<C: Future>(
    mut connection: Pin<Box<C>>,
    close: impl Fn(Pin<&mut C>),
    traffic: &Traffic,
    closing: &CancellationToken,
) -> Result<C::Output, &'static str> {
    let mut watchdog = Watchdog::new(traffic);
    let mut next_check = pin!(sleep(Duration::from_secs(1)));
    let mut shutdown = pin!(closing.cancelled());
    let mut is_closing = false;
    let mut has_seen_shutdown = false;
    loop {
        let must_close = tokio::select! {
            biased;
            ended = connection.as_mut() => return Ok(ended),
            () = next_check.as_mut() => match watchdog.check(next_check.as_mut()) {
                Verdict::Keep => has_seen_shutdown,
                Verdict::Close => true,
                Verdict::Drop(why) => return Err(why),
            },
            () = shutdown.as_mut(), if !has_seen_shutdown => {
                has_seen_shutdown = true;
                // A new connection's first request may be on its way, so that one is closed at its first check.
                traffic.has_served() || watchdog.has_checked()
            }
        };
        if must_close && !is_closing {
            is_closing = true;
            close(connection.as_mut());
        }
    }
}

/// Closing a socket with unread input resets it, which can destroy a refusal that the client has yet to read.
async fn linger(mut socket: Socket) {
    let _ = socket.shutdown().await;
    let mut discarded = vec![0; 16 << 10];
    while socket.read(&mut discarded).await.is_ok_and(|read| read > 0) {}
}

//! One client's connection, from its handshake to its close.

use std::{
    convert::Infallible,
    future::{Future, poll_fn},
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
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
    time::timeout,
};
use tokio_util::{either::Either, sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    Handler, Peer, Server,
    stall::StreamExecutor,
    watch::{Activity, HEAD_TIME, Verdict, Watched},
    when_woken::WhenWoken,
};
use crate::net::{BatchedSocket, Charge, Hushable, ReadAhead, boxed};

const MAX_HEAD_BYTES: usize = 32 << 10;
const LINGER_TIME: Duration = Duration::from_secs(2);

type Socket = Either<BatchedSocket, Box<tokio_rustls::server::TlsStream<ReadAhead>>>;

struct Shared<H> {
    server: Arc<Server<H>>,
    peer: Peer,
}

pub async fn serve<H: Handler>(
    server: Arc<Server<H>>,
    socket: TcpStream,
    address: SocketAddr,
    _charge: Charge,
    open: TaskTrackerToken,
) {
    let _ = socket.set_nodelay(true);
    let closing = server.closing.clone();
    let opening = Box::pin(async {
        tokio::select! {
            opened = timeout(HEAD_TIME, handshake(server.tls.load_full(), socket)) => opened.ok()?.ok(),
            // A client that is in mid-handshake at shutdown is about to send a request, and gets a moment to.
            () = async { closing.cancelled().await; tokio::time::sleep(Duration::from_secs(1)).await } => None,
        }
    });
    let Some((mut socket, is_http2)) = opening.await else { return };

    let address = address.ip().to_canonical();
    let header = HeaderValue::try_from(address.to_string()).unwrap_or(HeaderValue::from_static("unknown"));
    let shared = Arc::new(Shared { server, peer: Peer { address, header } });
    let activity = Activity::new(is_http2);
    let service = service_fn(|request| {
        let (shared, open) = (shared.clone(), activity.open_request());
        // Boxed, or hyper would keep room for it for as long as the connection lasts.
        boxed(|| async move {
            let response = shared.server.handler.handle(request, &shared.peer).await;
            Ok::<_, Infallible>(response.map(|body| open.until_end_of(body)))
        })
    });
    let io = TokioIo::new(Watched::new(&mut socket, &activity));
    let ended_in_order = if is_http2 {
        let connection = Box::pin(http2_settings().serve_connection(io, service));
        supervise(connection, |connection| connection.graceful_shutdown(), &activity, &closing).await
    } else {
        let connection = Box::pin(http1_settings().serve_connection(io, service));
        let supervised = pin!(supervise(connection, |connection| connection.graceful_shutdown(), &activity, &closing));
        Hushable::default().run(supervised).await
    };
    drop(open);
    if ended_in_order {
        let _ = Box::pin(timeout(LINGER_TIME, linger(socket))).await;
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
        return Ok((Either::Left(BatchedSocket::new(socket)), &start == b"PRI"));
    };
    let socket = tokio_rustls::TlsAcceptor::from(tls).accept(ReadAhead::new(BatchedSocket::new(socket))).await?;
    let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Either::Right(Box::new(socket)), is_http2))
}

/// Runs a connection until it ends or overstays a bound, and says whether it ended by itself.
async fn supervise<C: Future>(
    mut connection: Pin<Box<C>>,
    close: impl Fn(Pin<&mut C>),
    activity: &Activity,
    closing: &CancellationToken,
) -> bool {
    let mut verdicts = activity.verdicts();
    let mut check = pin!(tokio::time::sleep(Duration::from_secs(1)));
    let mut shutdown = pin!(closing.cancelled());
    let (mut is_shutting_down, mut is_closing, mut bounds) = (false, false, WhenWoken::default());
    loop {
        let verdict = poll_fn(|cx| {
            if connection.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
            bounds.poll(cx, |cx| {
                if check.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Some(verdicts.next(check.as_mut())));
                }
                if is_shutting_down || shutdown.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
                is_shutting_down = true;
                Poll::Ready(Some(Verdict::Carry))
            })
        });
        let Some(verdict) = verdict.await else { return true };
        // A new connection's first request may be on its way, so that one is closed at the next check.
        let closes =
            verdict == Verdict::Close || (is_shutting_down && (activity.has_served() || verdicts.has_checked()));
        if verdict == Verdict::Drop {
            return false;
        } else if closes && !std::mem::replace(&mut is_closing, true) {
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

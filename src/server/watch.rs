//! Notices a connection that is idle, trickles a request head or has stopped reading.
//!
//! Requests and I/O only set flags. One timer for each connection looks at them, so a request arms none.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep},
};

use super::{stall, when_woken::WhenWoken};

pub const HEAD_TIME: Duration = Duration::from_secs(10);
pub const STALL_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(75);
/// How long an idle connection has to close in order.
const CLOSE_TIME: Duration = Duration::from_secs(5);
/// A larger frame is handed over in pieces, so that a client who stops reading shows as one.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Activity {
    is_http2: bool,
    open: AtomicU32,
    served: AtomicU32,
    /// Part of a request's head has arrived.
    in_head: AtomicBool,
    write_is_blocked: AtomicBool,
    has_written: AtomicBool,
}

#[derive(PartialEq)]
pub enum Verdict {
    Carry,
    Close,
    Drop,
}

impl Activity {
    pub fn new(is_http2: bool) -> Arc<Self> {
        Arc::new(Self { is_http2, in_head: AtomicBool::new(!is_http2), ..Self::default() })
    }

    pub fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.open.fetch_add(1, Relaxed);
        self.served.fetch_add(1, Relaxed);
        self.in_head.store(false, Relaxed);
        OpenRequest(self.clone())
    }

    pub fn has_served(&self) -> bool {
        self.served.load(Relaxed) > 0
    }

    pub fn verdicts(&self) -> Verdicts<'_> {
        let now = Instant::now();
        Verdicts { activity: self, served: 0, has_checked: false, busy: now, headless: now, writable: now }
    }
}

/// The last check at which the connection was each of these.
pub struct Verdicts<'a> {
    activity: &'a Activity,
    served: u32,
    has_checked: bool,
    busy: Instant,
    headless: Instant,
    writable: Instant,
}

impl Verdicts<'_> {
    pub fn has_checked(&self) -> bool {
        self.has_checked
    }

    /// Judges the connection, and sets `timer` for the next check.
    pub fn next(&mut self, timer: Pin<&mut Sleep>) -> Verdict {
        let (activity, now) = (self.activity, Instant::now());
        self.has_checked = true;
        let is_open = activity.open.load(Relaxed) > 0;
        let has_served = std::mem::replace(&mut self.served, activity.served.load(Relaxed)) != self.served;
        let has_written = activity.has_written.swap(false, Relaxed);
        if is_open || has_served || (has_written && !activity.is_http2) {
            self.busy = now;
        }
        if has_served || !activity.in_head.load(Relaxed) {
            self.headless = now;
        }
        if has_written || !activity.write_is_blocked.load(Relaxed) {
            self.writable = now;
        }
        timer.reset(now + Duration::from_secs(if is_open { 3 } else { 1 }));
        if now - self.headless >= HEAD_TIME
            || now - self.writable >= STALL_TIME
            || now - self.busy >= IDLE_TIME + CLOSE_TIME
        {
            Verdict::Drop
        } else if now - self.busy >= IDLE_TIME {
            Verdict::Close
        } else {
            Verdict::Carry
        }
    }
}

pub struct OpenRequest(Arc<Activity>);

impl OpenRequest {
    pub fn until_end_of<B>(self, body: B) -> Paced<B> {
        Paced { body, rest: Bytes::new(), request: self }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

/// A response body that keeps its request open.
pub struct Paced<B> {
    body: B,
    rest: Bytes,
    request: OpenRequest,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Paced<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = &mut *self;
        let mut polled = match std::mem::take(&mut this.rest) {
            rest if rest.is_empty() => Pin::new(&mut this.body).poll_frame(cx),
            rest => Poll::Ready(Some(Ok(Frame::data(rest)))),
        };
        if let Poll::Ready(Some(Ok(frame))) = &mut polled
            && let Some(data) = frame.data_mut().filter(|data| data.len() > PIECE_BYTES)
        {
            this.rest = data.split_off(PIECE_BYTES);
        }
        if this.request.0.is_http2 {
            stall::note_poll(polled.is_ready());
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .size_hint()
            .exact()
            .map_or_else(SizeHint::new, |size| SizeHint::with_exact(size + self.rest.len() as u64))
    }
}

/// A socket that reports to its connection's [`Activity`].
pub struct Watched<'a, S> {
    socket: &'a mut S,
    activity: &'a Activity,
    input: WhenWoken,
}

impl<'a, S> Watched<'a, S> {
    pub fn new(socket: &'a mut S, activity: &'a Activity) -> Self {
        Self { socket, activity, input: WhenWoken::default() }
    }

    fn wrote(&self, polled: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.activity.write_is_blocked.store(polled.is_pending(), Relaxed);
        if polled.is_ready() {
            self.activity.has_written.store(true, Relaxed);
        }
        polled
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<'_, S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, input, .. } = &mut *self;
        let polled = input.poll(cx, |cx| Pin::new(socket).poll_read(cx, buf));
        if polled.is_ready() && !self.activity.is_http2 && self.activity.open.load(Relaxed) == 0 {
            self.activity.in_head.store(true, Relaxed);
        }
        polled
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<'_, S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut *self.socket).poll_write(cx, buf);
        self.wrote(polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut *self.socket).poll_write_vectored(cx, bufs);
        self.wrote(polled)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut *self.socket).poll_flush(cx);
        self.activity.write_is_blocked.store(polled.is_pending(), Relaxed);
        polled
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_shutdown(cx)
    }
}

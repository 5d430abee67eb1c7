//! A socket whose small writes wait until the other tasks that are ready have run, and then go out in a row.
//!
//! The gateway's code and the kernel's do not fit in the processor's caches together, so it is cheaper for each to
//! serve many connections at a turn. Nothing waits for a timer: with no other work, a write goes out at once.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// A larger write costs more to copy than it would save.
const HELD_BYTES: usize = 8 << 10;
/// Bounds how long the first socket of a queue waits for the last.
const QUEUED_SOCKETS: usize = 64;

/// A flush succeeds while up to [`HELD_BYTES`] still wait in the thread's [`SendQueue`], which makes one attempt to
/// send them, even if the socket has been dropped by then.
///
/// If the kernel's buffer is full, the attempt leaves some behind and wakes the writer. Its next read, write or flush
/// sends them, and a shutdown waits until they have gone. But if the socket is dropped without a shutdown they are
/// lost, although they were flushed. The gateway drops a socket in that way only to abandon its connection.
pub struct DeferredSocket(Arc<Mutex<Inner>>);

/// What the socket shares with the queue.
struct Inner {
    stream: TcpStream,
    held: Vec<u8>,
    /// `Some` while the socket is in a queue: the task to wake if the queue cannot send all that is held.
    writer: Option<Waker>,
    /// The kernel tells of a reset only once. If that was to a write, a read would take it for an orderly end.
    was_reset: bool,
}

impl Inner {
    fn note(&mut self, error: &io::Error) {
        self.was_reset |= error.kind() == io::ErrorKind::ConnectionReset;
    }

    fn send_from_queue(&mut self) {
        let Some(writer) = self.writer.take() else { return };
        match self.stream.try_write(&self.held).inspect_err(|error| self.note(error)).unwrap_or(0) {
            sent if sent == self.held.len() => self.held = Vec::new(),
            sent => {
                // The writer's own next write then waits for room, or gets the error.
                self.held.drain(..sent);
                writer.wake();
            }
        }
    }

    fn poll_send_now(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer = None;
        while !self.held.is_empty() {
            let sent =
                ready!(Pin::new(&mut self.stream).poll_write(cx, &self.held)).inspect_err(|error| self.note(error))?;
            self.held = self.held.split_off(sent);
        }
        Poll::Ready(Ok(()))
    }

    /// Sends what a queue has left behind.
    #[inline]
    fn poll_catch_up(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.held.is_empty() || self.writer.is_some() { Poll::Ready(Ok(())) } else { self.poll_send_now(cx) }
    }
}

/// The sockets that one thread has held writes for. It sends them when it is full or dropped.
#[derive(Default)]
struct SendQueue(Mutex<Vec<Arc<Mutex<Inner>>>>);

impl Drop for SendQueue {
    fn drop(&mut self) {
        self.send();
    }
}

impl SendQueue {
    fn of_this_thread() -> Arc<Self> {
        thread_local!(static OPEN: RefCell<Weak<SendQueue>> = const { RefCell::new(Weak::new()) });
        OPEN.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::<Self>::default();
            OPEN.set(Arc::downgrade(&queue));
            let kept = queue.clone();
            tokio::spawn(async move {
                // A new task runs next, so it yields to let those that are ready go first.
                tokio::task::yield_now().await;
                drop(kept);
            });
            queue
        })
    }

    fn add(&self, socket: Arc<Mutex<Inner>>) {
        let mut sockets = self.0.lock();
        sockets.push(socket);
        if sockets.len() == QUEUED_SOCKETS {
            drop(sockets);
            self.send();
        }
    }

    fn send(&self) {
        self.0.lock().drain(..).for_each(|socket| socket.lock().send_from_queue());
    }
}

impl DeferredSocket {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(Inner { stream, held: Vec::new(), writer: None, was_reset: false })))
    }
}

impl AsyncRead for DeferredSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut socket = self.0.lock();
        // A writer that has flushed may only be waiting for the answer. If the socket is broken, the read says so.
        let _ = socket.poll_catch_up(cx);
        let filled = buf.filled().len();
        ready!(Pin::new(&mut socket.stream).poll_read(cx, buf))?;
        let is_broken = socket.was_reset && buf.filled().len() == filled;
        Poll::Ready(if is_broken { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for DeferredSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut socket = self.0.lock();
        let length = bufs.iter().map(|buf| buf.len()).sum();
        if socket.held.len() + length > HELD_BYTES {
            ready!(socket.poll_send_now(cx))?;
            return Pin::new(&mut socket.stream).poll_write_vectored(cx, bufs);
        }
        ready!(socket.poll_catch_up(cx))?;
        socket.held.reserve(length);
        bufs.iter().for_each(|buf| socket.held.extend_from_slice(buf));
        if socket.writer.replace(cx.waker().clone()).is_none() {
            drop(socket);
            SendQueue::of_this_thread().add(self.0.clone());
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_catch_up(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = self.0.lock();
        ready!(socket.poll_send_now(cx))?;
        Pin::new(&mut socket.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests;

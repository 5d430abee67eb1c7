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
    runtime::{Handle, RuntimeFlavor},
};

/// A larger write costs more to copy than it would save.
const HELD_BYTES: usize = 8 << 10;
/// Bounds how long the first socket of a batch waits for the last.
const BATCH_SOCKETS: usize = 64;

/// What it holds counts as flushed, as what the kernel holds does, and is sent even if the socket is dropped.
pub struct BatchedSocket(Arc<Mutex<Line>>);

struct Line {
    stream: TcpStream,
    held: Vec<u8>,
    /// The task that wrote what is held, for as long as a batch is to send that. Then it is that task's own job.
    writer: Option<Waker>,
    /// The kernel tells of a reset only once. If that was to a write, a read would take it for an orderly end.
    was_reset: bool,
}

impl Line {
    fn note(&mut self, error: &io::Error) {
        self.was_reset |= error.kind() == io::ErrorKind::ConnectionReset;
    }

    fn send_for_writer(&mut self) {
        let Some(writer) = self.writer.take() else { return };
        match self.stream.try_write(&self.held).inspect_err(|error| self.note(error)).unwrap_or(0) {
            sent if sent == self.held.len() => self.held = Vec::new(),
            sent => {
                // It will meet the full socket or the error itself.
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

    /// Sends what a batch has left behind.
    #[inline]
    fn poll_catch_up(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.held.is_empty() || self.writer.is_some() { Poll::Ready(Ok(())) } else { self.poll_send_now(cx) }
    }
}

/// Sends when it is dropped.
#[derive(Default)]
struct Batch(Mutex<Vec<Arc<Mutex<Line>>>>);

impl Drop for Batch {
    fn drop(&mut self) {
        self.send();
    }
}

impl Batch {
    fn of_this_thread() -> Arc<Self> {
        thread_local!(static OPEN: RefCell<Weak<Batch>> = const { RefCell::new(Weak::new()) });
        OPEN.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let batch = Arc::<Self>::default();
            OPEN.set(Arc::downgrade(&batch));
            let kept = batch.clone();
            tokio::spawn(async move {
                // With several threads a new task runs next, rather than after those that are ready.
                if Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread {
                    tokio::task::yield_now().await;
                }
                drop(kept);
            });
            batch
        })
    }

    fn add(&self, line: Arc<Mutex<Line>>) {
        let mut lines = self.0.lock();
        lines.push(line);
        if lines.len() == BATCH_SOCKETS {
            drop(lines);
            self.send();
        }
    }

    fn send(&self) {
        self.0.lock().drain(..).for_each(|line| line.lock().send_for_writer());
    }
}

impl BatchedSocket {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(Line { stream, held: Vec::new(), writer: None, was_reset: false })))
    }
}

impl AsyncRead for BatchedSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut line = self.0.lock();
        // A writer that has flushed may only be waiting for the answer. If the socket is broken, the read says so.
        let _ = line.poll_catch_up(cx);
        let filled = buf.filled().len();
        ready!(Pin::new(&mut line.stream).poll_read(cx, buf))?;
        let is_broken = line.was_reset && buf.filled().len() == filled;
        Poll::Ready(if is_broken { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for BatchedSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut line = self.0.lock();
        let length = bufs.iter().map(|buf| buf.len()).sum();
        if line.held.len() + length > HELD_BYTES {
            ready!(line.poll_send_now(cx))?;
            return Pin::new(&mut line.stream).poll_write_vectored(cx, bufs);
        }
        ready!(line.poll_catch_up(cx))?;
        line.held.reserve(length);
        bufs.iter().for_each(|buf| line.held.extend_from_slice(buf));
        if line.writer.replace(cx.waker().clone()).is_none() {
            drop(line);
            Batch::of_this_thread().add(self.0.clone());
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
        let mut line = self.0.lock();
        ready!(line.poll_send_now(cx))?;
        Pin::new(&mut line.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests;

//! rustls reads its socket 4 KiB at a time, which makes a large body cost a system call for each.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::DeferredSocket;

const AHEAD_BYTES: usize = 64 << 10;

/// Reads ahead only while reads keep coming back full, so a connection that is idle or lightly used has no buffer.
pub struct ReadAhead {
    socket: DeferredSocket,
    ahead: BytesMut,
    is_busy: bool,
}

impl ReadAhead {
    pub fn new(socket: DeferredSocket) -> Self {
        Self { socket, ahead: BytesMut::new(), is_busy: false }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, ahead, is_busy } = self.get_mut();
        if ahead.is_empty() && !*is_busy {
            ready!(Pin::new(socket).poll_read(cx, buf))?;
            *is_busy = buf.remaining() == 0;
            return Poll::Ready(Ok(()));
        }
        if ahead.is_empty() {
            ahead.reserve(AHEAD_BYTES);
            let Poll::Ready(read) = tokio_util::io::poll_read_buf(Pin::new(socket), cx, ahead) else {
                *ahead = BytesMut::new();
                return Poll::Pending;
            };
            *is_busy = read? >= buf.remaining();
        }
        let length = ahead.len().min(buf.remaining());
        buf.put_slice(&ahead[..length]);
        ahead.advance(length);
        if ahead.is_empty() && !*is_busy {
            *ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

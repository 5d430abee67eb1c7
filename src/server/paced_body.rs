//! A response body as hyper gets it: in pieces of bounded size, and counted as an open request until it is dropped.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{stall, watchdog::OpenRequest};

/// hyper would buffer a larger frame whole, and a client who has stopped reading it would go unnoticed.
const PIECE_BYTES: usize = 64 << 10;

pub struct PacedBody<B> {
    body: B,
    /// What is left of a large frame.
    rest: Bytes,
    request: OpenRequest,
}

impl<B> PacedBody<B> {
    pub fn new(body: B, request: OpenRequest) -> Self {
        Self { body, rest: Bytes::new(), request }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for PacedBody<B> {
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
        if this.request.is_http2() {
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

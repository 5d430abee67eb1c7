//! A response body that drives its own connection, and returns it to the pool at its end.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;

use super::connection::Borrowed;

/// How much of what is ready goes into one piece.
const PIECE_BYTES: usize = 64 << 10;

pub struct Body {
    incoming: Incoming,
    /// `None` over HTTP/2, whose connection has a task of its own.
    connection: Option<Borrowed>,
    /// `Some` once the body has ended, with its error if that is yet to be returned: data read before it goes first.
    ending: Option<Option<hyper::Error>>,
    pub trailers: Option<Box<HeaderMap>>,
}

impl Body {
    pub(super) fn new(incoming: Incoming, connection: Option<Borrowed>) -> Self {
        Self { incoming, connection, ending: None, trailers: None }
    }

    /// All the data that has arrived, as one piece. A burst of events then costs one write, and nothing waits.
    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Bytes>>> {
        let mut first = match ready!(self.poll_data(cx)) {
            Some(Ok(data)) => data,
            ending => return Poll::Ready(ending),
        };
        let mut joined = BytesMut::new();
        while first.len() + joined.len() < PIECE_BYTES {
            match self.poll_data(cx) {
                Poll::Ready(Some(Ok(data))) => {
                    if joined.is_empty() {
                        joined.reserve(PIECE_BYTES / 4);
                        joined.extend_from_slice(&std::mem::take(&mut first));
                    }
                    joined.extend_from_slice(&data);
                }
                Poll::Ready(ending) => {
                    self.ending = Some(ending.and_then(Result::err));
                    break;
                }
                Poll::Pending => break,
            }
        }
        Poll::Ready(Some(Ok(if joined.is_empty() { first } else { joined.freeze() })))
    }

    pub fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Bytes>>> {
        loop {
            if let Some(ending) = &mut self.ending {
                return Poll::Ready(ending.take().map(Err));
            }
            match ready!(self.poll_incoming(cx)) {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) if data.is_empty() => {}
                    Ok(data) => return Poll::Ready(Some(Ok(data))),
                    Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
                },
                Some(Err(error)) => self.ending = Some(Some(error)),
                None => {
                    self.ending = Some(None);
                    if let Some(connection) = self.connection.take() {
                        connection.give_back();
                    }
                }
            }
        }
    }

    fn poll_incoming(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut incoming = Pin::new(&mut self.incoming);
        let polled = incoming.as_mut().poll_frame(cx);
        match &mut self.connection {
            // Nothing else drives the connection, which is what feeds the body.
            Some(connection) if polled.is_pending() => {
                connection.drive(cx);
                incoming.poll_frame(cx)
            }
            _ => polled,
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.poll_data(cx).map_ok(Frame::data)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

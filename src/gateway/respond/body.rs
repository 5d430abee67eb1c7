//! The body of every response. It carries the request's record, so that the request lives until its body ends.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use tokio::time::Sleep;

use crate::{
    gateway::record::Record,
    protocol::{Error, binding::grpc},
};

/// hyper drops what it has not written yet when a body fails, so a break waits this long behind the last bytes.
const FLUSH_TIME: Duration = Duration::from_millis(50);

pub enum Piece {
    Data(Bytes),
    Trailers(Box<HeaderMap>),
    /// These two are for the record, and send nothing.
    FirstEvent,
    Failure(Error),
    /// Ends the response so that no client can take it for a whole one.
    Break,
}

#[derive(Default)]
pub struct Body {
    whole: Bytes,
    rest: Rest,
    is_stream: bool,
    record: Option<Box<Record>>,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    GrpcStatus,
    Pieces(BoxStream<'static, Piece>),
    Breaking(Pin<Box<Sleep>>),
}

#[derive(Debug, thiserror::Error)]
#[error("the agent's stream broke off")]
pub struct Broken;

impl Body {
    pub(super) fn whole(bytes: Bytes) -> Self {
        Self { whole: bytes, ..Self::default() }
    }

    pub(super) fn with_grpc_status(self) -> Self {
        Self { rest: Rest::GrpcStatus, ..self }
    }

    pub(super) fn pieces(pieces: BoxStream<'static, Piece>, is_stream: bool) -> Self {
        Self { rest: Rest::Pieces(pieces), is_stream, ..Self::default() }
    }

    pub fn download(bytes: BoxStream<'static, Result<Bytes, Error>>) -> Self {
        let pieces = |piece| match piece {
            Ok(bytes) => stream::iter([Some(Piece::Data(bytes)), None].into_iter().flatten()),
            Err(error) => stream::iter([Some(Piece::Failure(error)), Some(Piece::Break)].into_iter().flatten()),
        };
        Self::pieces(bytes.flat_map(pieces).boxed(), false)
    }

    pub(in crate::gateway) fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub(in crate::gateway) fn carry(&mut self, mut record: Box<Record>) {
        if self.is_stream {
            record.open_stream();
        }
        record.is_complete |= http_body::Body::is_end_stream(self);
        self.record = Some(record);
    }

    fn note(&mut self, note: impl FnOnce(&mut Record)) {
        if let Some(record) = &mut self.record {
            note(record);
        }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        if !self.whole.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.whole)))));
        }
        loop {
            let piece = match &mut self.rest {
                Rest::Nothing => None,
                Rest::GrpcStatus => {
                    let mut trailers = Box::default();
                    grpc::write_status(None, &mut trailers);
                    Some(Piece::Trailers(trailers))
                }
                Rest::Pieces(pieces) => ready!(pieces.poll_next_unpin(cx)),
                Rest::Breaking(flush) => return flush.as_mut().poll(cx).map(|()| Some(Err(Broken))),
            };
            match piece {
                Some(Piece::Data(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Some(Piece::FirstEvent) => self.note(|record| record.first_event()),
                Some(Piece::Failure(error)) => self.note(|record| record.error = Some(error)),
                Some(Piece::Break) => self.rest = Rest::Breaking(Box::pin(tokio::time::sleep(FLUSH_TIME))),
                Some(Piece::Trailers(trailers)) => {
                    self.rest = Rest::Nothing;
                    return Poll::Ready(Some(Ok(Frame::trailers(*trailers))));
                }
                None => {
                    self.rest = Rest::Nothing;
                    return Poll::Ready(None);
                }
            }
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let this = self.get_mut();
        let frame = ready!(this.poll_piece(cx));
        let sent = frame.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum();
        let has_ended = this.is_end_stream();
        this.note(|record| {
            record.sent(sent);
            record.is_complete |= has_ended;
        });
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.whole.is_empty() && matches!(self.rest, Rest::Nothing)
    }

    fn size_hint(&self) -> SizeHint {
        if matches!(self.rest, Rest::Nothing) { SizeHint::with_exact(self.whole.len() as u64) } else { SizeHint::new() }
    }
}

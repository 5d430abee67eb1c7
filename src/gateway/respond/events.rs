//! Writes a stream for its client: the agent's own bytes as they are, and events in the client's dialect.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, Sleep};

use super::body::Piece;
use crate::{
    agent::{Batch, Feed, Frame, KEEP_ALIVE_GAP, Output, Payload},
    gateway::Route,
    net::{Budget, Charge},
    protocol::{
        Binding, Error,
        binding::{Envelope, grpc},
        sse,
        stream::EventWriter,
    },
};

pub struct Events {
    /// `None` once it has ended.
    feed: Option<Feed>,
    first: Option<Batch>,
    writer: EventWriter,
    memory: Charge,
    budget: Arc<Budget>,
    envelope: Envelope,
    /// The last frame was the agent's own bytes. They may end in mid-event, so nothing may be added to them.
    is_passthrough: bool,
    has_event: bool,
    ready: VecDeque<Piece>,
    keep_alive: Option<Pin<Box<Sleep>>>,
}

impl Events {
    pub fn new(payload: Payload, first: Option<Batch>, envelope: Envelope, route: &Route) -> Self {
        let feed = Some(payload.into_feed());
        let writer = EventWriter::new(envelope.clone(), route.limits.task_size);
        let memory = route.memory.open();
        let budget = route.memory.clone();
        Self {
            feed,
            first,
            writer,
            memory,
            budget,
            envelope,
            is_passthrough: false,
            has_event: false,
            ready: VecDeque::new(),
            keep_alive: None,
        }
    }

    fn write(&mut self, batch: Batch) {
        if let Err(refusal) = self.try_write(batch) {
            self.end(Some(refusal));
        }
    }

    fn try_write(&mut self, batch: Batch) -> Result<(), Error> {
        if !self.has_event && batch.iter().any(|frame| frame.event().is_some() || frame.error().is_some()) {
            self.has_event = true;
            self.ready.push_back(Piece::FirstEvent);
        }
        let is_lone = batch.len() == 1;
        let is_written = batch.first().is_some_and(|frame| !frame.is_passthrough());
        let mut out = Vec::with_capacity(if is_written { batch.len() * 384 } else { 0 });
        let written = batch.into_iter().try_for_each(|frame| self.write_frame(frame, is_lone, &mut out));
        let written = written.and_then(|()| Ok(self.memory.resize(self.writer.size())?));
        // What came before a refused frame is still sent.
        self.writer.flush(false, &mut out);
        self.send(super::charged(out, &self.envelope, &self.budget)?);
        written
    }

    fn write_frame(&mut self, frame: Frame, is_lone: bool, out: &mut Vec<u8>) -> Result<(), Error> {
        self.is_passthrough = frame.is_passthrough();
        self.ready.extend(frame.error().cloned().map(Piece::Failure));
        match frame.into_output() {
            // The usual batch of an untouched stream, which goes on without a copy.
            Output::Original(bytes) if is_lone => self.send(bytes),
            Output::Original(bytes) => out.extend_from_slice(&bytes),
            Output::Event(event) => self.writer.event(event, out)?,
            Output::Replacement(event) => self.writer.replacement(event, out)?,
            Output::Comment(lines) => self.writer.comment(&[&lines[..], b"\n"].concat(), out),
            Output::Nothing => {}
        }
        Ok(())
    }

    fn send(&mut self, bytes: bytes::Bytes) {
        if !bytes.is_empty() {
            self.ready.push_back(Piece::Data(bytes));
            self.keep_alive.iter_mut().for_each(|timer| timer.as_mut().reset(Instant::now() + KEEP_ALIVE_GAP));
        }
    }

    fn end(&mut self, error: Option<Error>) {
        self.feed = None;
        let mut out = Vec::new();
        self.writer.flush(true, &mut out);
        if let Some(error) = &error {
            self.ready.push_back(Piece::Failure(error.clone()));
            if self.is_passthrough {
                return self.ready.push_back(Piece::Break);
            }
            self.writer.error(error, &mut out);
        }
        self.send(out.into());
        if self.envelope.wire.binding == Binding::Grpc {
            let mut trailers = http::HeaderMap::new();
            grpc::write_status(error.as_ref(), &mut trailers);
            self.ready.push_back(Piece::Trailers(Box::new(trailers)));
        }
    }

    fn poll_keep_alive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_passthrough || self.envelope.wire.binding == Binding::Grpc {
            return Poll::Pending;
        }
        ready!(self.keep_alive.get_or_insert_with(|| Box::pin(tokio::time::sleep(KEEP_ALIVE_GAP))).as_mut().poll(cx));
        let mut out = Vec::new();
        self.writer.flush(true, &mut out);
        self.writer.comment(sse::KEEP_ALIVE, &mut out);
        self.send(out.into());
        Poll::Ready(())
    }
}

impl Stream for Events {
    type Item = Piece;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        let this = self.get_mut();
        loop {
            if let Some(piece) = this.ready.pop_front() {
                return Poll::Ready(Some(piece));
            }
            let Some(feed) = &mut this.feed else { return Poll::Ready(None) };
            match this.first.take().map_or_else(|| feed.poll_next_unpin(cx), |first| Poll::Ready(Some(Ok(first)))) {
                Poll::Ready(Some(Ok(batch))) => this.write(batch),
                Poll::Ready(ending) => this.end(ending.and_then(Result::err)),
                Poll::Pending => ready!(this.poll_keep_alive(cx)),
            }
        }
    }
}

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
    agent::{BEAT, Batch, Feed, Item, Payload},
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

    /// Nothing of the gateway's own may be put between the agent's bytes.
    verbatim: bool,
    has_event: bool,
    ready: VecDeque<Piece>,
    beat: Option<Pin<Box<Sleep>>>,
}

impl Events {
    pub fn new(payload: Payload, first: Option<Batch>, envelope: Envelope, route: &Route) -> Self {
        let verbatim = matches!(payload, Payload::Stream { verbatim: true, .. });
        let (feed, writer) = (Some(payload.into_feed()), EventWriter::new(envelope.clone(), route.limits.task_size));
        let (memory, budget) = (route.memory.open(), route.memory.clone());
        Self {
            feed,
            first,
            writer,
            memory,
            budget,
            envelope,
            verbatim,
            has_event: false,
            ready: VecDeque::new(),
            beat: None,
        }
    }

    fn write(&mut self, batch: Batch) {
        let was_empty = !self.has_event;
        self.has_event |= batch.iter().any(|item| !matches!(item, Item::Comment(_) | Item::Raw(_)));
        if was_empty && self.has_event {
            // An agent that turns out to speak another dialect is translated after all.
            self.verbatim &= batch.iter().any(|item| matches!(item, Item::Raw(_)));
            self.ready.push_back(Piece::FirstEvent);
        }
        let (mut out, mut lone, mut refusal) = (Vec::new(), None::<bytes::Bytes>, None);
        if !self.verbatim {
            out.reserve(batch.len() * 384);
        }
        for item in batch {
            // The usual batch is one piece of the agent's bytes, which then goes on without a copy.
            if !matches!(item, Item::Seen(_) | Item::Notes(_) | Item::SeenError(_)) {
                out.extend_from_slice(&lone.take().unwrap_or_default());
            }
            match item {
                Item::Raw(bytes) if out.is_empty() => lone = Some(bytes),
                Item::Raw(bytes) => out.extend_from_slice(&bytes),
                Item::Event(event) if self.verbatim => refusal = self.writer.replacement(event, &mut out).err(),
                Item::Event(event) => refusal = self.writer.event(event, &mut out).err(),
                Item::Comment(lines) => self.writer.comment(&[&lines[..], b"\n"].concat(), &mut out),
                Item::SeenError(error) => self.ready.push_back(Piece::Failure(error)),
                Item::Seen(_) | Item::Notes(_) => {}
            }
            if refusal.is_some() {
                break;
            }
        }
        refusal = refusal.or_else(|| self.memory.resize(self.writer.size()).err().map(Error::from));
        self.writer.flush(false, &mut out);
        match lone.map_or_else(|| super::charged(out, &self.envelope, &self.budget), Ok) {
            Ok(bytes) => self.send(bytes),
            Err(overflow) => refusal = Some(overflow),
        }
        if refusal.is_some() {
            self.end(refusal);
        }
    }

    fn send(&mut self, bytes: bytes::Bytes) {
        if !bytes.is_empty() {
            self.ready.push_back(Piece::Data(bytes));
            self.beat.iter_mut().for_each(|beat| beat.as_mut().reset(Instant::now() + BEAT));
        }
    }

    fn end(&mut self, error: Option<Error>) {
        self.feed = None;
        let mut out = Vec::new();
        self.writer.flush(true, &mut out);
        if let Some(error) = &error {
            self.ready.push_back(Piece::Failure(error.clone()));
            if self.verbatim {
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

    fn poll_beat(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.verbatim || self.envelope.wire.binding == Binding::Grpc {
            return Poll::Pending;
        }
        ready!(self.beat.get_or_insert_with(|| Box::pin(tokio::time::sleep(BEAT))).as_mut().poll(cx));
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
                Poll::Pending => ready!(this.poll_beat(cx)),
            }
        }
    }
}

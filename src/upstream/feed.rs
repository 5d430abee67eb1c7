//! An agent's stream, from the bytes on its socket to batches of frames.

use std::{
    future::Future,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use tokio::time::{Instant, Sleep};

use super::{Occupancy, Remote, refusal};
use crate::{
    agent::{Batch, Call, Frame, Reading},
    config::{DialectSetting, Streams},
    net::{self, Charge},
    protocol::{
        Binding, Dialect, Error, Operation, Reason,
        binding::grpc::Deframer,
        model::Event,
        progress::Progress,
        sse::{self, Section, Splitter},
        stream::EventReader,
    },
    telemetry::trace::Span,
};

/// How much of the stream is read, and whether its frames keep the agent's bytes.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Every event is read, and will be written afresh.
    Translate,
    /// Every event is read, and keeps its bytes.
    ReadAll,
    /// As `ReadAll` until an event names the task, whose id must be recorded before the client sees it. Then `Skim`.
    ReadUntilNamed,
    /// Bytes go on as they come. Only the last event of each piece is read, for the task's state.
    Skim,
}

enum Framing {
    Sse(Splitter),
    Grpc(Deframer),
}

pub(super) struct AgentFeed {
    body: net::Body,
    framing: Framing,
    reader: EventReader,
    mode: Mode,
    /// Under `auto`, the dialect that the first event had better be in.
    expected: Option<(Dialect, std::sync::Weak<Remote>)>,
    history_length: Option<u32>,
    forwards_token: bool,
    progress: Progress,
    /// `Some` once the stream is over, with the error that has yet to be told.
    ending: Option<Option<Error>>,
    max_event: usize,
    memory: Charge,
    idle_time: Duration,
    idle: Pin<Box<Sleep>>,
    occupancy: Option<Occupancy>,
    span: Span,
}

impl AgentFeed {
    pub fn new(
        remote: &Remote,
        call: &Call,
        keeps_bytes: bool,
        body: net::Body,
        occupancy: Occupancy,
        span: Span,
    ) -> Self {
        let config = &remote.settings.agent;
        let limits = &remote.settings.limits;
        let wire = call.profile.wire;
        let checks_dialect = config.dialect == DialectSetting::Auto && config.streams != Streams::Untouched;
        Self {
            body,
            framing: match wire.binding {
                Binding::Grpc => Framing::Grpc(Deframer::default()),
                _ => Framing::Sse(Splitter::new(call.profile.description.agents.send_bare_events)),
            },
            reader: EventReader::new(wire, call.ids()),
            mode: if !keeps_bytes {
                Mode::Translate
            // A client that will answer a question by its context alone needs the question to have been recorded.
            } else if call.reading > Reading::Skim || call.continues_by_context() {
                Mode::ReadAll
            } else {
                Mode::ReadUntilNamed
            },
            expected: checks_dialect.then(|| (wire.dialect, remote.this.clone())),
            history_length: call.request().history_length,
            forwards_token: config.forwards_token(),
            progress: Progress::default(),
            ending: None,
            max_event: limits.response,
            memory: remote.capacity.memory.open(),
            idle_time: limits.stream_idle,
            idle: Box::pin(tokio::time::sleep(limits.stream_idle)),
            occupancy: Some(occupancy),
            span,
        }
    }

    fn take_piece(&mut self, piece: Bytes, batch: &mut Batch) -> Result<(), Error> {
        if self.mode == Mode::Skim {
            self.skim(piece, batch);
            return Ok(());
        }
        batch.reserve(1 + piece.len() / 256);
        match &mut self.framing {
            Framing::Sse(splitter) => splitter.push(piece),
            Framing::Grpc(messages) => messages.push(&piece),
        }
        let buffered = loop {
            let section = match &mut self.framing {
                Framing::Sse(splitter) if self.mode == Mode::Skim => {
                    let rest = std::mem::take(splitter).into_rest();
                    self.skim(rest, batch);
                    break 0;
                }
                Framing::Sse(splitter) => match splitter.next_section() {
                    Some(section) => section,
                    None => break splitter.buffered(),
                },
                Framing::Grpc(messages) => match messages.next_json(Operation::Stream)? {
                    Some(json) => Section { data: Some(json), ..Section::default() },
                    None => break messages.buffered(),
                },
            };
            self.take_section(section, batch)?;
        };
        self.check_size(buffered)?;
        Ok(self.memory.resize(buffered)?)
    }

    fn check_size(&self, size: usize) -> Result<(), Error> {
        let too_large =
            || Error::invalid_reply(format!("an event is larger than the limit of {} bytes", self.max_event));
        if size > self.max_event { Err(too_large()) } else { Ok(()) }
    }

    fn skim(&mut self, piece: Bytes, batch: &mut Batch) {
        if !piece.is_empty() {
            let last = sse::last_data(&piece).map(|data| self.reader.read(data).map(|(event, _)| event));
            batch.push(Frame::of_excerpt(last, piece));
        }
    }

    fn take_section(&mut self, section: Section, batch: &mut Batch) -> Result<(), Error> {
        let data = section.data.filter(|data| sse::is_event(data));
        self.check_size(data.as_ref().map_or(0, Bytes::len))?;
        let read = match &section.document {
            Some(document) => Some(self.reader.read_document(document)),
            None => data.map(|data| self.reader.read(data)),
        };
        if let Some(Ok((event, marks))) = &read {
            self.progress.note(event);
            if let Some((dialect, remote)) = self.expected.take()
                && marks.contradict(dialect)
            {
                remote.upgrade().inspect(|remote| remote.warn_of_dialect());
                self.mode = Mode::Translate;
            }
            if self.mode == Mode::ReadUntilNamed && event.ids().0.is_some() {
                self.mode = Mode::Skim;
            }
        }
        let read = read.map(|read| read.map(|(event, _)| event));
        if self.mode != Mode::Translate {
            batch.push(Frame::of_section(read, section.raw));
            return Ok(());
        }
        if !section.comments.is_empty() {
            batch.push(Frame::comment(section.comments.into()));
        }
        if let Some(mut event) = read.transpose()? {
            if let Event::Task(task) = &mut event {
                task.trim_history(self.history_length);
            }
            batch.push(event.into());
        }
        Ok(())
    }

    /// Takes what is left when the agent ends its stream in good order.
    fn finish(&mut self, batch: &mut Batch) -> Result<(), Error> {
        match &mut self.framing {
            Framing::Sse(_) if self.mode == Mode::Skim => {}
            // Even if nothing is left: the frame then tells the readers of an empty stream that it passes untouched.
            Framing::Sse(splitter) => {
                let last = splitter.finish().unwrap_or_default();
                self.take_section(last, batch)?;
            }
            Framing::Grpc(_) => {
                refusal::of_grpc(self.body.trailers.as_deref().unwrap_or(&Default::default()), self.forwards_token)?
            }
        }
        // No client notices a stream that ends early, so the gateway has to say so.
        if self.mode == Mode::Translate && !self.progress.may_end() {
            return Err(Error::ended_early());
        }
        Ok(())
    }

    fn end(&mut self, error: Option<Error>) {
        self.occupancy = None;
        error.iter().for_each(|error| self.span.fail(error));
        self.ending = Some(error);
    }
}

impl Stream for AgentFeed {
    type Item = Result<Batch, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let mut batch = Batch::new();
        while batch.is_empty() {
            if let Some(ending) = &mut this.ending {
                return Poll::Ready(ending.take().map(Err));
            }
            match this.body.poll_piece(cx) {
                Poll::Ready(Some(Ok(piece))) => {
                    this.idle.as_mut().reset(Instant::now() + this.idle_time);
                    if let Err(error) = this.take_piece(piece, &mut batch) {
                        this.end(Some(error));
                    }
                }
                // The client has had all that it was waiting for.
                Poll::Ready(Some(Err(_))) if this.mode == Mode::Translate && this.progress.may_end() => this.end(None),
                Poll::Ready(Some(Err(error))) => {
                    if let (Framing::Sse(splitter), true) = (&mut this.framing, this.mode != Mode::Translate) {
                        batch.extend(splitter.finish().map(|unfinished| Frame::of_section(None, unfinished.raw)));
                    }
                    this.end(Some(Error::broke_off(net::describe(&error))));
                }
                Poll::Ready(None) => {
                    let error = this.finish(&mut batch).err();
                    this.end(error);
                }
                Poll::Pending => {
                    std::task::ready!(this.idle.as_mut().poll(cx));
                    let silence = humantime::format_duration(this.idle_time);
                    this.end(Some(Error::new(
                        Reason::AgentTimeout,
                        format!("The agent's stream was silent for {silence}"),
                    )));
                }
            }
        }
        Poll::Ready(Some(Ok(batch)))
    }
}

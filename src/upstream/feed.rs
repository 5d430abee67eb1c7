//! An agent's stream, as batches of events, of untouched bytes, or of both.

use std::{
    future::Future,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use tokio::time::{Instant, Sleep};

use super::{Occupancy, Remote, reply::grpc_status};
use crate::{
    agent::{Batch, Call, Item},
    config::{DialectSetting, Streams},
    net::{self, Charge},
    protocol::{
        Binding, Dialect, Error, Operation, Reason,
        binding::grpc::Deframer,
        model::Event,
        sse::{self, Frame, Framer},
        stream::EventReader,
    },
    telemetry::trace::Span,
};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Every event is read, to be written again.
    Translate,
    /// Every event is read, and its own bytes go on.
    Tap,
    /// As `Tap`, until the task is known. Its id must be recorded before the client sees it.
    TapUntilKnown,
    /// Bytes go on as they come, and only the last event of each piece is read, for the task's state.
    Skim,
}

enum Framing {
    Sse(Framer),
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
        verbatim: bool,
        body: net::Body,
        occupancy: Occupancy,
        span: Span,
    ) -> Self {
        let (config, limits, wire) = (&remote.settings.agent, &remote.settings.limits, call.profile.wire);
        let checks_dialect = config.dialect == DialectSetting::Auto && config.streams != Streams::Untouched;
        Self {
            body,
            framing: match wire.binding {
                Binding::Grpc => Framing::Grpc(Deframer::default()),
                _ => Framing::Sse(Framer::new(wire.dialect == Dialect::Intugle)),
            },
            reader: EventReader::new(wire, call.ids()),
            // Such a client will answer a question by its context alone, so the question must not be missed.
            mode: match (
                verbatim,
                call.reads_every_event || call.client.as_ref().is_some_and(|client| client.marks.abbreviated),
            ) {
                (false, _) => Mode::Translate,
                (true, true) => Mode::Tap,
                (true, false) => Mode::TapUntilKnown,
            },
            expected: checks_dialect.then(|| (wire.dialect, remote.this.clone())),
            history_length: call.request().history_length,
            forwards_token: config.forwards_token(),
            progress: Progress::Open,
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
            Framing::Sse(framer) => framer.push(piece),
            Framing::Grpc(messages) => messages.push(&piece),
        }
        let buffered = loop {
            let frame = match &mut self.framing {
                Framing::Sse(framer) if self.mode == Mode::Skim => {
                    let rest = std::mem::take(framer).into_rest();
                    self.skim(rest, batch);
                    break 0;
                }
                Framing::Sse(framer) => match framer.next_frame() {
                    Some(frame) => frame,
                    None => break framer.buffered(),
                },
                Framing::Grpc(messages) => match messages.next_json(Operation::Stream)? {
                    Some(json) => Frame { data: Some(json), ..Frame::default() },
                    None => break messages.buffered(),
                },
            };
            self.take_frame(frame, batch)?;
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
        match sse::last_data(&piece).map(|data| self.reader.read(data)) {
            Some(Ok((event, _))) => batch.push(Item::Seen(event)),
            Some(Err(error)) if error.agent.is_some() => batch.push(Item::SeenError(error)),
            _ => {}
        }
        batch.extend((!piece.is_empty()).then_some(Item::Raw(piece)));
    }

    fn take_frame(&mut self, frame: Frame, batch: &mut Batch) -> Result<(), Error> {
        let data = frame.data.filter(|data| sse::is_event(data));
        self.check_size(data.as_ref().map_or(0, Bytes::len))?;
        let read = match &frame.document {
            Some(document) => Some(self.reader.read_document(document)),
            None => data.map(|data| self.reader.read(data)),
        };
        if let Some(Ok((event, marks))) = &read {
            self.progress = self.progress.after(event, self.reader.has_task());
            if let Some((dialect, remote)) = self.expected.take()
                && marks.contradict(dialect)
            {
                remote.upgrade().inspect(|remote| remote.warn_of_dialect());
                self.mode = Mode::Translate;
            }
        }
        match (self.mode, read) {
            (Mode::Translate, read) => {
                batch.extend((!frame.comments.is_empty()).then(|| Item::Comment(frame.comments.into())));
                if let Some((mut event, _)) = read.transpose()? {
                    if let Event::Task(task) = &mut event {
                        task.trim_history(self.history_length);
                    }
                    batch.push(Item::Event(event));
                }
                return Ok(());
            }
            (mode, Some(Ok((event, _)))) => {
                if mode == Mode::TapUntilKnown && event.ids().0.is_some() {
                    self.mode = Mode::Skim;
                }
                batch.push(Item::Seen(event));
            }
            (_, Some(Err(error))) if error.agent.is_some() => batch.push(Item::SeenError(error)),
            _ => {}
        }
        batch.push(Item::Raw(frame.raw));
        Ok(())
    }

    fn finish(&mut self, batch: &mut Batch) -> Result<(), Error> {
        match &mut self.framing {
            Framing::Sse(framer) => framer.finish().map_or(Ok(()), |frame| self.take_frame(frame, batch))?,
            Framing::Grpc(_) => {
                grpc_status(self.body.trailers.as_deref().unwrap_or(&Default::default()), self.forwards_token)?
            }
        }
        // No client notices a stream that ends early, so the gateway has to say so.
        if self.mode == Mode::Translate && self.progress == Progress::Open {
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

/// Whether the events so far leave anything more to expect.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Open,
    /// A task that waits for input. On a follow-up, that may only be the task as it was.
    SeemsComplete,
    Complete,
}

impl Progress {
    fn after(self, event: &Event, has_task: bool) -> Self {
        match event {
            Event::Status(update) if update.closes || update.status.state.is_settled() => Self::Complete,
            Event::Task(task) if task.status.state.is_terminal() => Self::Complete,
            Event::Task(task) if task.status.state.is_interrupted() => Self::SeemsComplete,
            Event::Message(_) if !has_task => Self::Complete,
            Event::Message(_) => self,
            Event::Artifact(_) if self == Self::Complete => self,
            _ => Self::Open,
        }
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
                Poll::Ready(Some(Err(_))) if this.mode == Mode::Translate && this.progress != Progress::Open => {
                    this.end(None)
                }
                Poll::Ready(Some(Err(error))) => {
                    if let (Framing::Sse(framer), true) = (&mut this.framing, this.mode != Mode::Translate) {
                        batch.extend(framer.finish().map(|unfinished| Item::Raw(unfinished.raw)));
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

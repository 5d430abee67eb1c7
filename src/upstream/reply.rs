//! Turns an agent's HTTP response into an answer.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Response, header};
use http_body::Body as _;

use super::{Occupancy, Remote, feed::AgentFeed, refusal};
use crate::{
    agent::{Answer, Call, Frame, Payload, Reading},
    config::DialectSetting,
    net::{self, Buffer},
    protocol::{
        Binding, Error, Operation,
        binding::{self, grpc},
        fold::Fold,
        json::{Document, Key},
        model::{Event, Outcome},
        stream::EventReader,
    },
    telemetry::trace::Span,
};

impl Remote {
    pub(super) async fn read(
        &self,
        call: &Call,
        keeps_bytes: bool,
        response: Response<net::Body>,
        occupancy: Occupancy,
        span: &Span,
    ) -> Result<Answer, Error> {
        let (head, mut body) = response.into_parts();
        let is_grpc = call.profile.wire.binding == Binding::Grpc;
        let forwards_token = self.settings.agent.forwards_token();
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err(Error::invalid_reply("it is compressed, although the gateway asked for it not to be"));
        }
        if !head.status.is_success() {
            let body = Box::pin(self.collect(&mut body, None)).await.unwrap_or_default();
            return Err(refusal::of_http(call, forwards_token, &head, body));
        }
        if is_grpc && grpc::status_code(&head.headers).is_some() {
            refusal::of_grpc(&head.headers, forwards_token)?;
        }
        let replica = occupancy.replica.clone();
        let is_stream = is_grpc && call.operation().streams() || has_content_type(&head.headers, "text/event-stream");
        let payload = if is_stream {
            let keeps_bytes = keeps_bytes && (call.operation().streams() || call.operation() == Operation::Extension);
            let stream =
                Payload::Stream(AgentFeed::new(self, call, keeps_bytes, body, occupancy, span.clone()).boxed());
            if keeps_bytes || call.operation().streams() {
                stream
            } else {
                Payload::of(Outcome::Event(Box::pin(stream.into_event(self.settings.limits.response)).await?))
            }
        } else if is_grpc {
            let bytes = self.collect(&mut body, None).await?;
            refusal::of_grpc(body.trailers.as_deref().unwrap_or(&head.headers), forwards_token)?;
            let mut messages = grpc::Deframer::default();
            messages.push(&bytes);
            let json =
                messages.next_json(call.operation())?.ok_or_else(|| Error::invalid_reply("it has no message"))?;
            self.reply(call, false, json)?
        } else {
            let waits = call.client.is_some() && !call.operation().streams();
            self.reply(call, keeps_bytes, self.collect(&mut body, waits.then_some(call)).await?)?
        };
        let headers = self.reply_headers(call, &replica, &head.headers);
        Ok(Answer { payload, replica: Some(replica.id), headers })
    }

    /// Reads a whole body. White space that comes ahead of it goes on at once to the client of `waiting`.
    async fn collect(&self, body: &mut net::Body, waiting: Option<&Call>) -> Result<Bytes, Error> {
        let limit = self.settings.limits.response;
        let too_large = || Error::invalid_reply(format!("it is larger than the limit of {limit} bytes"));
        let declared = usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= limit);
        let mut buffer = Buffer::new(&self.capacity.memory, declared.ok_or_else(too_large)?);
        let mut received = 0;
        while let Some(chunk) = poll_fn(|cx| body.poll_data(cx)).await {
            let chunk = chunk.map_err(|error| Error::broke_off(net::describe(&error)))?;
            received += chunk.len();
            match waiting {
                _ if received > limit => return Err(too_large()),
                Some(call) if buffer.length() == 0 && chunk.iter().all(|byte| b" \t\r\n".contains(byte)) => {
                    call.origin.guard.keep_alive.forward_space(&chunk);
                }
                _ => buffer.push(chunk)?,
            }
        }
        Ok(buffer.finish())
    }

    fn reply(&self, call: &Call, mut keeps_bytes: bool, bytes: Bytes) -> Result<Payload, Error> {
        let wire = call.profile.wire;
        let operation = call.operation();
        let agents = &call.profile.description.agents;
        let document = binding::parse_reply(bytes.clone());
        let is_error = document.as_ref().is_ok_and(|document| document.root().get(Key::Error).is_some());
        let is_undocumented = operation == Operation::Cancel && !agents.answer_cancel_with_task;
        if (is_undocumented && !is_error) || (operation == Operation::DeletePush && bytes.trim_ascii().is_empty()) {
            return Ok(Payload::of(Outcome::Empty));
        }
        let document = document?;
        let read = if operation == Operation::Stream && agents.send_bare_events {
            EventReader::new(wire, call.ids())
                .read_document(&document)
                .map(|(event, marks)| (Outcome::Event(event), marks))
        } else {
            wire.read_reply(operation, &document)
        };
        let (mut outcome, marks) = match read {
            Ok(read) => read,
            Err(error) if error.agent.is_some() => {
                return Err(refusal::with_bytes(error, keeps_bytes && call.is_same_wire(), 200, bytes));
            }
            // The client may understand its own dialect better than the gateway does.
            Err(_) if keeps_bytes && has_result(&document) && call.reading < Reading::Strict => {
                (binding::outline(wire, &document).map_or(Outcome::Empty, Outcome::Event), Default::default())
            }
            Err(error) => return Err(error),
        };
        if self.settings.agent.dialect == DialectSetting::Auto && marks.contradict(wire.dialect) {
            self.warn_of_dialect();
            keeps_bytes = false;
        }
        // `streams = "untouched"` speaks only of streams.
        keeps_bytes &= call.is_same_wire() || operation == Operation::Extension;
        if let Outcome::Event(event) = &mut outcome {
            if let Some(ids) = event.task_ids_mut() {
                ids.fill_from(call.ids());
            }
            if !keeps_bytes {
                conform(event, call);
            }
        }
        Ok(Payload::Reply(Box::new(Frame::of_body(outcome, keeps_bytes.then_some(bytes)))))
    }
}

/// Makes a reply what the client's own dialect promises.
fn conform(event: &mut Event, call: &Call) {
    match event {
        Event::Task(task) => task.trim_history(call.request().history_length),
        Event::Status(_) | Event::Artifact(_) if !call.operation().streams() => {
            let mut task = Fold::default();
            task.apply(event.clone());
            *event = Event::Task(task.into_task());
        }
        _ => {}
    }
}

fn has_result(document: &Document) -> bool {
    document.root().children().any(|member| member.key() == Key::Result)
}

fn has_content_type(headers: &HeaderMap, essence: &str) -> bool {
    let start = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..essence.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(essence.as_bytes()))
}

//! Turns an agent's HTTP response into an answer, or into the error that it stands for.

use std::{future::poll_fn, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Response, header, response::Parts};
use http_body::Body as _;

use super::{Occupancy, Remote, feed::AgentFeed, unreachable};
use crate::{
    agent::{Answer, Call, Payload},
    config::DialectSetting,
    net::{self, Buffer},
    protocol::{
        Binding, Dialect, Error, Operation, Reason,
        binding::{self, grpc, json_rpc, rest},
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
        verbatim: bool,
        response: Response<net::Body>,
        occupancy: Occupancy,
        span: &Span,
    ) -> Result<Answer, Error> {
        let (head, mut body) = response.into_parts();
        let is_grpc = call.profile.wire.binding == Binding::Grpc;
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err(Error::invalid_reply("it is compressed, although the gateway asked for it not to be"));
        }
        if !head.status.is_success() {
            let body = Box::pin(self.collect(&mut body, None)).await.unwrap_or_default();
            return Err(self.refusal(call, verbatim, &head, body));
        }
        if is_grpc && grpc::status_code(&head.headers).is_some() {
            grpc_status(&head.headers, self.settings.agent.forwards_token())?;
        }
        let replica = occupancy.replica.clone();
        let is_stream = is_grpc && call.operation().streams() || has_content_type(&head.headers, "text/event-stream");
        let payload = if is_stream {
            let verbatim = verbatim && (call.operation().streams() || call.operation() == Operation::Extension);
            let feed = AgentFeed::new(self, call, verbatim, body, occupancy, span.clone()).boxed();
            let stream = Payload::Stream { feed, verbatim };
            match stream {
                stream if verbatim || call.operation().streams() => stream,
                stream => {
                    let event = Box::pin(stream.into_event(self.settings.limits.response)).await?;
                    Payload::of(Outcome::Event(event))
                }
            }
        } else if is_grpc {
            let bytes = self.collect(&mut body, None).await?;
            grpc_status(body.trailers.as_deref().unwrap_or(&head.headers), self.settings.agent.forwards_token())?;
            let mut messages = grpc::Deframer::default();
            messages.push(&bytes);
            let json =
                messages.next_json(call.operation())?.ok_or_else(|| Error::invalid_reply("it has no message"))?;
            self.reply(call, false, json)?
        } else {
            let waits = call.client.is_some() && !call.operation().streams();
            self.reply(call, verbatim, self.collect(&mut body, waits.then_some(call)).await?)?
        };
        let keeps_type =
            matches!(payload, Payload::Reply { verbatim: Some(_), .. } | Payload::Stream { verbatim: true, .. });
        let headers = self.reply_headers(call, &replica, &head.headers, keeps_type);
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
                    call.origin.presence.pulse.relay(&chunk);
                }
                _ => buffer.push(chunk)?,
            }
        }
        Ok(buffer.finish())
    }

    fn reply(&self, call: &Call, mut verbatim: bool, bytes: Bytes) -> Result<Payload, Error> {
        let (wire, operation) = (call.profile.wire, call.operation());
        let document = binding::parse_reply(bytes.clone());
        let is_error = document.as_ref().is_ok_and(|document| document.root().get(Key::Error).is_some());
        let is_undocumented = wire.dialect == Dialect::Intugle && operation == Operation::Cancel;
        if (is_undocumented && !is_error) || (operation == Operation::DeletePush && bytes.trim_ascii().is_empty()) {
            return Ok(Payload::of(Outcome::Empty));
        }
        let document = document?;
        let read = if wire.dialect == Dialect::Intugle && operation == Operation::Stream {
            EventReader::new(wire, call.ids())
                .read_document(&document)
                .map(|(event, marks)| (Outcome::Event(event), marks))
        } else {
            wire.read_reply(operation, &document)
        };
        let (mut outcome, marks) = match read {
            Ok(read) => read,
            Err(error) if error.agent.is_some() => {
                return Err(with_bytes(error, verbatim && call.is_direct(), 200, bytes));
            }
            // The client may understand its own dialect better than the gateway does.
            Err(_) if verbatim && has_result(&document) && !call.reads_every_event => {
                (binding::outline(wire, &document).map_or(Outcome::Empty, Outcome::Event), Default::default())
            }
            Err(error) => return Err(error),
        };
        if self.settings.agent.dialect == DialectSetting::Auto && marks.contradict(wire.dialect) {
            self.warn_of_dialect();
            verbatim = false;
        }
        // `streams = "untouched"` speaks only of streams.
        verbatim &= call.is_direct() || operation == Operation::Extension;
        if let Outcome::Event(event) = &mut outcome {
            if let Some(ids) = event.task_ids_mut() {
                ids.fill_from(call.ids());
            }
            if !verbatim {
                conform(event, call);
            }
        }
        Ok(Payload::Reply { outcome: Box::new(outcome), verbatim: verbatim.then_some(bytes) })
    }

    /// What a status other than 2xx means for the client.
    fn refusal(&self, call: &Call, verbatim: bool, head: &Parts, body: Bytes) -> Error {
        let wire = call.profile.wire;
        let document = binding::parse_reply(body.clone()).ok();
        let said = document.as_ref().and_then(|document| document.root().get(Key::Error));
        let said = said.filter(|said| said.get(Key::Code).is_some()).map(|said| match wire.binding {
            Binding::JsonRpc => json_rpc::read_error(wire.dialect, said),
            _ => rest::read_error(said),
        });
        let verbatim = verbatim && call.is_direct() && said.is_some();
        let passed_on = |reason, message: &'static str| {
            let message = said.as_ref().map_or(message.into(), |said| said.message.clone());
            let mut error = Error::from_agent(reason, message, Default::default());
            error.retry_after =
                retry_after(&head.headers).or((reason == Reason::RateLimited).then_some(Duration::from_secs(1)));
            error.challenge = (reason == Reason::TokenInvalid).then(|| "Bearer error=\"invalid_token\"".to_owned());
            with_bytes(error, verbatim, head.status.as_u16(), body.clone())
        };
        let cause = format!("the agent answered {}", head.status);
        match head.status.as_u16() {
            401 if self.settings.agent.forwards_token() => {
                passed_on(Reason::TokenInvalid, "The agent refused the token")
            }
            403 if self.settings.agent.forwards_token() => {
                passed_on(Reason::ScopeMissing, "The agent refused the caller")
            }
            401 | 403 => credential_refused(cause),
            408 | 504 => Error::new(Reason::AgentTimeout, "The agent timed out").caused_by(cause),
            413 => passed_on(Reason::BodyTooLarge, "The agent refused the request as too large"),
            429 => passed_on(Reason::RateLimited, "The agent is refusing calls at this rate"),
            status => match said {
                Some(error) => with_bytes(error, verbatim, status, body),
                // A proxy also says 503 when the agent broke off in mid-call, but does not then say when to come back.
                None if status == 404 || (status == 503 && head.headers.contains_key(header::RETRY_AFTER)) => {
                    unreachable(cause).unsent()
                }
                None if status >= 500 => unreachable(cause),
                None => Error::invalid_reply(format!("it is HTTP {status} with no error in it")),
            },
        }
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

fn with_bytes(mut error: Error, verbatim: bool, status: u16, body: Bytes) -> Error {
    if let Some(agent) = error.agent.as_mut().filter(|_| verbatim) {
        agent.verbatim = Some((status, body));
    }
    error
}

fn credential_refused(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::AgentCredential, "The agent refused the gateway's own credential").caused_by(cause).unsent()
}

/// The error that a gRPC call ended with, if any.
pub(super) fn grpc_status(headers: &HeaderMap, forwards_token: bool) -> Result<(), Error> {
    let code = grpc::status_code(headers).ok_or_else(|| Error::broke_off("the call ended without a gRPC status"))?;
    if code == 0 {
        return Ok(());
    }
    let mut error = grpc::read_error(headers);
    error.reason = match grpc::CODE_NAMES.get(usize::from(code)).copied().unwrap_or_default() {
        "UNAUTHENTICATED" if forwards_token => Reason::TokenInvalid,
        "PERMISSION_DENIED" if forwards_token => Reason::ScopeMissing,
        "UNAUTHENTICATED" | "PERMISSION_DENIED" => return Err(credential_refused(error)),
        "UNAVAILABLE" => return Err(unreachable(error)),
        "DEADLINE_EXCEEDED" => Reason::AgentTimeout,
        "RESOURCE_EXHAUSTED" => Reason::RateLimited,
        _ => error.reason,
    };
    Err(error)
}

fn has_content_type(headers: &HeaderMap, essence: &str) -> bool {
    let start = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..essence.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(essence.as_bytes()))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || jiff::Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

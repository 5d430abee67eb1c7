//! Turns an answer or an error into a response in the client's dialect and binding.
//!
//! The headers wait for the reply, the first event or a keep-alive, whichever is first. Until then an error can
//! still have its own status; afterwards it keeps its code, inside the 200.

mod body;
mod events;
mod opening;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};

pub use body::Body;

use super::{Route, record::Record};
use crate::{
    agent::{Frame, Payload, Pending},
    net::{Budget, Overflow},
    protocol::{
        Binding, Error, Operation, Reason,
        binding::{Envelope, grpc, json_rpc, rest},
        dialect::StreamRefusal,
        json::Out,
        sse,
        stream::EventWriter,
    },
};
use body::Piece;
use events::Events;
use opening::{Opening, Step};

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");
const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");

pub fn json(body: Bytes) -> Response<Body> {
    with_type(Body::whole(body), HeaderMap::new(), JSON)
}

fn with_type(body: Body, mut headers: HeaderMap, content_type: HeaderValue) -> Response<Body> {
    headers.entry(header::CONTENT_TYPE).or_insert(content_type);
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

fn event_stream(body: Body, mut headers: HeaderMap, envelope: &Envelope) -> Response<Body> {
    if envelope.wire.binding == Binding::Grpc {
        return with_type(body, headers, GRPC);
    }
    // Neither a cache nor a proxy in front may hold events back.
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    with_type(body, headers, EVENT_STREAM)
}

fn streams(envelope: &Envelope) -> bool {
    envelope.operation.is_some_and(Operation::streams)
}

/// Past the memory budget, what can be asked for again is refused. What a send has produced is still delivered.
fn charged(bytes: Vec<u8>, envelope: &Envelope, memory: &Arc<Budget>) -> Result<Bytes, Error> {
    let can_be_asked_again = envelope.operation.is_some_and(Operation::is_repeatable);
    memory.hold(bytes.into()).or_else(|bytes| if can_be_asked_again { Err(Overflow.into()) } else { Ok(bytes) })
}

fn reply_body(frame: &Frame, envelope: &Envelope, route: &Route) -> Result<Bytes, Error> {
    match (frame.original_body(), frame.outcome()) {
        (Some(original), _) => Ok(original.clone()),
        (None, Some(outcome)) => charged(envelope.write_reply(outcome)?, envelope, &route.memory),
        (None, None) => Err(Error::invalid_reply("it has no result")),
    }
}

/// Takes out those of the agent's headers that are true only of its own bytes.
fn for_written_body(headers: &mut HeaderMap) {
    for name in [header::CONTENT_TYPE, header::ETAG, HeaderName::from_static("a2a-version")] {
        headers.remove(name);
    }
}

pub async fn answer(
    pending: Pending,
    envelope: &Envelope,
    record: &Record,
    route: &Arc<Route>,
) -> Result<Response<Body>, Error> {
    let mut opening = Opening::new(pending, record.guard.clone().unwrap_or_default(), envelope, record.began.into());
    let (answer, first) = match opening.step().await {
        Step::Ready(ready) => ready?,
        Step::KeepAlive(bytes) => {
            let body = Body::pieces(late(bytes, opening, envelope.clone(), route.clone()).boxed(), streams(envelope));
            return Ok(if streams(envelope) {
                event_stream(body, HeaderMap::new(), envelope)
            } else {
                with_type(body, HeaderMap::new(), JSON)
            });
        }
    };
    let mut headers = answer.headers;
    match answer.payload {
        Payload::Reply(frame) if frame.original_body().is_some() || !streams(envelope) => {
            if frame.original_body().is_none() {
                for_written_body(&mut headers);
            }
            let body = opening.after_space(reply_body(&frame, envelope, route)?);
            Ok(match envelope.wire.binding {
                Binding::Grpc => with_type(Body::whole(body).with_grpc_status(), headers, GRPC),
                _ => with_type(Body::whole(body), headers, JSON),
            })
        }
        payload => {
            if !first.iter().flatten().any(Frame::is_passthrough) {
                for_written_body(&mut headers);
            }
            let events = Events::new(payload, first, envelope.clone(), route);
            Ok(event_stream(Body::pieces(events.boxed(), true), headers, envelope))
        }
    }
}

/// The body of a response whose headers went out with a keep-alive.
fn late(
    first: Bytes,
    mut opening: Opening,
    envelope: Envelope,
    route: Arc<Route>,
) -> impl futures_util::Stream<Item = Piece> {
    async_stream::stream! {
        yield Piece::Data(first);
        let ready = loop {
            match opening.step().await {
                Step::KeepAlive(bytes) => yield Piece::Data(bytes),
                Step::Ready(ready) => break ready,
            }
        };
        let reply = match ready {
            Ok((answer, first)) => match answer.payload {
                Payload::Reply(frame) if !streams(&envelope) => reply_body(&frame, &envelope, &route),
                payload => {
                    for await piece in Events::new(payload, first, envelope, &route) {
                        yield piece;
                    }
                    return;
                }
            },
            Err(error) => Err(error),
        };
        match reply {
            Ok(body) => yield Piece::Data(opening.after_space(body)),
            Err(error) => {
                let body = if streams(&envelope) { error_event(&envelope, &error) } else { opening.after_space(error_body(&envelope, &error)) };
                yield Piece::Failure(error);
                yield Piece::Data(body);
            }
        }
    }
}

fn keep_alive(envelope: &Envelope) -> Option<&'static [u8]> {
    match envelope.wire.binding {
        Binding::Grpc => None,
        _ if streams(envelope) => Some(sse::KEEP_ALIVE),
        Binding::JsonRpc => Some(b"\n"),
        // A REST error is told by its status, and a keep-alive would have sent a 200 already.
        Binding::Rest => None,
    }
}

fn error_event(envelope: &Envelope, error: &Error) -> Bytes {
    let mut body = Vec::new();
    EventWriter::new(envelope.clone(), 0).error(error, &mut body);
    body.into()
}

fn error_body(envelope: &Envelope, error: &Error) -> Bytes {
    let mut body = Vec::new();
    match (error.agent.as_ref().and_then(|agent| agent.response.as_ref()), envelope.wire.binding) {
        (Some((_, original)), _) => return original.clone(),
        (None, Binding::Rest) => rest::write_error(error, &mut Out(&mut body)),
        (None, _) => json_rpc::write_error(envelope, error, &mut Out(&mut body)),
    }
    body.into()
}

/// `was_accepted` says that the request itself was in order.
pub fn error(envelope: &Envelope, error: &Error, was_accepted: bool) -> Response<Body> {
    let mut headers = HeaderMap::new();
    if let Some(wait) = error.retry_after {
        headers.insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into());
    }
    headers.extend(
        error.challenge.as_ref().and_then(|challenge| Some((header::WWW_AUTHENTICATE, challenge.try_into().ok()?))),
    );
    headers.extend(error.allow.as_ref().and_then(|method| Some((header::ALLOW, method.as_str().try_into().ok()?))));
    let original = error.agent.as_ref().and_then(|agent| agent.response.as_ref());
    let status = match (original, envelope.wire.binding) {
        (Some((status, _)), _) => *status,
        (None, Binding::Grpc) => {
            grpc::write_status(Some(error), &mut headers);
            return with_type(Body::default(), headers, GRPC);
        }
        (None, Binding::Rest) => error.reason.rest_status(),
        (None, Binding::JsonRpc) => error.reason.json_rpc_status(),
    };
    let is_event = match envelope.wire.dialect.description().clients.stream_refusal {
        StreamRefusal::Json => false,
        StreamRefusal::Event => was_accepted,
        StreamRefusal::EventIfInternal => error.reason == Reason::Internal,
    };
    if is_event && status == 200 && original.is_none() && streams(envelope) {
        return event_stream(Body::whole(error_event(envelope, error)), headers, envelope);
    }
    let mut response = with_type(Body::whole(error_body(envelope, error)), headers, JSON);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
}

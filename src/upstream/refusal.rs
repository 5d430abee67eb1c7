//! The error that an agent's HTTP or gRPC status stands for.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header, response::Parts};

use crate::{
    agent::Call,
    protocol::{
        Binding, Error, Reason,
        binding::{self, grpc, json_rpc, rest},
        json::Key,
    },
};

/// What a status other than 2xx means for the client.
pub fn of_http(call: &Call, forwards_token: bool, head: &Parts, body: Bytes) -> Error {
    let wire = call.profile.wire;
    let document = binding::parse_reply(body.clone()).ok();
    let said = document.as_ref().and_then(|document| document.root().get(Key::Error));
    let said = said.filter(|said| said.get(Key::Code).is_some()).map(|said| match wire.binding {
        Binding::JsonRpc => json_rpc::read_error(wire.dialect, said),
        _ => rest::read_error(said),
    });
    let keeps_bytes = call.is_same_wire() && wire.binding != Binding::Grpc && said.is_some();
    let passed_on = |reason, message: &'static str| {
        let message = said.as_ref().map_or(message.into(), |said| said.message.clone());
        let mut error = Error::from_agent(reason, message, Default::default());
        error.retry_after =
            retry_after(&head.headers).or((reason == Reason::RateLimited).then_some(Duration::from_secs(1)));
        error.challenge = (reason == Reason::TokenInvalid).then(|| "Bearer error=\"invalid_token\"".to_owned());
        with_bytes(error, keeps_bytes, head.status.as_u16(), body.clone())
    };
    let cause = format!("the agent answered {}", head.status);
    match head.status.as_u16() {
        401 if forwards_token => passed_on(Reason::TokenInvalid, "The agent refused the token"),
        403 if forwards_token => passed_on(Reason::ScopeMissing, "The agent refused the caller"),
        401 | 403 => credential_refused(cause),
        408 | 504 => Error::new(Reason::AgentTimeout, "The agent timed out").caused_by(cause),
        413 => passed_on(Reason::BodyTooLarge, "The agent refused the request as too large"),
        429 => passed_on(Reason::RateLimited, "The agent is refusing calls at this rate"),
        status => match said {
            Some(error) => with_bytes(error, keeps_bytes, status, body),
            // A proxy also says 503 when the agent broke off in mid-call, but does not then say when to come back.
            None if status == 404 || (status == 503 && head.headers.contains_key(header::RETRY_AFTER)) => {
                Error::unreachable(cause).unsent()
            }
            None if status >= 500 => Error::unreachable(cause),
            None => Error::invalid_reply(format!("it is HTTP {status} with no error in it")),
        },
    }
}

/// If it `keeps_bytes`, attaches the agent's status and body, so that the client gets them unchanged.
pub fn with_bytes(mut error: Error, keeps_bytes: bool, status: u16, body: Bytes) -> Error {
    if let Some(agent) = error.agent.as_mut().filter(|_| keeps_bytes) {
        agent.response = Some((status, body));
    }
    error
}

fn credential_refused(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::AgentCredential, "The agent refused the gateway's own credential").caused_by(cause).unsent()
}

/// The error that a gRPC call ended with, if any.
pub fn of_grpc(headers: &HeaderMap, forwards_token: bool) -> Result<(), Error> {
    let code = grpc::status_code(headers).ok_or_else(|| Error::broke_off("the call ended without a gRPC status"))?;
    if code == 0 {
        return Ok(());
    }
    let mut error = grpc::read_error(headers);
    error.reason = match grpc::CODE_NAMES.get(usize::from(code)).copied().unwrap_or_default() {
        "UNAUTHENTICATED" if forwards_token => Reason::TokenInvalid,
        "PERMISSION_DENIED" if forwards_token => Reason::ScopeMissing,
        "UNAUTHENTICATED" | "PERMISSION_DENIED" => return Err(credential_refused(error)),
        "UNAVAILABLE" => return Err(Error::unreachable(error)),
        "DEADLINE_EXCEEDED" => Reason::AgentTimeout,
        "RESOURCE_EXHAUSTED" => Reason::RateLimited,
        _ => error.reason,
    };
    Err(error)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || jiff::Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

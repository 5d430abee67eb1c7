//! The gRPC binding of 1.0: length-prefixed protobuf, read and written by way of its JSON.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::{Envelope, Prepared, Received, read_status, write_details};
use crate::protocol::{
    Dialect, Error, Operation, Reason,
    json::{Json, Out},
    model::Request,
    protobuf::{self, Message},
};

pub const SERVICE_PATH: &str = "/lf.a2a.v1.A2AService/";
pub const PREFIX_BYTES: usize = 5;

pub(crate) const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// An operation's request and response.
fn messages(operation: Operation) -> (Message, Message) {
    use Message::*;
    match operation {
        Operation::Send => (SendMessageRequest, SendMessageResponse),
        Operation::Stream => (SendMessageRequest, StreamResponse),
        Operation::Get => (GetTaskRequest, Task),
        Operation::List => (ListTasksRequest, ListTasksResponse),
        Operation::Cancel => (CancelTaskRequest, Task),
        Operation::Subscribe => (SubscribeToTaskRequest, StreamResponse),
        Operation::CreatePush => (TaskPushNotificationConfig, TaskPushNotificationConfig),
        Operation::GetPush => (GetTaskPushNotificationConfigRequest, TaskPushNotificationConfig),
        Operation::ListPush => (ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse),
        Operation::DeletePush => (DeleteTaskPushNotificationConfigRequest, Empty),
        Operation::ExtendedCard => (GetExtendedAgentCardRequest, AgentCard),
        Operation::Extension => (Empty, Empty),
    }
}

pub fn read_request(method: &str, body: &[u8], envelope: &mut Envelope) -> Result<Received, Error> {
    let operation = Operation::named(method, Dialect::V1);
    let operation = operation.ok_or_else(|| Error::new(Reason::MethodNotFound, "The service has no such method"))?;
    envelope.operation = Some(operation);
    let message = match body.split_first_chunk::<PREFIX_BYTES>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => message,
        Some(([1, ..], _)) => return Err(Error::new(Reason::MethodNotFound, "Compressed messages are not supported")),
        _ => return Err(Error::new(Reason::InvalidRequest, "The body must be one gRPC message")),
    };
    let json = to_json(messages(operation).0, message)
        .map_err(|why| Error::new(Reason::InvalidRequest, format!("The message cannot be read: {why}")))?;
    let document = super::parse_request(json)?;
    super::refuse_repeated_keys(&document)?;
    super::read_params(Dialect::V1, Box::new(Request::about(operation, None)), Some(document.root()))
}

pub fn write_request(request: &Request) -> Result<Prepared, Error> {
    let mut json = Vec::with_capacity(1024);
    let mut body = Vec::with_capacity(1024);
    Dialect::V1.write_params(request, &mut Out(&mut json))?;
    write_frame(messages(request.operation).0, &json, &mut body)
        .map_err(|why| Error::new(Reason::InvalidParams, format!("The agent's binding is gRPC: {why}")))?;
    let suffix = format!("{SERVICE_PATH}{}", request.operation.method(Dialect::V1).unwrap_or_default());
    Ok(Prepared { method: Method::POST, suffix, body: body.into() })
}

pub(crate) fn write_response(
    operation: Operation,
    out: &mut Vec<u8>,
    result: impl FnOnce(&mut Out),
) -> Result<(), Error> {
    let mut json = Vec::with_capacity(1024);
    result(&mut Out(&mut json));
    write_frame(messages(operation).1, &json, out)
        .map_err(|why| Error::new(Reason::InvalidReply, format!("The agent's reply cannot go over gRPC: {why}")))
}

fn write_frame(message: Message, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let start = out.len();
    out.extend_from_slice(&[0; PREFIX_BYTES]);
    protobuf::from_json(message, json, out).inspect_err(|_| out.truncate(start))?;
    let length = (out.len() - start - PREFIX_BYTES) as u32;
    out[start + 1..start + PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn to_json(message: Message, wire: &[u8]) -> Result<Bytes, String> {
    let mut json = Vec::with_capacity(wire.len() * 2 + 64);
    protobuf::to_json(message, wire, &mut json).map(|()| json.into())
}

/// Cuts an agent's response into messages, each given as its JSON.
#[derive(Default)]
pub struct Deframer(BytesMut);

impl Deframer {
    pub fn push(&mut self, chunk: &[u8]) {
        self.0.extend_from_slice(chunk);
    }

    pub fn buffered(&self) -> usize {
        self.0.len()
    }

    pub fn next_json(&mut self, operation: Operation) -> Result<Option<Bytes>, Error> {
        let Some(&[compressed, length @ ..]) = self.0.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
        let end = PREFIX_BYTES + u32::from_be_bytes(length) as usize;
        if compressed != 0 {
            return Err(Error::invalid_reply("it is compressed"));
        }
        let Some(message) = self.0.get(PREFIX_BYTES..end) else { return Ok(None) };
        let json = to_json(messages(operation).1, message).map_err(Error::invalid_reply)?;
        self.0.advance(end);
        Ok(Some(json))
    }
}

/// Adds the status that ends a call.
pub fn write_status(error: Option<&Error>, headers: &mut HeaderMap) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    const MAX_DETAILS: usize = 4096;
    let Some(error) = error else {
        headers.insert("grpc-status", HeaderValue::from_static("0"));
        return;
    };
    let code = error.reason.grpc_code();
    // Clients refuse more than 8 KiB of metadata, and would lose the code with it.
    let message = &error.message[..error.message.floor_char_boundary(512)];
    let mut details = Json::build(|out| write_details(error, out));
    if details.as_str().len() > MAX_DETAILS {
        details = Json::build(|out| write_details(&Error::new(error.reason, ""), out));
    }
    let status = protobuf::encode_status(code.into(), message, Some(details.as_str()));
    headers.insert("grpc-status", u16::from(code).into());
    let encoded = utf8_percent_encode(message, ESCAPED).to_string();
    for (name, value) in [("grpc-message", encoded), ("grpc-status-details-bin", STANDARD_NO_PAD.encode(status))] {
        headers.extend(HeaderValue::try_from(value).ok().map(|value| (http::HeaderName::from_static(name), value)));
    }
}

/// The gRPC code in an agent's headers or trailers.
pub fn status_code(headers: &HeaderMap) -> Option<u8> {
    headers.get("grpc-status")?.to_str().ok()?.parse().ok()
}

pub fn read_error(headers: &HeaderMap) -> Error {
    let message = headers.get("grpc-message").map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
    let details = headers.get("grpc-status-details-bin").and_then(|encoded| {
        let status = STANDARD_NO_PAD.decode(encoded.to_str().ok()?.trim_end_matches('=')).ok()?;
        Json::parse(protobuf::decode_status_details(&status)?.into()).ok()
    });
    read_status(status_code(headers), message.map_or_else(|| "The agent gave an error".into(), Into::into), details)
}

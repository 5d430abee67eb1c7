//! Each side of a call, played by the gateway's own readers and writers.

use bytes::Bytes;

use crate::{
    checks::sse,
    protocol::{
        Binding, Dialect, Error, Operation, Wire,
        binding::{self, Envelope, Prepared, grpc, json_rpc, rest},
        json::{Json, Out},
        model::{Event, Ids, Outcome, Request},
        stream::{EventReader, EventWriter},
    },
};

pub const V1: Wire = Wire::json_rpc(Dialect::V1);
pub const V03: Wire = Wire::json_rpc(Dialect::V03);
pub const INTUGLE: Wire = Wire::json_rpc(Dialect::Intugle);
pub const REST: Wire = Wire { dialect: Dialect::V1, binding: Binding::Rest };
pub const GRPC: Wire = Wire { dialect: Dialect::V1, binding: Binding::Grpc };

pub fn json(text: &str) -> Json {
    Json::parse(Bytes::copy_from_slice(text.as_bytes())).unwrap()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

pub fn envelope(wire: Wire, operation: Operation) -> Envelope {
    Envelope { wire, id: Json::literal("1"), operation: Some(operation) }
}

pub fn write_request(wire: Wire, request: &Request) -> Result<Prepared, Error> {
    wire.write_request(request, &Json::literal("1"))
}

pub fn read_request(binding: Binding, Prepared { method, suffix, body }: Prepared) -> Result<Request, Error> {
    let hints = json_rpc::Hints { version: None, pinned: None, extension_methods: &[] };
    let (path, query) = suffix.split_once('?').map_or((&*suffix, None), |(path, query)| (path, Some(query)));
    let envelope = &mut Envelope::new(binding);
    let received = match binding {
        Binding::JsonRpc => json_rpc::read_request(body, &hints, envelope),
        Binding::Rest => rest::read_request(&method, path, query, body, envelope),
        Binding::Grpc => grpc::read_request(&path[grpc::SERVICE_PATH.len()..], &body, envelope),
    };
    Ok(*received?.request)
}

pub fn call(method: &str, params: &str) -> Result<Request, Error> {
    let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
    read_request(Binding::JsonRpc, Prepared::post(body))
}

pub fn request_through(wire: Wire, request: &Request) -> Request {
    read_request(wire.binding, write_request(wire, request).unwrap()).unwrap()
}

pub fn reply_through(wire: Wire, operation: Operation, outcome: &Outcome) -> Outcome {
    let body = envelope(wire, operation).write_reply(outcome).unwrap();
    let body = if wire == GRPC { deframe(operation, &body).remove(0) } else { body.into() };
    wire.read_reply(operation, &binding::parse_reply(body).unwrap()).unwrap().0
}

/// Flushes after each event, as when an agent's events arrive one by one.
pub fn write_stream(wire: Wire, events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let (mut writer, mut out) = (EventWriter::new(envelope(wire, Operation::Stream), usize::MAX), Vec::new());
    for event in events {
        writer.event(event, &mut out).unwrap();
        writer.flush(false, &mut out);
    }
    writer.flush(true, &mut out);
    out
}

pub fn read_events(wire: Wire, data: impl IntoIterator<Item = impl Into<Bytes>>) -> Vec<Event> {
    let mut reader = EventReader::new(wire, &Ids::default());
    data.into_iter().map(|data| reader.read(data.into()).unwrap().0).collect()
}

pub fn read_stream(wire: Wire, stream: &[u8]) -> Vec<Event> {
    let data = if wire == GRPC { deframe(Operation::Stream, stream) } else { sse::frame(stream, &[4096], false).0 };
    read_events(wire, data)
}

pub fn stream_through(wire: Wire, events: Vec<Event>) -> Vec<Event> {
    read_stream(wire, &write_stream(wire, events))
}

fn deframe(operation: Operation, stream: &[u8]) -> Vec<Bytes> {
    let mut deframer = grpc::Deframer::default();
    deframer.push(stream);
    std::iter::from_fn(|| deframer.next_json(operation).unwrap()).collect()
}

pub fn write_error(wire: Wire, error: &Error) -> Vec<u8> {
    let mut body = Vec::new();
    match wire.binding {
        Binding::JsonRpc => json_rpc::write_error(&envelope(wire, Operation::Send), error, &mut Out(&mut body)),
        _ => rest::write_error(error, &mut Out(&mut body)),
    }
    body
}

pub fn read_error(wire: Wire, body: impl Into<Bytes>) -> Error {
    wire.read_reply(Operation::Stream, &binding::parse_reply(body.into()).unwrap()).unwrap_err()
}

pub fn error_through(wire: Wire, error: &Error) -> Error {
    if wire != GRPC {
        return read_error(wire, write_error(wire, error));
    }
    let mut trailers = http::HeaderMap::new();
    grpc::write_status(Some(error), &mut trailers);
    grpc::read_error(&trailers)
}

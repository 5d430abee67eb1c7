//! Reads a client's request, and writes it for every kind of agent.
//!
//! The first line is `rest METHOD PATH`, `grpc METHOD`, `intugle`, or else the `A2A-Version` of a JSON-RPC call.

use bytes::Bytes;

use super::{WIRES, assert_json, lenient::Named, paths, scanner, split_head};
use crate::protocol::{
    Binding, Dialect, Error, Operation, Wire,
    binding::{Envelope, Prepared, Received, grpc, json_rpc, rest},
    json::Out,
    model::Request,
    protobuf::{self, Message},
};

pub fn check(input: &[u8]) {
    let Some((head, body)) = split_head(input) else { return };
    scanner::check(body);
    let (envelope, read) = match head.split(' ').collect::<Vec<_>>()[..] {
        ["rest", method, target] => read_rest(method, target, body),
        ["grpc", method] => read_grpc(method, body),
        _ => read_json_rpc(head, body),
    };
    match read {
        Ok(Received { request, .. }) => check_rewriting(&request, &envelope),
        Err(error) => check_error(&envelope, &error),
    }
}

type Read = (Envelope, Result<Received, Error>);

fn read_json_rpc(head: &str, body: &[u8]) -> Read {
    let pinned = (head == "intugle").then_some(Dialect::Intugle);
    let version = Some(head).filter(|_| pinned.is_none());
    let hints = json_rpc::Hints { version, pinned, extension_methods: &["x/extension".to_owned()] };
    let mut envelope = Envelope::new(Binding::JsonRpc);
    let read = json_rpc::read_request(Bytes::copy_from_slice(body), &hints, &mut envelope);
    if let Ok(Received { request, .. }) = &read {
        Named::in_json_rpc(body, request.operation, envelope.wire.dialect).assert_checked(request);
    }
    (envelope, read)
}

fn read_rest(method: &str, target: &str, body: &[u8]) -> Read {
    let (envelope, read) = paths::read(method, target, body);
    if let Ok(Received { request, .. }) = &read
        && method == "POST"
        && !body.is_empty()
    {
        Named::in_params(body, request.operation).assert_checked(request);
    }
    (envelope, read)
}

/// A body that is a send's JSON is encoded first, which leads the fuzzer deep into the decoder.
fn read_grpc(method: &str, body: &[u8]) -> Read {
    let mut message = Vec::new();
    if protobuf::from_json(Message::SendMessageRequest, body, &mut message).is_err() {
        message = body.to_vec();
    }
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let mut envelope = Envelope::new(Binding::Grpc);
    let read = grpc::read_request(method, &framed, &mut envelope);
    (envelope, read)
}

fn check_rewriting(request: &Request, envelope: &Envelope) {
    for wire in WIRES {
        match wire.write_request(request, &envelope.id) {
            Ok(prepared) => named_in(wire, &prepared, request.operation).assert_checked(request),
            Err(error) => check_error(envelope, &error),
        }
    }
}

fn named_in(wire: Wire, prepared: &Prepared, operation: Operation) -> Named {
    match wire.binding {
        Binding::JsonRpc => {
            assert_json(&prepared.body);
            Named::in_json_rpc(&prepared.body, operation, wire.dialect)
        }
        Binding::Rest if prepared.body.is_empty() => Named::default(),
        Binding::Rest => Named::in_params(&prepared.body, operation),
        Binding::Grpc => {
            let message = match operation {
                Operation::Send | Operation::Stream => Message::SendMessageRequest,
                Operation::CreatePush => Message::TaskPushNotificationConfig,
                Operation::Get => Message::GetTaskRequest,
                Operation::Cancel => Message::CancelTaskRequest,
                Operation::Subscribe => Message::SubscribeToTaskRequest,
                Operation::DeletePush => Message::DeleteTaskPushNotificationConfigRequest,
                // The gateway answers the others itself, or they name no task.
                _ => return Named::default(),
            };
            let mut json = Vec::new();
            match protobuf::to_json(message, &prepared.body[grpc::PREFIX_BYTES..], &mut json) {
                Ok(()) => Named::in_params(&json, operation),
                // What is nested too deep for this decoder is too deep for an agent's.
                Err(_) => Named::default(),
            }
        }
    }
}

pub(super) fn check_error(envelope: &Envelope, error: &Error) {
    let (mut as_json_rpc, mut as_rest, mut trailers) = (Vec::new(), Vec::new(), http::HeaderMap::new());
    json_rpc::write_error(envelope, error, &mut Out(&mut as_json_rpc));
    assert_json(&as_json_rpc);
    rest::write_error(error, &mut Out(&mut as_rest));
    assert_json(&as_rest);
    grpc::write_status(Some(error), &mut trailers);
    assert_eq!(grpc::status_code(&trailers), Some(error.reason.grpc_code()));
    assert!(error.message.starts_with(&*grpc::read_error(&trailers).message));
}

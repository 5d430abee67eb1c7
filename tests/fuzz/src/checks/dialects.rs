//! Reads an agent's lines as replies and as a stream, and writes them for every kind of client.
//!
//! The first line is the agent's place in [`WIRES`].

use bytes::Bytes;

use super::{WIRES, assert_json, request::check_error, scanner, split_head, sse};
use crate::protocol::{
    Binding, Dialect, Operation, Wire,
    binding::{self, Envelope, grpc},
    fold::{self, Fold},
    json::{Json, MAX_DEPTH},
    model::{Event, Ids, Outcome},
    protobuf::{self, Message},
    stream::{EventReader, EventWriter},
};

pub fn check(input: &[u8]) {
    let Some((head, body)) = split_head(input) else { return };
    let Some(&agent) = head.parse().ok().and_then(|place: usize| WIRES.get(place)) else { return };
    let lines = body.split(|&byte| byte == b'\n').map(Bytes::copy_from_slice);
    if agent.binding == Binding::Grpc {
        check_stream(agent, check_protobuf(body).into_iter());
    } else {
        lines.clone().take(1).for_each(|line| check_reply(agent, line));
        check_stream(agent, lines);
    }
}

fn envelope(wire: Wire, operation: Operation) -> Envelope {
    Envelope { wire, id: Json::literal("7"), operation: Some(operation) }
}

fn check_reply(agent: Wire, body: Bytes) {
    let Ok(document) = binding::parse_reply(body) else { return };
    for operation in [Operation::Send, Operation::Get, Operation::ExtendedCard] {
        let Ok((outcome, _)) = agent.read_reply(operation, &document) else { continue };
        WIRES.into_iter().for_each(|client| check_written_reply(client, operation, &outcome));
    }
}

fn check_written_reply(client: Wire, operation: Operation, outcome: &Outcome) {
    let written = envelope(client, operation).write_reply(outcome);
    if client.binding != Binding::Grpc {
        assert_json(&written.unwrap());
    }
}

fn check_stream(agent: Wire, lines: impl Iterator<Item = Bytes>) {
    let (mut reader, mut fold) = (EventReader::new(agent, &Ids::default()), Fold::default());
    let mut clients = WIRES.map(|wire| (wire, EventWriter::new(envelope(wire, Operation::Stream), 2048), Vec::new()));
    for line in lines {
        let read = reader.read(line).map(|(event, _)| event);
        for (wire, writer, out) in &mut clients {
            if let Err(error) = read.clone().and_then(|event| writer.event(event, out)) {
                check_error(&envelope(*wire, Operation::Stream), &error);
                writer.error(&error, out);
            }
            writer.flush(false, out);
        }
        let Ok(event) = read else { break };
        let (before, state) = (fold.task().clone(), event.state());
        fold.apply(event);
        assert_eq!(fold.task().status.state, state.unwrap_or(before.status.state));
        check_changes(Fold::new(before), &mut fold);
    }
    for (wire, mut writer, mut out) in clients {
        writer.flush(true, &mut out);
        check_written_stream(wire, &out);
        check_written_reply(wire, Operation::Get, &Outcome::Event(Event::Task(fold.task().clone())));
    }
}

/// The changes between two readings of a task lead from one to the other.
fn check_changes(mut before: Fold, after: &mut Fold) {
    fold::changes(before.task(), after.task()).into_iter().for_each(|event| before.apply(event));
    assert_eq!(before.task().status, after.task().status);
    let parts =
        |fold: &mut Fold| fold.task().artifacts.iter().map(|artifact| artifact.parts.clone()).collect::<Vec<_>>();
    assert_eq!(parts(&mut before), parts(after));
}

/// Every event is JSON on one line, and can be read again.
fn check_written_stream(client: Wire, stream: &[u8]) {
    if client.binding == Binding::Grpc {
        let mut deframer = grpc::Deframer::default();
        deframer.push(stream);
        while let Ok(Some(json)) = deframer.next_json(Operation::Stream) {
            assert_json(&json);
        }
        return;
    }
    let mut reader = EventReader::new(client, &Ids::default());
    for (place, data) in sse::frame(stream, &[stream.len()], false).0.into_iter().enumerate() {
        assert_json(&data);
        assert!(!data.contains(&b'\n'));
        let opens_task = data.starts_with(br#"{"type":"task.created""#);
        assert_eq!(opens_task, client.dialect == Dialect::Intugle && place == 0);
        if let Err(error) = reader.read(data.clone()) {
            assert!(error.agent.is_some() || scanner::depth(&data) > MAX_DEPTH, "{error}: {data:?}");
        }
    }
}

/// Takes `body` as wire bytes and as JSON. After one trip, another changes nothing. Gives the events it holds.
fn check_protobuf(body: &[u8]) -> Vec<Bytes> {
    use Message::*;
    let mut events = Vec::new();
    for message in [StreamResponse, SendMessageRequest, ListTasksRequest, TaskPushNotificationConfig, AgentCard] {
        let encode = |json: &[u8]| written(|out| protobuf::from_json(message, json, out));
        let decode = |wire: &[u8]| written(|out| protobuf::to_json(message, wire, out));
        for json in [decode(body), encode(body).and_then(|wire| decode(&wire))].into_iter().flatten() {
            assert_json(&json);
            let shown = String::from_utf8_lossy(&json);
            let again = encode(&json).and_then(|wire| decode(&wire)).unwrap_or_else(|why| panic!("{why}: {shown}"));
            assert_eq!(encode(&again), encode(&json), "{shown}");
            events.extend((message == StreamResponse).then(|| json.into()));
        }
    }
    if let Some(details) = protobuf::decode_status_details(body) {
        assert_json(details.as_bytes());
    }
    events
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    write(&mut out).inspect_err(|_| assert!(out.is_empty())).map(|()| out)
}

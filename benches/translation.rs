//! Translation from 1 KB to 8 MiB. Where the cost is linear, throughput stays level as the size grows.
//!
//! A case's input is built only if the case is run, so the peak memory of one can be read from outside:
//! `/usr/bin/time -v BINARY --test --exact request/1.0-to-0.3/text/8388608`.

#![allow(clippy::unwrap_used)]

use std::cell::LazyCell;

use a2a_gateway::protocol::{
    Binding, Dialect, Operation, Wire,
    binding::{self, Envelope, grpc, json_rpc},
    fold::Fold,
    json::Json,
    model::{
        Artifact, ArtifactUpdate, Content, Event, Ids, Message, Outcome, Part, Request, Status, StatusUpdate, Task,
    },
    sse::Splitter,
    stream::{EventReader, EventWriter},
};
use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};

const SIZES: [usize; 4] = [1000, 64 << 10, 1 << 20, 8 << 20];
const SHAPES: [&str; 4] = ["text", "base64", "dense", "parts"];

const V1: Wire = Wire::json_rpc(Dialect::V1);
const V03: Wire = Wire::json_rpc(Dialect::V03);
const INTUGLE: Wire = Wire::json_rpc(Dialect::Intugle);
const GRPC: Wire = Wire { dialect: Dialect::V1, binding: Binding::Grpc };
const PAIRS: [(Wire, Wire); 8] =
    [(V1, V03), (V03, V1), (V1, INTUGLE), (INTUGLE, V1), (V03, INTUGLE), (INTUGLE, V03), (V03, GRPC), (GRPC, V03)];

/// Parts that take about `size` bytes.
fn parts(shape: &str, size: usize) -> Vec<Part> {
    let filled = |unit: &str| unit.repeat(size / unit.len());
    match shape {
        "text" => vec![Part::text(&filled("The quarter's \"results\" were in line with what the café expected.\n"))],
        // As plain text, which is a file that every dialect takes.
        "base64" => {
            let file = Part::new(Content::Bytes(Json::string(&filled("YWJjZGVm"))));
            vec![Part { media_type: Some(Json::string("text/plain")), ..file }]
        }
        "dense" => {
            let rows = format!(r#"{{"rows":[{}null]}}"#, filled(r#"{"id":1234,"name":"ab","price":1.25,"ok":true},"#));
            vec![Part::new(Content::Data(Json::parse(rows.into()).unwrap()))]
        }
        // Any smaller, and 8 MiB of them would pass a request's limit on values.
        _ => vec![Part::text(&"word ".repeat(66)); size / 333],
    }
}

fn ids() -> Ids {
    Ids { task: Some("task".into()), context: Some("context".into()) }
}

fn envelope(wire: Wire, operation: Operation) -> Envelope {
    Envelope { wire, id: Json::literal("1"), operation: Some(operation) }
}

/// Runs a case at each size. Throughput counts the nominal size, so that dialects compare.
fn case<T>(c: &mut Criterion, name: &str, input: impl Fn(usize) -> Bytes, translate: impl Fn(Bytes) -> T) {
    let mut group = c.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for size in SIZES {
        let input = LazyCell::new(|| input(size));
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
            let input: &Bytes = &input;
            bencher.iter(|| translate(input.clone()));
        });
    }
}

fn direction(from: Wire, to: Wire) -> String {
    let name = |wire: Wire| if wire == GRPC { "grpc" } else { wire.dialect.name() };
    format!("{}-to-{}", name(from), name(to))
}

fn requests(c: &mut Criterion) {
    let hints = json_rpc::Hints { version: None, pinned: None, extension_methods: &[] };
    for (from, to) in PAIRS {
        for shape in SHAPES {
            let input = |size| {
                let message = Some(Box::new(Message::from_agent(parts(shape, size))));
                let request = Request { operation: Operation::Stream, ids: ids(), message, ..Request::default() };
                from.write_request(&request, &Json::NULL).unwrap().body
            };
            case(c, &format!("request/{}/{shape}", direction(from, to)), input, |body| {
                let mut envelope = Envelope::new(from.binding);
                let received = match from {
                    GRPC => grpc::read_request("SendStreamingMessage", &body, &mut envelope),
                    _ => json_rpc::read_request(body, &hints, &mut envelope),
                };
                to.write_request(&received.unwrap().request, &envelope.id).unwrap()
            });
        }
    }
}

/// A task with one artifact. To and from Intugle, that is a stream.
fn replies(c: &mut Criterion) {
    for (from, to) in PAIRS {
        for shape in SHAPES {
            let name = format!("reply/{}/{shape}", direction(from, to));
            let task = |size| {
                let artifact = Artifact { id: "a".into(), parts: parts(shape, size), ..Artifact::default() };
                Event::Task(Task { ids: ids(), artifacts: vec![artifact], ..Task::default() })
            };
            if [from, to].contains(&INTUGLE) {
                case(
                    c,
                    &name,
                    |size| write_stream(from, [task(size)]),
                    |body| write_stream(to, read_stream(from, body)),
                );
                continue;
            }
            let input = |size| envelope(from, Operation::Send).write_reply(&Outcome::Event(task(size))).unwrap().into();
            case(c, &name, input, |body| {
                let json = if from == GRPC { deframe(Operation::Send, &body).next().unwrap() } else { body };
                let (outcome, _) = from.read_reply(Operation::Send, &binding::parse_reply(json).unwrap()).unwrap();
                envelope(to, Operation::Send).write_reply(&outcome).unwrap()
            });
        }
    }
}

/// Streams of small events, of about 200 bytes each.
fn events(c: &mut Criterion) {
    let chunk = || {
        let artifact = Artifact { id: "a".into(), parts: vec![Part::text("a few more words ")], ..Artifact::default() };
        Event::Artifact(ArtifactUpdate { ids: ids(), artifact, append: true, ..ArtifactUpdate::default() })
    };
    let progress = || Event::status(ids(), Status::saying(Default::default(), "busy"));
    for (from, to) in PAIRS {
        let event = || if from == INTUGLE { progress() } else { chunk() };
        let input = |size| write_stream(from, std::iter::repeat_with(event).take(size / 200));
        case(c, &format!("events/{}", direction(from, to)), input, |body| write_stream(to, read_stream(from, body)));
    }

    // Each of an artifact's components is looked for in the next artifact.
    let components = |size: usize| {
        let list: Vec<_> = (0..size / 40).map(|number| format!(r#"{{"row":{number:11}}}"#)).collect();
        let part = format!(r#"{{"text":"","metadata":{{"ui_components":[{}]}}}}"#, list.join(","));
        format!("data: {{\"type\":\"artifact.updated\",\"artifact\":{{\"parts\":[{part}]}}}}\n\n").repeat(2).into()
    };
    case(c, "events/intugle-components", components, |body| read_stream(INTUGLE, body).count());
}

/// Each update adds a key to the task's metadata and to its artifact's.
fn folding(c: &mut Criterion) {
    let updates = |number: usize| {
        let metadata = Json::parse(format!(r#"{{"key {number:9}":1}}"#).into()).ok();
        let artifact = Artifact { id: "a".into(), metadata: metadata.clone(), ..Artifact::default() };
        [
            Event::Status(StatusUpdate { ids: ids(), metadata, ..StatusUpdate::default() }),
            Event::Artifact(ArtifactUpdate { ids: ids(), artifact, append: true, ..ArtifactUpdate::default() }),
        ]
    };
    case(
        c,
        "fold/growing-metadata",
        |size| write_stream(V1, (0..size / 370).flat_map(updates)),
        |body| {
            let mut fold = Fold::default();
            read_stream(V1, body).for_each(|event| fold.apply(event));
            fold.into_task()
        },
    );
}

fn framing(c: &mut Criterion) {
    let event = |size: usize| format!("data: \"{}\"\r\n\r\n", "x".repeat(size - 12));
    case(c, "sse/small-events", |size| event(200).repeat(size / 200).into(), |body| frame(body, false).count());
    case(c, "sse/one-event", |size| event(size).into(), |body| frame(body, false).count());
}

/// Each event's data, from a stream that arrives in chunks of 16 KiB.
fn frame(mut stream: Bytes, line_events: bool) -> impl Iterator<Item = Bytes> {
    let mut splitter = Splitter::new(line_events);
    std::iter::from_fn(move || {
        loop {
            match splitter.next_section().map(|frame| frame.data) {
                Some(Some(data)) => return Some(data),
                Some(None) => {}
                None if stream.is_empty() => return None,
                None => splitter.push(stream.split_to(stream.len().min(16 << 10))),
            }
        }
    })
}

fn deframe(operation: Operation, stream: &[u8]) -> impl Iterator<Item = Bytes> + use<> {
    let mut deframer = grpc::Deframer::default();
    deframer.push(stream);
    std::iter::from_fn(move || deframer.next_json(operation).unwrap())
}

fn read_stream(wire: Wire, stream: Bytes) -> impl Iterator<Item = Event> {
    let data: Box<dyn Iterator<Item = Bytes>> = match wire {
        GRPC => Box::new(deframe(Operation::Stream, &stream)),
        _ => Box::new(frame(stream, wire == INTUGLE)),
    };
    let mut reader = EventReader::new(wire, &ids());
    data.map(move |data| reader.read(data).unwrap().0)
}

fn write_stream(wire: Wire, events: impl IntoIterator<Item = Event>) -> Bytes {
    let (mut writer, mut out) = (EventWriter::new(envelope(wire, Operation::Stream), usize::MAX), Vec::new());
    for event in events {
        writer.event(event, &mut out).unwrap();
        writer.flush(false, &mut out);
    }
    writer.flush(true, &mut out);
    out.into()
}

criterion_group!(benches, requests, replies, events, folding, framing);
criterion_main!(benches);

//! Each mapping at a glance: one thing, as every dialect writes it.

use std::fmt::Write;

use insta::assert_snapshot;

use crate::{
    protocol::{Error, Operation, Reason, Wire, model::*},
    wire::*,
};

/// A heading for each case, and under it the lines of each wire.
fn table<T>(
    wires: &[Wire],
    cases: impl IntoIterator<Item = (String, T)>,
    write: impl Fn(Wire, &T) -> String,
) -> String {
    let mut table = String::new();
    for (heading, case) in cases {
        writeln!(table, "# {heading}").unwrap();
        for &wire in wires {
            let name = if wire == REST { "rest" } else { wire.dialect.name() };
            for line in write(wire, &case).lines().filter(|line| !line.is_empty()) {
                writeln!(table, "{name:8}{}", line.replace(r#""jsonrpc":"2.0","id":1,"#, "")).unwrap();
            }
        }
        table.push('\n');
    }
    table
}

fn request(wire: Wire, request: &Request) -> String {
    match write_request(wire, request) {
        Ok(sent) if wire == REST => format!("{} {} {}", sent.method, sent.suffix, text(&sent.body)).trim().to_owned(),
        Ok(sent) => text(&sent.body),
        Err(error) => format!("refused, {}: {error}", error.reason.name()),
    }
}

#[test]
fn requests() {
    let message = r#""message":{"messageId":"m","contextId":"c","parts":[{"text":"hi"}]}"#;
    let settings = r#""returnImmediately":true,"historyLength":0,"acceptedOutputModes":["text/plain"]"#;
    let webhook = r#""id":"p","url":"https://hook.test","authentication":{"scheme":"Bearer","credentials":"s"}"#;
    let cases = [
        ("SendMessage", format!(r#"{{{message},"configuration":{{{settings}}}}}"#)),
        ("SendStreamingMessage", format!(r#"{{{message},"configuration":{{"acceptedOutputModes":["text/csv"]}}}}"#)),
        ("GetTask", r#"{"id":"t/1","historyLength":2}"#.to_owned()),
        ("CancelTask", r#"{"id":"t"}"#.to_owned()),
        ("SubscribeToTask", r#"{"id":"t"}"#.to_owned()),
        ("CreateTaskPushNotificationConfig", format!(r#"{{"taskId":"t",{webhook}}}"#)),
        ("DeleteTaskPushNotificationConfig", r#"{"taskId":"t","id":"p"}"#.to_owned()),
        ("GetExtendedAgentCard", "{}".to_owned()),
    ];
    let cases = cases.map(|(method, params)| (method.to_owned(), call(method, &params).unwrap()));
    assert_snapshot!(table(&[V1, REST, V03, INTUGLE], cases, request));
}

#[test]
fn parts() {
    let cases = [
        r#"{"text":"hi"}"#,
        r#"{"text":"*hi*","mediaType":"text/markdown","metadata":{"own":1.10}}"#,
        r#"{"data":{"task_id":9007199254740993}}"#,
        r#"{"data":[1]}"#,
        r#"{"raw":"aGk","filename":"a.txt","mediaType":"text/plain"}"#,
        r#"{"url":"https://files.test/a.png","mediaType":"image/png"}"#,
        r#"{"text":"{\"a\":1}","mediaType":"application/json","vendor_field":true}"#,
    ];
    let send = |part| format!(r#"{{"message":{{"messageId":"m","parts":[{part}]}}}}"#);
    let cases = cases.map(|part| (part.to_owned(), call("SendStreamingMessage", &send(part)).unwrap()));
    assert_snapshot!(table(&[V1, V03, INTUGLE], cases, |wire, send| {
        let written = request(wire, send);
        written.split_once(r#""parts":["#).map_or(&*written, |(_, part)| part.strip_suffix("]}}}").unwrap()).to_owned()
    }));
}

#[test]
fn results() {
    let task = r#"{"task":{"id":"t","contextId":"c","status":{"state":5,"timestamp":"2026-01-02T05:00:00+02:00"}}}"#;
    let message = r#"{"message":{"messageId":"m","parts":[{"text":"hi"}]}}"#;
    let [task, message] = [task, message].map(|event| Outcome::Event(read_events(REST, [event]).remove(0)));
    let webhook = PushConfig { task_id: Some("t".into()), url: "https://hook.test".into(), ..PushConfig::default() };
    let cases = [
        (Operation::Send, task.clone()),
        (Operation::Send, message),
        (Operation::Cancel, task),
        (Operation::GetPush, Outcome::Push(webhook.clone())),
        (Operation::ListPush, Outcome::Pushes(vec![webhook])),
        (Operation::DeletePush, Outcome::Empty),
    ];
    let cases = cases.map(|case| (case.0.label().to_owned(), case));
    assert_snapshot!(table(&[V1, REST, V03, INTUGLE], cases, |wire, (operation, outcome)| {
        let written = operation.method(wire.dialect).map(|_| envelope(wire, *operation).write_reply(outcome).unwrap());
        text(&written.unwrap_or_default())
    }));
}

#[test]
fn states() {
    let ids = Ids { task: Some("t".into()), context: Some("c".into()) };
    let update = |state| Event::status(ids.clone(), Status { state, ..Status::default() });
    let cases = State::ALL.map(|state| (format!("{state:?}"), update(state)));
    assert_snapshot!(table(&[V1, V03, INTUGLE], cases, |wire, update| {
        text(&write_stream(wire, [update.clone()])).trim().lines().last().unwrap().to_owned()
    }));
}

#[test]
fn streams() {
    let chunked = [
        r#"{"task":{"id":"t","contextId":"c","status":{"state":"TASK_STATE_SUBMITTED"}}}"#,
        r#"{"artifactUpdate":{"artifact":{"artifactId":"a","parts":[{"text":"Hel"}]}}}"#,
        r#"{"artifactUpdate":{"artifact":{"artifactId":"a","parts":[{"text":"lo"}]},"append":true,"lastChunk":true}}"#,
        r#"{"statusUpdate":{"status":{"state":"TASK_STATE_COMPLETED"}}}"#,
    ];
    let direct = [r#"{"message":{"messageId":"m","taskId":"t","parts":[{"text":"hi"}]}}"#];
    let of_intugle = [
        r#"{"type":"task.created","task":{"id":"t","state":"submitted"}}"#,
        r#"{"type":"message.updated","message":{"message_id":"m","parts":[{"text":"So far"}]}}"#,
        r#"{"type":"task.updated","task":{"state":"failed","error":"No table"},"message":{"message_id":"n"}}"#,
    ];
    let mut of_intugle = read_events(INTUGLE, of_intugle);
    for event in &mut of_intugle {
        if let Event::Task(Task { status, .. }) | Event::Status(StatusUpdate { status, .. }) = event {
            assert!(status.timestamp.take().is_some());
        }
    }
    let cases = [
        ("a task in chunks".to_owned(), read_events(REST, chunked)),
        ("a direct message".to_owned(), read_events(REST, direct)),
        ("a failure at an Intugle agent".to_owned(), of_intugle),
    ];
    assert_snapshot!(table(&[V1, V03, INTUGLE], cases, |wire, events| text(&write_stream(wire, events.clone()))));
}

#[test]
fn errors() {
    let of_agent = |wire: Wire, error: &str| {
        (format!("{} agent: {error}", wire.dialect.name()), read_error(wire, format!(r#"{{"error":{error}}}"#)))
    };
    let cases = [
        of_agent(V03, r#"{"code":-32001,"message":"No such task"}"#),
        of_agent(V03, r#"{"code":-32602,"message":"It is in a terminal state"}"#),
        of_agent(V1, r#"{"code":-31000,"message":"Its own","data":{"n":1.10}}"#),
        of_agent(INTUGLE, r#"{"code":-32001,"message":"Unauthorized"}"#),
        ("the gateway's own".to_owned(), Error::new(Reason::RateLimited, "Too many calls")),
    ];
    assert_snapshot!(table(&[V1, REST, V03], cases, |wire, error| text(&write_error(wire, error))));
}

//! There and back, for every pair. Payloads compare as text, so equal values have kept their bytes.

use proptest::{prelude::*, sample::select};

use crate::{
    checks::WIRES,
    generate::{self, Payloads},
    protocol::{
        Binding, Error, Operation, Reason, Wire,
        binding::{self, Envelope, json_rpc},
        fold::Fold,
        json::{Json, Key},
        model::*,
        read::Reader,
    },
    wire::*,
};

const STANDARD: &[Wire] = &[V1, V03, REST];
const WITH_GRPC: &[Wire] = &[V1, V03, REST, GRPC];

/// Every pair of `wires`, each as the way there and back.
fn trips(wires: &[Wire]) -> impl Iterator<Item = [Wire; 3]> {
    wires.iter().flat_map(|&home| wires.iter().map(move |&away| [home, away, home]))
}

/// A value, with the wires that can carry it.
fn carried<S: Strategy>(values: fn(Payloads) -> S) -> impl Strategy<Value = (&'static [Wire], S::Value)> {
    prop_oneof![(Just(STANDARD), values(Payloads::Any)), (Just(WITH_GRPC), values(Payloads::Protobuf))]
}

/// Intugle spells out the media types that the others imply.
fn state_types(parts: &mut [Part]) {
    for part in parts {
        match part.content {
            Content::Text(_) => part.media_type.get_or_insert(Json::string("text/plain")),
            Content::Data(_) => part.media_type.get_or_insert(Json::string("application/json")),
            _ => continue,
        };
    }
}

/// What an Intugle stream has a place for. It joins chunks of text, so each letter counts as a part.
fn seen_by_intugle(events: Vec<Event>) -> Task {
    let mut fold = Fold::default();
    events.into_iter().for_each(|event| fold.apply(event));
    let mut task = fold.into_task();
    (task.ids.context, task.status.timestamp) = (None, None);
    if matches!(task.status.state, State::Failed | State::Rejected) {
        // A failure that gave no text is given one.
        let stock = Content::Text(Json::string("The task failed"));
        task.status.message.iter_mut().for_each(|message| message.parts.retain(|part| part.content != stock));
        task.status.message.take_if(|message| message.parts.is_empty());
    }
    task.status.message.iter_mut().for_each(|message| state_types(&mut message.parts));
    let letters = |part: &Part| match &part.content {
        Content::Text(text) => {
            let letter = |letter: char| Content::Text(Json::string(&letter.to_string()));
            text.text().unwrap().chars().map(|one| Part { content: letter(one), ..part.clone() }).collect()
        }
        _ => vec![part.clone()],
    };
    for artifact in &mut task.artifacts {
        state_types(&mut artifact.parts);
        artifact.parts = artifact.parts.iter().flat_map(letters).collect();
    }
    task
}

proptest! {
    #![proptest_config(generate::config())]

    #[test]
    fn a_send_keeps_its_meaning((wires, request) in carried(Payloads::send)) {
        for trip in trips(wires) {
            let back = trip.iter().fold(request.clone(), |request, &wire| request_through(wire, &request));
            prop_assert_eq!(&back, &request, "{:?}", trip);
        }
    }

    #[test]
    fn a_send_keeps_its_meaning_through_intugle(mut request in Payloads::Any.send()) {
        // The gateway does these itself for such an agent.
        (request.return_immediately, request.history_length, request.push) = (None, None, None);
        let is_file = |part: &Part| matches!(part.content, Content::Url(_) | Content::Bytes(_));
        if request.message.as_ref().unwrap().parts.iter().any(is_file) {
            prop_assert_eq!(write_request(INTUGLE, &request).err().map(|error| error.reason), Some(Reason::ContentType));
        }
        let parts = &mut request.message.as_mut().unwrap().parts;
        parts.retain(|part| !is_file(part));
        parts.push(Part::text("last"));
        let mut expected = request.clone();
        state_types(&mut expected.message.as_mut().unwrap().parts);
        for trip in trips(&[V1, V03, REST, INTUGLE]).filter(|trip| trip.contains(&INTUGLE)) {
            let mut back = trip.iter().fold(request.clone(), |request, &wire| request_through(wire, &request));
            state_types(&mut back.message.as_mut().unwrap().parts);
            prop_assert_eq!(&back, &expected, "{:?}", trip);
        }
    }

    #[test]
    fn a_call_about_a_task_keeps_its_meaning(
        task in generate::id(), id in generate::id(), webhook in Payloads::Protobuf.webhook()
    ) {
        let about = |operation| Request::about(operation, Some(task.clone()));
        for (wires, request) in [
            (WITH_GRPC, Request { history_length: Some(0), ..about(Operation::Get) }),
            (&WIRES[..], about(Operation::Cancel)),
            (WITH_GRPC, about(Operation::Subscribe)),
            (WITH_GRPC, Request { push: Some(Box::new(webhook)), ..about(Operation::CreatePush) }),
            (&[V1, V03, GRPC], Request { push_id: Some(id.clone()), ..about(Operation::GetPush) }),
            (&[V1, V03, GRPC], about(Operation::ListPush)),
            (WITH_GRPC, Request { push_id: Some(id), ..about(Operation::DeletePush) }),
        ] {
            for trip in trips(wires) {
                let back = trip.iter().fold(request.clone(), |request, &wire| request_through(wire, &request));
                prop_assert_eq!(&back, &request, "{:?}", trip);
            }
        }
    }

    #[test]
    fn a_result_keeps_its_meaning(
        (wires, (task, message)) in carried(|payloads| (payloads.task(), payloads.message(Role::Agent)))
    ) {
        let (task, message) = (Outcome::Event(Event::Task(task)), Outcome::Event(Event::Message(message)));
        for (operation, outcome) in [(Operation::Send, &task), (Operation::Send, &message), (Operation::Get, &task)] {
            for trip in trips(wires) {
                let back = trip.iter().fold(outcome.clone(), |outcome, &wire| reply_through(wire, operation, &outcome));
                prop_assert_eq!(&back, outcome, "{:?}", trip);
            }
        }
    }

    #[test]
    fn a_webhook_result_keeps_its_meaning(webhook in Payloads::Any.webhook(), task in generate::id()) {
        let outcome = Outcome::Push(PushConfig { task_id: Some(task.clone()), ..webhook.clone() });
        for wire in [V1, V03] {
            let body = envelope(wire, Operation::GetPush).write_reply(&outcome).unwrap();
            let document = binding::parse_reply(body.into()).unwrap();
            // In both generations, the result has the shape of the parameters that made it.
            let mut read = Request::about(Operation::CreatePush, None);
            Reader::of_client(wire.dialect).request(&mut read, document.root().get(Key::Result)).unwrap();
            prop_assert_eq!((read.ids.task.as_ref(), read.push.as_deref()), (Some(&task), Some(&webhook)));
        }
    }

    #[test]
    fn a_stream_keeps_its_events((wires, events) in carried(Payloads::stream)) {
        for trip in trips(wires) {
            let back = trip.iter().fold(events.clone(), |events, &wire| stream_through(wire, events));
            prop_assert_eq!(&back, &events, "{:?}", trip);
        }
    }

    #[test]
    fn a_stream_keeps_its_task_through_intugle(events in Payloads::Any.stream()) {
        let expected = seen_by_intugle(events.clone());
        for trip in trips(&[V1, V03, INTUGLE]).filter(|trip| trip.contains(&INTUGLE)) {
            let back = trip.iter().fold(events.clone(), |events, &wire| stream_through(wire, events));
            prop_assert_eq!(&seen_by_intugle(back), &expected, "{:?}", trip);
        }
    }

    #[test]
    fn an_agents_own_error_keeps_its_code_and_the_bytes_of_its_data(
        data in Payloads::Any.value(), agent in select(vec![V1, V03]), client in select(vec![V1, V03, INTUGLE])
    ) {
        let data = format!(r#"{{"own":{data}}}"#);
        let error = read_error(agent, format!(r#"{{"error":{{"code":-31999,"message":"m","data":{data}}}}}"#));
        let written = text(&write_error(client, &error));
        prop_assert!(written.contains(r#""code":-31999,"message":"m""#) && written.contains(&data), "{}", written);
    }
}

#[test]
fn each_of_the_protocols_errors_keeps_its_type_and_message() {
    for &reason in Reason::ALL.iter().filter(|reason| reason.is_in_spec()) {
        let message = if reason == Reason::TaskFinished { "in a terminal state" } else { "100% \"é\"" };
        let error = Error::new(reason, message);
        for trip in trips(WITH_GRPC) {
            let back = trip.iter().fold(error.clone(), |error, &wire| error_through(wire, &error));
            // 0.3 has no code for a wrong version. Only the bindings that go by an error's details recover it.
            let is_lost = reason == Reason::Version && trip.contains(&V03) && trip[2].binding == Binding::JsonRpc;
            let expected = if is_lost { Reason::InvalidRequest } else { reason };
            assert_eq!((back.reason.name(), &*back.message), (expected.name(), message), "{trip:?}");
            assert_eq!(back.reason == Reason::TaskFinished, reason == Reason::TaskFinished, "{trip:?}");
        }
    }
}

#[test]
fn the_json_rpc_id_keeps_its_bytes() {
    for id in ["9007199254740993", "1.10", "-0", "1e2", r#""1""#, r#""\u0061\/""#] {
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"CancelTask","params":{{"id":"t"}}}}"#);
        let hints = json_rpc::Hints { version: None, pinned: None, extension_methods: &[] };
        let mut envelope = Envelope::new(Binding::JsonRpc);
        let request = json_rpc::read_request(body.into(), &hints, &mut envelope).unwrap().request;
        let sent = [V1, V03, INTUGLE].map(|wire| text(&wire.write_request(&request, &envelope.id).unwrap().body));
        for body in sent.into_iter().chain([text(&envelope.write_reply(&Outcome::Empty).unwrap())]) {
            assert!(body.starts_with(&format!(r#"{{"jsonrpc":"2.0","id":{id},"#)), "{body}");
        }
    }
}

#[test]
fn grpc_refuses_an_integer_that_it_would_round() {
    let send = |number| call("SendMessage", &format!(r#"{{"message":{{"parts":[{{"data":{number}}}]}}}}"#)).unwrap();
    assert!(write_request(GRPC, &send("9007199254740992")).is_ok());
    let refusal = write_request(GRPC, &send("9007199254740993")).err();
    assert_eq!(refusal.map(|error| error.reason), Some(Reason::InvalidParams));
}

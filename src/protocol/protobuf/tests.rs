use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const SEND: Message = Message::SendMessageRequest;

fn wire(message: Message, json: &str) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    from_json(message, json.as_bytes(), &mut out).map(|()| out)
}

fn text(message: Message, wire: &[u8]) -> Result<String, String> {
    let mut out = Vec::new();
    to_json(message, wire, &mut out).map(|()| String::from_utf8(out).unwrap())
}

fn round_trip(message: Message, json: &str) -> String {
    text(message, &wire(message, json).unwrap()).unwrap()
}

fn with_part(part: &str) -> String {
    format!(r#"{{"message":{{"parts":[{part}]}}}}"#)
}

fn with_data(data: &str) -> String {
    with_part(&format!(r#"{{"data":{data}}}"#))
}

/// `content` inside length-delimited fields with these numbers, outermost first.
fn nest(numbers: &[u32], content: &[u8]) -> Vec<u8> {
    numbers.iter().rev().fold(content.to_vec(), |inner, &number| {
        let mut outer = Vec::new();
        prost::encoding::bytes::encode(number, &inner, &mut outer);
        outer
    })
}

/// The path from a send request to its part's data.
const DATA: [u32; 3] = [2, 5, 4];

#[test]
fn a_request_has_the_expected_bytes_in_either_spelling() {
    let expected = b"\x12\x02t1\x18\x05";
    assert_eq!(wire(Message::GetTaskRequest, r#"{"id":"t1","historyLength":5}"#).unwrap(), expected);
    assert_eq!(wire(Message::GetTaskRequest, r#"{"\u0069d":"t1","history_length":"5"}"#).unwrap(), expected);
    assert_eq!(text(Message::GetTaskRequest, expected).unwrap(), r#"{"id":"t1","historyLength":5}"#);
}

#[test]
fn presence_is_kept_and_plain_defaults_are_not() {
    for part in [r#"{"text":""}"#, r#"{"data":null}"#, r#"{"raw":""}"#, r#"{"url":"","metadata":{}}"#] {
        assert_eq!(round_trip(SEND, &with_part(part)), with_part(part));
    }
    let request = r#"{"tenant":"","contextId":null,"status":0,"historyLength":0,"includeArtifacts":false}"#;
    assert_eq!(round_trip(Message::ListTasksRequest, request), r#"{"historyLength":0,"includeArtifacts":false}"#);
    assert_eq!(text(Message::ListTasksRequest, b"\x0a\x00\x18\x00").unwrap(), "{}");
}

#[test]
fn unknown_fields_are_dropped_and_unknown_enum_numbers_kept() {
    assert_eq!(round_trip(Message::Task, r#"{"x":[{"id":1}],"status":{"state":-7}}"#), r#"{"status":{"state":-7}}"#);
    assert_eq!(text(Message::Task, b"\xf8\x01\x01\x7d1234\x0a\x01t\x7912345678").unwrap(), r#"{"id":"t"}"#);
    assert!(wire(Message::Task, r#"{"status":{"state":"done"}}"#).unwrap_err().starts_with("state: not one of"));
}

#[test]
fn numbers_keep_their_value() {
    let numbers = with_data("[1,-9007199254740992,9007199254740992,0.1,-0.0]");
    assert_eq!(round_trip(SEND, &numbers), numbers);
    assert_eq!(round_trip(SEND, &with_data("[2.0,1e3]")), with_data("[2,1000]"));
    let floats = with_data(r#"[1e30,0.12345678901234567890123,"\"123456789012345678901234567890"]"#);
    assert!(wire(SEND, &round_trip(SEND, &floats)).is_ok());
}

#[test]
fn numbers_that_cannot_cross_are_refused() {
    for integer in ["9007199254740993", "-9007199254740993", "-9223372036854775809", "123456789012345678901234567890"] {
        assert!(wire(SEND, &with_data(integer)).unwrap_err().contains("2^53"), "{integer}");
    }
    for number in [f64::NAN, f64::INFINITY] {
        let value = [&[0x11][..], &number.to_le_bytes()].concat();
        assert!(text(SEND, &nest(&DATA, &value)).unwrap_err().starts_with("data: NaN"));
    }
    for length in ["2147483648", "1.5", r#""many""#, "true"] {
        assert!(wire(Message::GetTaskRequest, &format!(r#"{{"historyLength":{length}}}"#)).is_err(), "{length}");
    }
}

#[test]
fn bytes_are_read_in_either_alphabet() {
    for raw in ["+/8=", "+/8", "-_8=", "-_8"] {
        assert_eq!(round_trip(SEND, &with_part(&format!(r#"{{"raw":"{raw}"}}"#))), with_part(r#"{"raw":"+/8="}"#));
    }
    assert!(wire(SEND, &with_part(r#"{"raw":"!"}"#)).unwrap_err().starts_with("raw: not base64"));
}

#[test]
fn timestamps_come_out_in_utc() {
    let status = |time| format!(r#"{{"status":{{"timestamp":"{time}"}}}}"#);
    for (given, written) in [
        ("2025-03-01T12:00:00+02:00", "2025-03-01T10:00:00Z"),
        ("2025-03-01T12:00:00.1234", "2025-03-01T12:00:00.123400Z"),
        ("1969-12-31T23:59:59.25Z", "1969-12-31T23:59:59.250Z"),
    ] {
        assert_eq!(round_trip(Message::Task, &status(given)), status(written));
    }
    assert!(wire(Message::Task, &status("noon")).is_err());
}

#[test]
fn what_is_given_twice_is_refused() {
    assert_eq!(text(Message::GetTaskRequest, b"\x12\x01a\x12\x00").unwrap_err(), "id: given twice");
    assert!(text(Message::StreamResponse, b"\x0a\x00\x12\x00").is_err());
    assert!(text(SEND, &nest(&DATA, b"\x08\x00\x20\x01")).is_err());
    for keys in [1, 50] {
        let entries: Vec<u8> = (0..keys).chain([0]).flat_map(|key| nest(&[1, 1], &[key])).collect();
        assert_eq!(text(SEND, &nest(&[4], &entries)).unwrap_err(), "metadata: a key is given twice");
    }
    assert!(wire(Message::Task, r#"{"contextId":"a","context_id":"b"}"#).is_err());
    assert!(wire(SEND, &with_part(r#"{"text":"a","url":"b"}"#)).is_err());
    assert!(wire(SEND, &with_part(r#"{"text":null,"url":"b"}"#)).is_ok());
}

#[test]
fn a_list_is_gathered_from_between_other_fields() {
    let message = nest(&[2], b"\x3a\x01a\x0a\x01m\x3a\x01b");
    assert_eq!(text(SEND, &message).unwrap(), r#"{"message":{"extensions":["a","b"],"messageId":"m"}}"#);
}

#[test]
fn both_directions_stop_at_the_same_depth() {
    // The request, the message, the parts and the part are four levels.
    let json = |levels: usize| with_data(&format!("{}null{}", "[".repeat(levels - 4), "]".repeat(levels - 4)));
    let bytes = |levels: usize| nest(&DATA, &nest(&[6, 1].repeat(levels - 4), b"\x08\x00"));
    assert_eq!(wire(SEND, &json(127)).unwrap(), bytes(127));
    assert_eq!(text(SEND, &bytes(127)).unwrap(), json(127));
    for levels in [128, 2000] {
        assert!(wire(SEND, &json(levels)).is_err() && text(SEND, &bytes(levels)).is_err());
    }
}

#[test]
fn output_is_appended_and_an_error_leaves_it_alone() {
    let long = "x".repeat(20_000);
    let mut out = b"head".to_vec();
    for bad in ["null", "[]", r#"{"tenant":"a"} x"#, r#"{"tenant":"a","message":{"parts":[null]}}"#] {
        assert!(from_json(SEND, bad.as_bytes(), &mut out).is_err(), "{bad}");
    }
    assert!(to_json(SEND, b"\x0a\x01a\x12\x05", &mut out).is_err());
    from_json(SEND, with_part(&format!(r#"{{"text":"{long}"}}"#)).as_bytes(), &mut out).unwrap();
    assert_eq!(out, [b"head".to_vec(), nest(&[2, 5, 1], long.as_bytes())].concat());
}

fn details_after_round_trip(details: &str) -> Value {
    serde_json::from_str(&decode_status_details(&encode_status(3, "bad", Some(details))).unwrap()).unwrap()
}

#[test]
fn status_details_survive() {
    let url = |name| format!("type.googleapis.com/google.{name}");
    let details = json!([
        {"@type": url("rpc.ErrorInfo"), "reason": "TASK_NOT_FOUND", "metadata": {"taskId": "t"}},
        {"@type": url("rpc.ErrorInfo"), "metadata": {"notText": 1}},
        {"@type": url("rpc.BadRequest"), "fieldViolations": [{"field": "id", "description": "missing"}]},
        {"@type": url("rpc.BadRequest")},
        {"@type": url("protobuf.Value"), "value": [1]},
        {"@type": "example.test/Quota", "left": 0},
    ]);
    assert_eq!(details_after_round_trip(&details.to_string()), details);
    assert_eq!(details_after_round_trip(r#"{"a":1}"#), json!([{"@type": url("protobuf.Struct"), "value": {"a": 1}}]));
    assert_eq!(details_after_round_trip("[9007199254740993]")[0]["value"], "9007199254740993");
}

#[test]
fn a_status_has_the_expected_bytes() {
    assert_eq!(encode_status(5, "no", None), b"\x08\x05\x12\x02no");
    assert_eq!(decode_status_details(b"\x08\x05\x12\x02no"), None);
    let url = "type.googleapis.com/google.rpc.ErrorInfo";
    let any = [nest(&[1], url.as_bytes()), nest(&[2, 1], b"R")].concat();
    assert!(encode_status(5, "no", Some(&json!([{"@type": url, "reason": "R"}]).to_string())).ends_with(&any));
    assert_eq!(decode_status_details(&nest(&[3], b"\x0a\x01x\x12\x01a")).unwrap(), r#"[{"@type":"x","value":"YQ=="}]"#);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        prop::num::f64::NORMAL.prop_filter("whole", |number| number.fract() != 0.0).prop_map(Value::from),
        "(?s).{0,150}".prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((".{0,6}", inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_data_survives(data in any_json()) {
        let json = with_data(&data.to_string());
        prop_assert_eq!(round_trip(SEND, &json), json);
    }

    #[test]
    fn damaged_input_is_refused_or_gives_readable_output(data in any_json(), at: prop::sample::Index, byte: u8) {
        let damage = |mut bytes: Vec<u8>| {
            *at.get_mut(&mut bytes) = byte;
            bytes
        };
        let json = with_data(&data.to_string());
        if let Ok(json) = text(SEND, &damage(wire(SEND, &json).unwrap())) {
            prop_assert!(wire(SEND, &json).is_ok());
        }
        if let Some(details) = decode_status_details(&damage(encode_status(2, "x", Some(&json)))) {
            prop_assert!(serde_json::from_str::<Value>(&details).is_ok());
        }
        let damaged = damage(json.into_bytes());
        if from_json(SEND, &damaged, &mut Vec::new()).is_ok() {
            prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&damaged).is_ok());
        }
    }
}

//! `google.rpc.Status`, which carries an error's details in the `grpc-status-details-bin` trailer.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::decode::decode;
use super::encode::encode;
use super::scalar;
use super::schema::Kind::{self, Map, Message, Text};
use super::schema::{Fields, plain, repeated};
use super::wire::{Reader, Record, Writer};

const CODE: u8 = 1;
const MESSAGE: u8 = 2;
const DETAILS: u8 = 3;

const ERROR_INFO: Fields = &[plain(1, "reason", Text), plain(2, "domain", Text), plain(3, "metadata", Map(&Text))];
const BAD_REQUEST: Fields = &[repeated(1, "fieldViolations", Message(FIELD_VIOLATION))];
const FIELD_VIOLATION: Fields = &[
    plain(1, "field", Text),
    plain(2, "description", Text),
    plain(3, "reason", Text),
    plain(4, "localizedMessage", Message(&[plain(1, "locale", Text), plain(2, "message", Text)])),
];

/// The URL and the kind of a detail.
type DetailType = (&'static str, Kind);

const STRUCT: DetailType = ("type.googleapis.com/google.protobuf.Struct", Kind::Struct);
const VALUE: DetailType = ("type.googleapis.com/google.protobuf.Value", Kind::Value);
const DETAIL_TYPES: [DetailType; 4] = [
    ("type.googleapis.com/google.rpc.ErrorInfo", Message(ERROR_INFO)),
    ("type.googleapis.com/google.rpc.BadRequest", Message(BAD_REQUEST)),
    STRUCT,
    VALUE,
];

/// The JSON of an `Any`. `Struct` and `Value` have their content in `value`; other types have it beside `@type`.
#[derive(Deserialize)]
struct Detail<'a> {
    #[serde(rename = "@type")]
    type_url: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

impl<'a> Detail<'a> {
    fn read(json: &'a [u8]) -> Option<Self> {
        // serde would take an array for the fields in order.
        serde_json::from_slice(json).ok().filter(|_| json.starts_with(b"{"))
    }
}

fn detail_type(url: &str) -> Option<DetailType> {
    DETAIL_TYPES.into_iter().find(|(known, _)| known.rsplit('/').next() == url.rsplit('/').next())
}

/// The wire form of a status. `details_json` is an array of details; any other JSON counts as one detail.
pub(crate) fn encode_status(code: i32, message: &str, details_json: Option<&str>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = Writer::new(&mut out);
    writer.integer(CODE, code.into());
    writer.bytes(MESSAGE, message.as_bytes());
    let details = details_json.map_or_else(Vec::new, |json| match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(details) => details.into_iter().map(RawValue::get).collect(),
        Err(_) => vec![json.trim()],
    });
    for (type_url, content) in details.into_iter().filter_map(pack) {
        let any = writer.open(DETAILS);
        writer.bytes(1, type_url.as_bytes());
        writer.bytes(2, &content);
        writer.close(any);
    }
    writer.finish();
    out
}

/// Packs a detail as the most specific type that can hold it, and failing all, as its own JSON text.
fn pack(json: &str) -> Option<(&'static str, Vec<u8>)> {
    let pack_as = |(url, kind): DetailType, json: &str| {
        let mut content = Vec::new();
        encode(kind, json.as_bytes(), &mut content).ok().map(|()| (url, content))
    };
    let as_declared = Detail::read(json.as_bytes()).and_then(|detail| match detail_type(&detail.type_url)? {
        message @ (_, Message(_)) => pack_as(message, json),
        wrapper => pack_as(wrapper, detail.value?.get()),
    });
    as_declared
        .or_else(|| pack_as(STRUCT, json))
        .or_else(|| pack_as(VALUE, json))
        .or_else(|| pack_as(VALUE, &serde_json::to_string(json).ok()?))
}

/// A status's details as a JSON array of objects with `@type`, or `None` if it has none or is malformed.
pub fn decode_status_details(wire: &[u8]) -> Option<String> {
    let mut reader = Reader(wire);
    let mut details = Vec::new();
    while let Some(any) = reader.find(DETAILS).ok()? {
        let [type_url, content] = Reader(any.bytes().ok()?).pair().ok()?.map(|half| half.unwrap_or(Record::EMPTY));
        details.push(unpack(type_url.text().ok()?, content.bytes().ok()?)?);
    }
    (!details.is_empty()).then(|| format!("[{}]", details.join(",")))
}

fn unpack(type_url: &str, content: &[u8]) -> Option<String> {
    let mut json = Vec::new();
    let kind = detail_type(type_url).map(|(_, kind)| kind).filter(|kind| decode(*kind, content, &mut json).is_ok());
    if kind.is_none() {
        // What cannot be read is passed on in base64 rather than dropped.
        scalar::write_base64(content, &mut json).ok()?;
    }
    let json = String::from_utf8(json).ok()?;
    let type_url = serde_json::to_string(type_url).ok()?;
    Some(match kind {
        Some(Message(_)) if json == "{}" => format!(r#"{{"@type":{type_url}}}"#),
        Some(Message(_)) => format!(r#"{{"@type":{type_url},{}"#, json.strip_prefix('{')?),
        // A detail of another type, which travelled whole.
        Some(Kind::Struct) if Detail::read(json.as_bytes()).is_some() => json,
        _ => format!(r#"{{"@type":{type_url},"value":{json}}}"#),
    })
}

//! ProtoJSON to wire bytes, as serde visitors that write while serde_json reads.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};

use super::scalar::{self, INEXACT_INTEGER, MAX_EXACT_INTEGER};
use super::schema::{Fields, Kind, Label, value};
use super::wire::Writer;

/// Stands in for a field number at the top, where a message has no key or length.
const OUTERMOST: u8 = 0;

pub fn encode(kind: Kind, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let json = simdutf8::basic::from_utf8(json).or(Err("the JSON is not UTF-8"))?;
    let start = out.len();
    out.reserve(json.len());
    let mut encoder = Encoder { writer: Writer::new(out), saw_huge_float: false, failed_field: None };
    let mut parser = serde_json::Deserializer::from_str(json);
    let slot = encoder.slot(OUTERMOST, kind, Label::Optional);
    let refusal = match slot.deserialize(&mut parser).and_then(|_| parser.end()) {
        Err(error) => encoder.failed_field.map_or_else(|| error.to_string(), |name| format!("{name}: {error}")),
        Ok(()) if encoder.saw_huge_float && scalar::has_oversized_integer(json) => INEXACT_INTEGER.to_owned(),
        Ok(()) => {
            encoder.writer.finish();
            return Ok(());
        }
    };
    encoder.writer.out.truncate(start);
    Err(refusal)
}

struct Encoder<'o> {
    writer: Writer<'o>,
    /// A float beyond 64-bit integers was read, and only the text shows whether it was written as an integer.
    saw_huge_float: bool,
    failed_field: Option<&'static str>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'o> Encoder<'o> {
    fn slot(&mut self, number: u8, kind: Kind, label: Label) -> Slot<'_, 'o> {
        Slot { encoder: self, number, kind, label }
    }

    /// Writes what `content` writes as the message in field `number`.
    fn nested<E>(&mut self, number: u8, content: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<(), E> {
        if number == OUTERMOST {
            return content(self);
        }
        let open = self.writer.open(number);
        content(self)?;
        self.writer.close(open);
        Ok(())
    }

    fn message<'de, A: MapAccess<'de>>(&mut self, fields: Fields, mut object: A) -> Result<(), A::Error> {
        let mut seen = 0;
        while let Some(Key(key)) = object.next_key()? {
            let by_json_name = fields.iter().find(|field| field.name == key);
            let Some(field) = by_json_name.or_else(|| fields.iter().find(|field| field.has_proto_name(&key))) else {
                object.next_value::<IgnoredAny>()?;
                continue;
            };
            match object.next_value_seed(self.slot(field.number, field.kind, field.label)) {
                Ok(Presence::Null) => {}
                Ok(Presence::Given) if seen & field.bit() == 0 => seen |= field.bit(),
                refused => {
                    self.failed_field.get_or_insert(field.name);
                    return Err(refused.err().unwrap_or_else(|| Error::custom(field.conflict())));
                }
            }
        }
        Ok(())
    }

    fn entries<'de, A: MapAccess<'de>>(&mut self, number: u8, kind: Kind, mut object: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = object.next_key()? {
            self.nested(number, |entry| {
                entry.writer.bytes(1, key.as_bytes());
                object.next_value_seed(entry.slot(2, kind, Label::Optional))?.required()
            })?;
        }
        Ok(())
    }

    fn items<'de, A: SeqAccess<'de>>(&mut self, number: u8, kind: Kind, mut array: A) -> Result<(), A::Error> {
        while let Some(presence) = array.next_element_seed(self.slot(number, kind, Label::Optional))? {
            presence.required()?;
        }
        Ok(())
    }
}

/// In ProtoJSON a null field is an absent one, unless its type is `Value`.
enum Presence {
    Given,
    Null,
}

impl Presence {
    fn required<E: Error>(self) -> Result<(), E> {
        if let Self::Given = self { Ok(()) } else { Err(E::custom("null is not allowed here")) }
    }
}

/// The field that the next JSON value goes into.
struct Slot<'e, 'o> {
    encoder: &'e mut Encoder<'o>,
    number: u8,
    kind: Kind,
    label: Label,
}

impl<'o> Slot<'_, 'o> {
    /// The kind of value expected, or none where it is a list.
    fn single(&self) -> Option<Kind> {
        (self.label != Label::Repeated).then_some(self.kind)
    }

    fn nested<E>(self, content: impl FnOnce(&mut Encoder<'o>) -> Result<(), E>) -> Result<Presence, E> {
        self.encoder.nested(self.number, content).map(|()| Presence::Given)
    }

    fn leaf<E>(self, content: impl FnOnce(&mut Writer<'o>)) -> Result<Presence, E> {
        self.nested(|encoder| {
            content(&mut encoder.writer);
            Ok(())
        })
    }

    fn int32<E: Error>(self, number: f64) -> Result<Presence, E> {
        let integer = number as i32;
        if f64::from(integer) != number {
            return Err(E::custom("not a 32-bit integer"));
        }
        if integer != 0 || self.label != Label::Plain {
            self.encoder.writer.integer(self.number, integer.into());
        }
        Ok(Presence::Given)
    }
}

impl<'de> DeserializeSeed<'de> for Slot<'_, '_> {
    type Value = Presence;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Presence, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Slot<'_, '_> {
    type Value = Presence;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.single() {
            None => "an array",
            Some(Kind::Text | Kind::Bytes | Kind::Timestamp | Kind::Enum(_)) => "a string",
            Some(Kind::Bool) => "a boolean",
            Some(Kind::Int32) => "an integer",
            Some(Kind::Struct | Kind::Message(_) | Kind::Map(_)) => "an object",
            Some(Kind::Value) => "any value",
        })
    }

    fn visit_unit<E: Error>(self) -> Result<Presence, E> {
        match self.kind {
            Kind::Value => self.leaf(|writer| writer.integer(value::NULL, 0)),
            _ if self.number == OUTERMOST => Err(E::invalid_type(Unexpected::Unit, &self)),
            _ => Ok(Presence::Null),
        }
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<Presence, E> {
        match self.single() {
            Some(Kind::Value) => self.leaf(|writer| writer.integer(value::BOOL, flag.into())),
            Some(Kind::Bool) => self.int32(flag.into()),
            _ => Err(E::invalid_type(Unexpected::Bool(flag), &self)),
        }
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Presence, E> {
        self.visit_i64(number.try_into().unwrap_or(i64::MAX))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Presence, E> {
        if number.unsigned_abs() > MAX_EXACT_INTEGER && matches!(self.kind, Kind::Value) {
            return Err(E::custom(INEXACT_INTEGER));
        }
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Presence, E> {
        match self.single() {
            Some(Kind::Value) => {
                self.encoder.saw_huge_float |= number.abs() >= i64::MAX as f64;
                self.leaf(|writer| writer.double(value::NUMBER, number))
            }
            Some(Kind::Int32 | Kind::Enum(_)) => self.int32(number),
            _ => Err(E::invalid_type(Unexpected::Other("number"), &self)),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Presence, E> {
        match self.single() {
            Some(Kind::Value) => self.leaf(|writer| writer.bytes(value::STRING, text.as_bytes())),
            Some(Kind::Text) => {
                if !text.is_empty() || self.label != Label::Plain {
                    self.encoder.writer.bytes(self.number, text.as_bytes());
                }
                Ok(Presence::Given)
            }
            Some(Kind::Bytes) => self.nested(|bytes| scalar::read_base64(text, bytes.writer.out).map_err(E::custom)),
            Some(Kind::Int32) => self.int32(text.parse().unwrap_or(f64::NAN)),
            Some(Kind::Enum(names)) => match names.iter().position(|name| *name == text) {
                Some(number) => self.int32(number as f64),
                None => Err(E::custom(format_args!("not one of {}", names.join(", ")))),
            },
            Some(Kind::Timestamp) => {
                let (seconds, nanos) = scalar::read_timestamp(text).map_err(E::custom)?;
                let parts = [(1, seconds), (2, nanos)].into_iter().filter(|&(_, part)| part != 0);
                self.leaf(|writer| parts.for_each(|(number, part)| writer.integer(number, part)))
            }
            // The text stays out of the message: it may be large, or private.
            _ => Err(E::invalid_type(Unexpected::Other("string"), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, array: A) -> Result<Presence, A::Error> {
        match self.single() {
            None => self.encoder.items(self.number, self.kind, array).map(|()| Presence::Given),
            Some(Kind::Value) => self.nested(|any| any.nested(value::LIST, |list| list.items(1, Kind::Value, array))),
            _ => Err(Error::invalid_type(Unexpected::Seq, &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Presence, A::Error> {
        match self.single() {
            Some(Kind::Message(fields)) => self.nested(|message| message.message(fields, object)),
            Some(Kind::Map(kind)) => self.encoder.entries(self.number, *kind, object).map(|()| Presence::Given),
            Some(Kind::Struct) => self.nested(|map| map.entries(1, Kind::Value, object)),
            Some(Kind::Value) => {
                self.nested(|any| any.nested(value::STRUCT, |map| map.entries(1, Kind::Value, object)))
            }
            _ => Err(Error::invalid_type(Unexpected::Map, &self)),
        }
    }
}

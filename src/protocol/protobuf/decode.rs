//! Wire bytes to ProtoJSON.

use super::scalar;
use super::schema::{Field, Fields, Kind, Label, value};
use super::wire::{Reader, Record, Refusal, WRONG_TYPE};
use crate::protocol::json::Out;

/// The first level that is refused, as in serde_json, so that all that is written can be read back.
const DEPTH_LIMIT: usize = 128;

pub fn decode(kind: Kind, wire: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let start = out.len();
    out.reserve(wire.len() + wire.len() / 4 + 128);
    let mut decoder = Decoder { out, depth: 0, keys: Vec::new(), failed_field: None };
    decoder.single(kind, Record::Delimited(wire)).map_err(|refusal| {
        decoder.out.truncate(start);
        decoder.failed_field.map_or_else(|| refusal.to_owned(), |name| format!("{name}: {refusal}"))
    })
}

/// Writes a comma after every member; closing a container takes the last one back.
struct Decoder<'w, 'o> {
    out: &'o mut Vec<u8>,
    depth: usize,
    /// The keys of every map that is open, innermost last.
    keys: Vec<&'w str>,
    failed_field: Option<&'static str>,
}

impl<'w> Decoder<'w, '_> {
    fn single(&mut self, kind: Kind, record: Record<'w>) -> Result<(), Refusal> {
        match kind {
            Kind::Text => Out(self.out).string(record.text()?),
            Kind::Bytes => scalar::write_base64(record.bytes()?, self.out)?,
            Kind::Bool => Out(self.out).boolean(record.varint()? != 0),
            Kind::Int32 => Out(self.out).number(record.varint()? as i32),
            Kind::Enum(names) => match names.get(record.varint()? as u32 as usize) {
                Some(name) => Out(self.out).word(name),
                None => self.single(Kind::Int32, record)?,
            },
            Kind::Timestamp => {
                let [seconds, nanos] = Reader(record.bytes()?).pair()?.map(|part| part.map_or(Ok(0), Record::varint));
                scalar::write_timestamp(seconds?.cast_signed(), nanos? as i32, self.out)?;
            }
            Kind::Struct => self.map(Kind::Value, 1, Reader(record.bytes()?))?,
            Kind::Value => self.value(Reader(record.bytes()?))?,
            Kind::Message(fields) => self.message(fields, Reader(record.bytes()?))?,
            Kind::Map(_) => return Err(WRONG_TYPE),
        }
        Ok(())
    }

    fn message(&mut self, fields: Fields, mut reader: Reader<'w>) -> Result<(), Refusal> {
        self.open(b'{')?;
        let mut seen = 0;
        loop {
            let rest = reader;
            let Some((number, record)) = reader.read()? else { break };
            let Some(field) = fields.iter().find(|field| u32::from(field.number) == number) else { continue };
            self.field(field, seen & field.bit() != 0, record, rest).inspect_err(|_| {
                self.failed_field.get_or_insert(field.name);
            })?;
            seen |= field.bit();
        }
        self.close(b'}');
        Ok(())
    }

    /// Other fields may lie between a list's items, so the first item collects them all from `rest`.
    fn field(&mut self, field: &Field, seen: bool, record: Record<'w>, rest: Reader<'w>) -> Result<(), Refusal> {
        if seen {
            let collected = field.label == Label::Repeated || matches!(field.kind, Kind::Map(_));
            return if collected { Ok(()) } else { Err(field.conflict()) };
        }
        if field.label == Label::Plain && is_default(field.kind, record) {
            return Ok(());
        }
        Out(self.out).word(field.name);
        self.out.push(b':');
        match (field.label, field.kind) {
            (Label::Repeated, kind) => self.list(kind, field.number, rest)?,
            (_, Kind::Map(kind)) => self.map(*kind, field.number, rest)?,
            (_, kind) => self.single(kind, record)?,
        }
        self.out.push(b',');
        Ok(())
    }

    fn list(&mut self, kind: Kind, number: u8, mut reader: Reader<'w>) -> Result<(), Refusal> {
        self.open(b'[')?;
        while let Some(item) = reader.find(number)? {
            self.single(kind, item)?;
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn map(&mut self, kind: Kind, number: u8, mut reader: Reader<'w>) -> Result<(), Refusal> {
        self.open(b'{')?;
        let outer_keys = self.keys.len();
        while let Some(entry) = reader.find(number)? {
            let [key, item] = Reader(entry.bytes()?).pair()?.map(|half| half.unwrap_or(Record::EMPTY));
            let key = key.text()?;
            self.keys.push(key);
            Out(self.out).string(key);
            self.out.push(b':');
            self.single(kind, item)?;
            self.out.push(b',');
        }
        // JSON parsers disagree on which of two equal keys counts.
        if has_duplicate(&self.keys[outer_keys..]) {
            return Err("a key is given twice");
        }
        self.keys.truncate(outer_keys);
        self.close(b'}');
        Ok(())
    }

    fn value(&mut self, mut reader: Reader<'w>) -> Result<(), Refusal> {
        let mut chosen = None;
        while let Some((number, record)) = reader.read()? {
            if number <= value::LIST.into() && chosen.replace((number as u8, record)).is_some() {
                return Err("a value has two kinds");
            }
        }
        match chosen {
            None | Some((value::NULL, Record::Varint(_))) => {
                self.out.extend_from_slice(b"null");
                Ok(())
            }
            Some((value::NUMBER, Record::Double(number))) => scalar::write_double(number, self.out),
            Some((value::STRING, record)) => self.single(Kind::Text, record),
            Some((value::BOOL, record)) => self.single(Kind::Bool, record),
            Some((value::STRUCT, record)) => self.single(Kind::Struct, record),
            Some((value::LIST, record)) => self.list(Kind::Value, 1, Reader(record.bytes()?)),
            Some(_) => Err(WRONG_TYPE),
        }
    }

    fn open(&mut self, bracket: u8) -> Result<(), Refusal> {
        self.depth += 1;
        self.out.push(bracket);
        if self.depth < DEPTH_LIMIT { Ok(()) } else { Err("nested 128 levels deep or more") }
    }

    fn close(&mut self, bracket: u8) {
        self.depth -= 1;
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

fn is_default(kind: Kind, record: Record<'_>) -> bool {
    matches!(
        (kind, record),
        (Kind::Text, Record::Delimited([])) | (Kind::Bool | Kind::Int32 | Kind::Enum(_), Record::Varint(0))
    )
}

fn has_duplicate(keys: &[&str]) -> bool {
    if keys.len() <= 32 {
        keys.iter().enumerate().any(|(index, key)| keys[..index].contains(key))
    } else {
        keys.iter().collect::<std::collections::HashSet<_>>().len() < keys.len()
    }
}

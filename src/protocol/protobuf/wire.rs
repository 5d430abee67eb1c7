//! The wire format: reading a message's records, and writing nested ones in linear time.

use prost::encoding::{WireType, decode_key, decode_varint, encode_varint, encoded_len_varint};
use smallvec::SmallVec;

pub type Refusal = &'static str;

pub const WRONG_TYPE: Refusal = "wrong wire type";
const MALFORMED: Refusal = "malformed protobuf";

/// The value of one record.
#[derive(Clone, Copy)]
pub enum Record<'a> {
    Varint(u64),
    Double(f64),
    Delimited(&'a [u8]),
    /// No known field has this type.
    Fixed32,
}

impl<'a> Record<'a> {
    pub const EMPTY: Self = Self::Delimited(&[]);

    pub fn varint(self) -> Result<u64, Refusal> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(WRONG_TYPE) }
    }

    pub fn bytes(self) -> Result<&'a [u8], Refusal> {
        if let Self::Delimited(bytes) = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }

    pub fn text(self) -> Result<&'a str, Refusal> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8")
    }
}

/// The records of one message, in order.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The next record and its field number.
    #[inline]
    pub fn read(&mut self) -> Result<Option<(u32, Record<'a>)>, Refusal> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = decode_key(&mut self.0).map_err(|_| MALFORMED)?;
        let record = match wire_type {
            WireType::Varint => Record::Varint(self.varint()?),
            WireType::SixtyFourBit => Record::Double(f64::from_le_bytes(self.take(8)?.try_into().or(Err(MALFORMED))?)),
            WireType::LengthDelimited => {
                let length = usize::try_from(self.varint()?).or(Err(MALFORMED))?;
                Record::Delimited(self.take(length)?)
            }
            WireType::ThirtyTwoBit => self.take(4).map(|_| Record::Fixed32)?,
            WireType::StartGroup | WireType::EndGroup => return Err("groups are not part of proto3"),
        };
        Ok(Some((number, record)))
    }

    /// The next record of one field.
    #[inline]
    pub fn find(&mut self, wanted: u8) -> Result<Option<Record<'a>>, Refusal> {
        while let Some((number, record)) = self.read()? {
            if number == u32::from(wanted) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Fields 1 and 2, which is all there is to a map entry, a `Timestamp` or an `Any`.
    #[inline]
    pub fn pair(mut self) -> Result<[Option<Record<'a>>; 2], Refusal> {
        let mut pair = [None; 2];
        while let Some((number, record)) = self.read()? {
            if let 1 | 2 = number
                && pair[number as usize - 1].replace(record).is_some()
            {
                return Err("a field is given twice");
            }
        }
        Ok(pair)
    }

    #[inline]
    fn varint(&mut self) -> Result<u64, Refusal> {
        decode_varint(&mut self.0).map_err(|_| MALFORMED)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8], Refusal> {
        self.0.split_off(..length).ok_or(MALFORMED)
    }
}

/// Appends records to a buffer.
///
/// A nested message's length comes before it and is known only after it. Each gets one byte, and `finish` makes room
/// for all the longer ones in one pass, so a byte moves once however deep it lies.
pub struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    /// The position and value of each length that is still open or needs more than its byte, in order of position.
    lengths: SmallVec<[(usize, usize); 16]>,
    /// The bytes that `finish` has to insert.
    owed: usize,
}

/// A record whose length is not known yet.
#[must_use]
pub struct Open {
    index: usize,
    owed_before: usize,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, lengths: SmallVec::new(), owed: 0 }
    }

    fn key(&mut self, number: u8, wire_type: WireType) {
        self.out.push(number << 3 | wire_type as u8);
    }

    /// Negative numbers are sign-extended to 64 bits, as `int32` and `int64` require.
    pub fn integer(&mut self, number: u8, value: i64) {
        self.key(number, WireType::Varint);
        encode_varint(value.cast_unsigned(), self.out);
    }

    pub fn double(&mut self, number: u8, value: f64) {
        self.key(number, WireType::SixtyFourBit);
        self.out.extend_from_slice(&value.to_le_bytes());
    }

    pub fn bytes(&mut self, number: u8, value: &[u8]) {
        self.key(number, WireType::LengthDelimited);
        encode_varint(value.len() as u64, self.out);
        self.out.extend_from_slice(value);
    }

    pub fn open(&mut self, number: u8) -> Open {
        self.key(number, WireType::LengthDelimited);
        self.lengths.push((self.out.len(), 0));
        self.out.push(0);
        Open { index: self.lengths.len() - 1, owed_before: self.owed }
    }

    pub fn close(&mut self, open: Open) {
        let position = self.lengths[open.index].0;
        let length = self.out.len() - position - 1 + self.owed - open.owed_before;
        if let Ok(short @ ..0x80) = u8::try_from(length) {
            self.out[position] = short;
            // All that it contains is short too, so its entry is the last.
            self.lengths.pop();
        } else {
            self.lengths[open.index].1 = length;
            self.owed += encoded_len_varint(length as u64) - 1;
        }
    }

    pub fn finish(mut self) {
        let mut end = self.out.len();
        self.out.resize(end + self.owed, 0);
        for &(position, length) in self.lengths.iter().rev() {
            self.out.copy_within(position + 1..end, position + 1 + self.owed);
            self.owed -= encoded_len_varint(length as u64) - 1;
            encode_varint(length as u64, &mut &mut self.out[position + self.owed..]);
            end = position;
        }
    }
}

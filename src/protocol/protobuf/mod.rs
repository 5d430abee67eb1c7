//! Transcodes A2A 1.0 messages between ProtoJSON text and protobuf wire bytes, with no tree in between.
//!
//! Unknown fields are dropped in both directions. Whatever would change its meaning on the way is refused: an
//! integer that a double cannot hold, NaN, a field given twice.

mod decode;
mod encode;
mod scalar;
mod schema;
mod status;
#[cfg(test)]
mod tests;
mod wire;

pub use schema::Message;
pub use status::decode_status_details;
pub(crate) use status::encode_status;

use schema::Kind;

/// Appends the ProtoJSON of `wire` to `out`, which an error leaves as it was.
pub fn to_json(message: Message, wire: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    decode::decode(Kind::Message(message.fields()), wire, out)
}

/// Appends the wire form of `json` to `out`, which an error leaves as it was.
pub fn from_json(message: Message, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    encode::encode(Kind::Message(message.fields()), json, out)
}

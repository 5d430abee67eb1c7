//! How ProtoJSON spells strings, numbers, bytes and timestamps.

use std::io::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD_INDIFFERENT;
use jiff::Timestamp;

use super::wire::Refusal;
use crate::protocol::{json::Out, model::parse_time};

/// Up to here a double holds every integer.
pub const MAX_EXACT_INTEGER: u64 = 1 << 53;
pub const INEXACT_INTEGER: Refusal = "an integer beyond 2^53 cannot be carried exactly over gRPC; send it as a string";

const UNWRITABLE: Refusal = "the value has no JSON form";
const BAD_TIMESTAMP: Refusal = "not an RFC 3339 timestamp between the years 1 and 9999";
const SECONDS_AT_YEAR_ONE: i64 = -62_135_596_800;
const NANOS_PER_SECOND: i32 = 1_000_000_000;

static STANDARD: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD_INDIFFERENT));
static URL_SAFE: LazyLock<Simd> = LazyLock::new(|| Simd::url_safe(PAD_INDIFFERENT));

pub fn write_double(value: f64, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let whole = value as i64;
    // Comparing the bits keeps the sign of -0.0.
    if (whole as f64).to_bits() == value.to_bits() && whole.unsigned_abs() <= MAX_EXACT_INTEGER {
        Out(out).number(whole);
        Ok(())
    } else if value.is_finite() {
        serde_json::to_writer(out, &value).or(Err(UNWRITABLE))
    } else {
        Err("NaN and infinity have no JSON form")
    }
}

/// Whether valid JSON has an integer literal too long for 64 bits, which serde_json reports as a float.
pub fn has_oversized_integer(json: &str) -> bool {
    let mut in_string = false;
    let mut escaped = false;
    let is_separator = |byte: &u8| {
        if std::mem::take(&mut escaped) {
            return true;
        }
        in_string ^= *byte == b'"';
        escaped = *byte == b'\\';
        in_string || !matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E')
    };
    json.as_bytes().split(is_separator).any(|literal| literal.len() >= 19 && literal.iter().all(u8::is_ascii_digit))
}

pub fn write_base64(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
    out.push(b'"');
    let start = out.len();
    out.resize(start + base64::encoded_len(bytes.len(), true).ok_or(UNWRITABLE)?, 0);
    STANDARD.encode_slice(bytes, &mut out[start..]).or(Err(UNWRITABLE))?;
    out.push(b'"');
    Ok(())
}

pub fn read_base64(text: &str, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let engine = if memchr::memchr2(b'-', b'_', text.as_bytes()).is_some() { &URL_SAFE } else { &STANDARD };
    engine.decode_vec(text, out).or(Err("not base64"))
}

pub fn write_timestamp(seconds: i64, nanos: i32, out: &mut Vec<u8>) -> Result<(), Refusal> {
    if seconds < SECONDS_AT_YEAR_ONE || !(0..NANOS_PER_SECOND).contains(&nanos) {
        return Err(BAD_TIMESTAMP);
    }
    let time = Timestamp::new(seconds, nanos).or(Err(BAD_TIMESTAMP))?;
    let digits = [0, 3, 6].into_iter().find(|digits| nanos % 10_i32.pow(9 - digits) == 0).unwrap_or(9) as usize;
    write!(out, "\"{time:.digits$}\"").or(Err(UNWRITABLE))
}

/// Seconds and nanoseconds since 1970. A time with no zone is in UTC.
pub fn read_timestamp(text: &str) -> Result<(i64, i64), Refusal> {
    let time = parse_time(text).ok_or(BAD_TIMESTAMP)?;
    // Before 1970 jiff counts the fraction backwards, and protobuf forwards.
    let seconds = time.as_second() - i64::from(time.subsec_nanosecond() < 0);
    let nanos = time.subsec_nanosecond().rem_euclid(NANOS_PER_SECOND);
    if seconds < SECONDS_AT_YEAR_ONE { Err(BAD_TIMESTAMP) } else { Ok((seconds, nanos.into())) }
}

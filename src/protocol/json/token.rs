//! JSON's strings, numbers, words and white space. Each function takes where one starts, and gives where it ends.

use std::borrow::Cow;

use fearless_simd::{Level, dispatch, prelude::*, u8x16};
use serde::Deserialize;

use super::malformed::{Malformed, Scanned};

/// Past the end reads as NUL, which is valid nowhere.
#[inline(always)]
pub(super) fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub(super) fn space(bytes: &[u8], mut at: usize) -> usize {
    while byte(bytes, at) <= b' ' && matches!(byte(bytes, at), b' ' | b'\n' | b'\r' | b'\t') {
        at += 1;
    }
    at
}

/// A number, `true`, `false` or `null`.
#[inline(always)]
pub(super) fn atom(bytes: &[u8], at: usize) -> Scanned {
    match byte(bytes, at) {
        first @ ..=b'9' => number(bytes, at + usize::from(first == b'-')),
        b't' => word(bytes, at, b"true"),
        b'f' => word(bytes, at, b"false"),
        _ => word(bytes, at, b"null"),
    }
}

#[inline(always)]
fn word<const N: usize>(bytes: &[u8], at: usize, word: &[u8; N]) -> Scanned {
    if bytes[at..].starts_with(word) { Ok(at + N) } else { Err(Malformed::Syntax(at)) }
}

#[inline(always)]
fn digits(bytes: &[u8], start: usize) -> Scanned {
    let mut at = start;
    while byte(bytes, at).is_ascii_digit() {
        at += 1;
    }
    if at > start { Ok(at) } else { Err(Malformed::Syntax(at)) }
}

/// A number, after its sign.
#[inline(always)]
fn number(bytes: &[u8], mut at: usize) -> Scanned {
    at = if byte(bytes, at) == b'0' { at + 1 } else { digits(bytes, at)? };
    if byte(bytes, at) == b'.' {
        at = digits(bytes, at + 1)?;
    }
    if byte(bytes, at) | 0x20 == b'e' {
        at = digits(bytes, at + 1 + usize::from(matches!(byte(bytes, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

#[inline(always)]
pub(super) fn string(bytes: &[u8], quote: usize) -> Scanned {
    let mut at = quote + 1;
    loop {
        at = plain_run(bytes, at);
        match byte(bytes, at) {
            b'"' => return Ok(at + 1),
            b'\\' => at = escape(bytes, at)?,
            _ => return Err(Malformed::Syntax(at)),
        }
    }
}

pub(super) fn escape(bytes: &[u8], at: usize) -> Scanned {
    match byte(bytes, at + 1) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(at + 2),
        b'u' if bytes.get(at + 2..at + 6).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) => Ok(at + 6),
        _ => Err(Malformed::Syntax(at)),
    }
}

/// The first byte from `at` that cannot stand in a string as it is, or the end.
#[inline(always)]
pub(super) fn plain_run(bytes: &[u8], at: usize) -> usize {
    // Most strings are short, so this keeps to the instructions that need no call to reach.
    dispatch!(Level::baseline(), simd => plain_run_with(simd, bytes, at))
}

#[inline(always)]
fn plain_run_with<S: Simd>(simd: S, bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..at + 16) {
        let chunk = u8x16::from_slice(simd, chunk);
        let special = (chunk.simd_eq(b'"') | chunk.simd_eq(b'\\') | chunk.simd_le(0x1F)).to_bitmask();
        if special != 0 {
            return at + special.trailing_zeros() as usize;
        }
        at += 16;
    }
    while !matches!(byte(bytes, at), b'"' | b'\\' | ..b' ') {
        at += 1;
    }
    at
}

/// The text of the string that `json` starts with. Callers may pass the text after it too, which lets
/// even a short string be searched with one vector instruction.
pub(super) fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?;
    match inside.split_at(plain_run(inside.as_bytes(), 0)) {
        (plain, rest) if rest.starts_with('"') => Some(Cow::Borrowed(plain)),
        _ => String::deserialize(&mut serde_json::Deserializer::from_str(json)).ok().map(Cow::Owned),
    }
}

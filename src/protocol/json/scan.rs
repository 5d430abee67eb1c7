//! The single pass over a body: it checks the grammar and the depth, and notes where the protocol's values are.
//!
//! serde_json would need a pass for each level of raw values and another for their depth, which it does not bound.

use super::Key;

pub const MAX_DEPTH: u32 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("it is not valid JSON at byte {0}")]
    Syntax(usize),
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it has more than {0} protocol fields and parts")]
    TooMany(usize),
}

/// Which containers are indexed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    Root,
    Protocol,
}

pub(super) struct Node {
    pub key: Key,
    pub key_start: u32,
    pub key_end: u32,
    pub start: u32,
    pub end: u32,
    /// The index of the first node that is not inside this one.
    pub after: u32,
}

type Scanned = Result<usize, Malformed>;

pub(super) fn index(text: &str, opening: Opening, max_values: usize) -> Result<(Vec<Node>, Option<Key>), Malformed> {
    if u32::try_from(text.len()).is_err() {
        return Err(Malformed::TooMany(max_values));
    }
    let bytes = text.as_bytes();
    let mut scanner = Scanner { text, opening, max_values, nodes: Vec::with_capacity(40), repeated: None };
    let start = space(bytes, if text.starts_with('\u{FEFF}') { 3 } else { 0 });
    let end = space(bytes, scanner.value(Key::Other, (start, start), start, 0, true)?);
    if end == bytes.len() { Ok((scanner.nodes, scanner.repeated)) } else { Err(Malformed::Syntax(end)) }
}

struct Scanner<'a> {
    text: &'a str,
    opening: Opening,
    max_values: usize,
    nodes: Vec<Node>,
    repeated: Option<Key>,
}

impl Scanner<'_> {
    #[inline(always)]
    fn value(&mut self, key: Key, written: (usize, usize), at: usize, depth: u32, open: bool) -> Scanned {
        let bytes = self.text.as_bytes();
        let index = self.nodes.len();
        if index >= self.max_values {
            return Err(Malformed::TooMany(self.max_values));
        }
        let (key_start, key_end) = (written.0 as u32, written.1 as u32);
        self.nodes.push(Node { key, key_start, key_end, start: at as u32, end: 0, after: 0 });
        let end = match byte(bytes, at) {
            b'{' | b'[' if open => self.container(at, depth + 1)?,
            _ => skip(bytes, at, depth)?,
        };
        let after = self.nodes.len() as u32;
        let node = &mut self.nodes[index];
        (node.end, node.after) = (end as u32, after);
        Ok(end)
    }

    fn container(&mut self, start: usize, depth: u32) -> Scanned {
        if depth > MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        let bytes = self.text.as_bytes();
        let is_object = bytes[start] == b'{';
        let close = if is_object { b'}' } else { b']' };
        let descend = self.opening == Opening::Protocol;
        let first = self.nodes.len();
        let mut seen = 0u128;
        let mut at = space(bytes, start + 1);
        if byte(bytes, at) == close {
            return Ok(at + 1);
        }
        loop {
            let (key, written, open) = if is_object {
                let (key_end, value_start) = member_key(bytes, at)?;
                let key = if descend { Key::of(&self.text[at..key_end]) } else { Key::Other };
                let written = (at, key_end);
                at = value_start;
                (key, written, key.holds_protocol())
            } else {
                (Key::Other, (at, at), descend)
            };
            let index = self.nodes.len();
            at = space(bytes, self.value(key, written, at, depth, open)?);
            let bit = 1 << key as u8;
            if seen & bit != 0 && key != Key::Other && self.repeated.is_none() {
                self.compare_repeat(first, index);
            }
            seen |= bit;
            match byte(bytes, at) {
                b',' => at = space(bytes, at + 1),
                next if next == close => return Ok(at + 1),
                _ => return Err(Malformed::Syntax(at)),
            }
        }
    }

    /// A second spelling with the same value is harmless. Anything else, a third included, is not.
    #[cold]
    fn compare_repeat(&mut self, first: usize, repeat: usize) {
        let slice = |start: u32, end: u32| &self.text[start as usize..end as usize];
        let node = &self.nodes[repeat];
        let siblings = std::iter::successors(Some(first), |&index| {
            Some(self.nodes[index].after as usize).filter(|&next| next < repeat)
        });
        let mut earlier = siblings.map(|index| &self.nodes[index]).filter(|other| other.key == node.key);
        let harmless = earlier.next().is_some_and(|other| {
            slice(other.start, other.end) == slice(node.start, node.end)
                && slice(other.key_start, other.key_end) != slice(node.key_start, node.key_end)
        }) && earlier.next().is_none();
        if !harmless {
            self.repeated = Some(node.key);
        }
    }
}

/// Checks one value without indexing it.
#[inline(always)]
fn skip(bytes: &[u8], at: usize, depth: u32) -> Scanned {
    match byte(bytes, at) {
        b'{' => skip_container::<true>(bytes, at, depth + 1),
        b'[' => skip_container::<false>(bytes, at, depth + 1),
        _ => scalar(bytes, at),
    }
}

#[inline(always)]
fn scalar(bytes: &[u8], at: usize) -> Scanned {
    match byte(bytes, at) {
        b'"' => string(bytes, at),
        b'0'..=b'9' => number(bytes, at),
        b'-' => number(bytes, at + 1),
        b't' => word(bytes, at, b"true"),
        b'f' => word(bytes, at, b"false"),
        b'n' => word(bytes, at, b"null"),
        _ => Err(Malformed::Syntax(at)),
    }
}

/// Where an item's value starts: after its key, if it has one.
#[inline(always)]
fn item_start<const IS_OBJECT: bool>(bytes: &[u8], at: usize) -> Scanned {
    if IS_OBJECT { Ok(member_key(bytes, at)?.1) } else { Ok(at) }
}

const WINDOW: usize = 64;

fn skip_container<const IS_OBJECT: bool>(bytes: &[u8], start: usize, depth: u32) -> Scanned {
    if depth > MAX_DEPTH {
        return Err(Malformed::TooDeep);
    }
    let close = if IS_OBJECT { b'}' } else { b']' };
    let mut at = space(bytes, start + 1);
    if byte(bytes, at) == close {
        return Ok(at + 1);
    }
    loop {
        // The same steps, first on a window of known length, where the compiler drops most checks of a byte's place.
        let window = bytes.get(at..).and_then(<[u8]>::first_chunk::<WINDOW>);
        let length = window.and_then(|window| scalar(window, item_start::<IS_OBJECT>(window, 0).ok()?).ok());
        at = match length.filter(|length| *length < WINDOW) {
            Some(length) => at + length,
            None => skip(bytes, item_start::<IS_OBJECT>(bytes, at)?, depth)?,
        };
        if byte(bytes, at) != b',' {
            at = space(bytes, at);
            match byte(bytes, at) {
                b',' => {}
                next if next == close => return Ok(at + 1),
                _ => return Err(Malformed::Syntax(at)),
            }
        }
        at = space(bytes, at + 1);
    }
}

/// Past the end reads as NUL, which is valid nowhere.
#[inline(always)]
fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

#[inline(always)]
fn space(bytes: &[u8], mut at: usize) -> usize {
    while byte(bytes, at) <= b' ' && matches!(byte(bytes, at), b' ' | b'\n' | b'\r' | b'\t') {
        at += 1;
    }
    at
}

/// Where a key ends and where its value starts.
#[inline(always)]
fn member_key(bytes: &[u8], at: usize) -> Result<(usize, usize), Malformed> {
    if byte(bytes, at) != b'"' {
        return Err(Malformed::Syntax(at));
    }
    let end = key(bytes, at)?;
    let colon = if byte(bytes, end) == b':' { end } else { space(bytes, end) };
    if byte(bytes, colon) == b':' { Ok((end, space(bytes, colon + 1))) } else { Err(Malformed::Syntax(colon)) }
}

/// Keys are short and come again, so a byte at a time, with its branches predicted, beats waiting on a vector.
#[inline(always)]
fn key(bytes: &[u8], quote: usize) -> Scanned {
    if let Some(start) = bytes.get(quote + 1..quote + 17) {
        for (length, &byte) in start.iter().enumerate() {
            if !IS_PLAIN[usize::from(byte)] {
                if byte == b'"' {
                    return Ok(quote + length + 2);
                }
                break;
            }
        }
    }
    string(bytes, quote)
}

/// Whether a byte can stand in a string as it is.
const IS_PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b' ' as usize);
    while byte < table.len() {
        table[byte] = byte != b'"' as usize && byte != b'\\' as usize;
        byte += 1;
    }
    table
};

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
fn string(bytes: &[u8], quote: usize) -> Scanned {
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

fn escape(bytes: &[u8], at: usize) -> Scanned {
    match byte(bytes, at + 1) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(at + 2),
        b'u' if bytes.get(at + 2..at + 6).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) => Ok(at + 6),
        _ => Err(Malformed::Syntax(at)),
    }
}

/// The first byte from `at` that cannot stand in a string as it is, or the end.
#[inline(always)]
pub(super) fn plain_run(bytes: &[u8], mut at: usize) -> usize {
    use wide::u8x16;
    while let Some(chunk) = bytes.get(at..at + 16).and_then(|chunk| <[u8; 16]>::try_from(chunk).ok()) {
        let chunk = u8x16::from_array(chunk);
        let control = chunk.min(u8x16::splat(0x1F)).simd_eq(chunk);
        let special = (chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\')) | control).to_bitmask();
        if special != 0 {
            return at + special.trailing_zeros() as usize;
        }
        at += 16;
    }
    while bytes.get(at).is_some_and(|&byte| IS_PLAIN[usize::from(byte)]) {
        at += 1;
    }
    at
}

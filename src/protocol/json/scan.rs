//! The single pass over a body: it checks the grammar and the depth, and notes where the protocol's values are.
//!
//! serde_json would need a pass for each level of raw values and another for their depth, which it does not bound.

use super::{
    Key,
    malformed::{MAX_DEPTH, Malformed, Scanned},
    payload,
    token::{atom, byte, space, string},
};

/// Which containers are indexed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Indexing {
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

pub(super) fn index(text: &str, indexing: Indexing, max_values: usize) -> Result<(Vec<Node>, Option<Key>), Malformed> {
    if u32::try_from(text.len()).is_err() {
        return Err(Malformed::TooMany(max_values));
    }
    let bytes = text.as_bytes();
    let mut scanner = Scanner { text, indexing, max_values, nodes: Vec::with_capacity(40), repeated: None };
    let start = space(bytes, if text.starts_with('\u{FEFF}') { 3 } else { 0 });
    let end = space(bytes, scanner.value(Key::Other, (start, start), start, 0, true)?);
    if end == bytes.len() { Ok((scanner.nodes, scanner.repeated)) } else { Err(Malformed::Syntax(end)) }
}

struct Scanner<'a> {
    text: &'a str,
    indexing: Indexing,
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
        let key_start = written.0 as u32;
        let key_end = written.1 as u32;
        self.nodes.push(Node { key, key_start, key_end, start: at as u32, end: 0, after: 0 });
        let end = match byte(bytes, at) {
            b'{' | b'[' if open => self.container(at, depth + 1)?,
            b'{' | b'[' => payload::check(bytes, at, depth)?,
            b'"' => string(bytes, at)?,
            _ => atom(bytes, at)?,
        };
        let after = self.nodes.len() as u32;
        let node = &mut self.nodes[index];
        node.end = end as u32;
        node.after = after;
        Ok(end)
    }

    fn container(&mut self, start: usize, depth: u32) -> Scanned {
        if depth > MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        let bytes = self.text.as_bytes();
        let is_object = bytes[start] == b'{';
        let close = if is_object { b'}' } else { b']' };
        let descend = self.indexing == Indexing::Protocol;
        let first = self.nodes.len();
        let mut seen = 0u128;
        let mut at = space(bytes, start + 1);
        if byte(bytes, at) == close {
            return Ok(at + 1);
        }
        loop {
            let (key, written, open) = if is_object {
                let (key_end, value_start) = member_key(bytes, at)?;
                let key = if descend { Key::of(&bytes[at..key_end]) } else { Key::Other };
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

/// Where a key ends and where its value starts.
#[inline(always)]
fn member_key(bytes: &[u8], at: usize) -> Result<(usize, usize), Malformed> {
    if byte(bytes, at) != b'"' {
        return Err(Malformed::Syntax(at));
    }
    let end = string(bytes, at)?;
    let colon = space(bytes, end);
    if byte(bytes, colon) == b':' { Ok((end, space(bytes, colon + 1))) } else { Err(Malformed::Syntax(colon)) }
}

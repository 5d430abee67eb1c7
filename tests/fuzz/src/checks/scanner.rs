//! The scanner accepts what serde_json accepts, but for its bound on depth and a leading byte order mark.

use bytes::Bytes;

use super::is_json;
use crate::protocol::json::{Document, Json, MAX_DEPTH};

pub fn check(input: &[u8]) {
    let bare = input.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(input);
    let expected = is_json(bare) && depth(bare) <= MAX_DEPTH;
    let bytes = Bytes::copy_from_slice(input);
    let indexed = Document::parse(bytes.clone(), usize::MAX).map(|document| document.root().json());
    for scanned in [indexed, Json::parse(bytes)] {
        assert_eq!(scanned.is_ok(), expected, "{scanned:?} for {}", String::from_utf8_lossy(input));
        if let Ok(json) = scanned {
            assert_eq!(json.as_str().as_bytes(), bare.trim_ascii());
        }
    }
}

/// How deep valid JSON is nested.
pub fn depth(json: &[u8]) -> u32 {
    let (mut open, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => open += 1,
            b'}' | b']' if !in_string => open -= 1,
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

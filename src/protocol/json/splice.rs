//! Replaces values in a text and keeps every other byte.

use std::ops::Range;

use bytes::Bytes;

use super::{Document, Json, Key};

/// Places in a text, in order, each with what is to stand there.
pub type Splices = Vec<(Range<usize>, Json)>;

impl Document {
    /// Where a protocol field with one of these keys, in any spelling, has the text `old`. Payloads are not looked into.
    pub(crate) fn replacements(&self, keys: &[Key], old: &str, new: &str) -> Splices {
        let fields =
            self.values().filter(|value| keys.contains(&value.key()) && value.text().is_some_and(|text| text == old));
        let new = Json::string(new);
        fields.map(|value| (value.place(), new.clone())).collect()
    }
}

/// `None` if there is nothing to replace.
pub(crate) fn splice(text: &[u8], splices: &Splices) -> Option<Bytes> {
    let added = splices.iter().map(|(_, new)| new.as_str().len()).reduce(|sum, length| sum + length)?;
    let mut spliced = Vec::with_capacity(text.len() + added);
    let mut copied = 0;
    for (place, new) in splices {
        spliced.extend_from_slice(&text[copied..place.start]);
        spliced.extend_from_slice(new.as_str().as_bytes());
        copied = place.end;
    }
    spliced.extend_from_slice(&text[copied..]);
    Some(spliced.into())
}

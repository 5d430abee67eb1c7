//! JSON read once and kept as slices.
//!
//! A [`Document`] indexes only the protocol's own objects. Everything below any other key is checked and left
//! as it was written, which is how `data` and `metadata` keep their bytes.

mod key;
mod malformed;
mod out;
mod payload;
mod scan;
mod splice;
mod token;

use std::borrow::Cow;

use bytes::Bytes;
use bytestring::ByteString;

pub use key::Key;
pub use malformed::{MAX_DEPTH, Malformed};
pub use out::Out;
use scan::{Indexing, Node};
pub(crate) use splice::{Splices, splice};
use token::unquote;

/// One valid JSON value, as it was written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(ByteString);

impl Json {
    pub const NULL: Self = Self::literal("null");

    pub const fn literal(json: &'static str) -> Self {
        Self(ByteString::from_static(json))
    }

    pub fn parse(bytes: Bytes) -> Result<Self, Malformed> {
        Ok(Document::scan(bytes, Indexing::Root, usize::MAX)?.root().json())
    }

    pub fn string(text: &str) -> Self {
        Self::build(|out| out.string(text))
    }

    pub fn build(write: impl FnOnce(&mut Out)) -> Self {
        let mut bytes = Vec::new();
        write(&mut Out(&mut bytes));
        // `Out` is only ever given text.
        ByteString::try_from(bytes).map_or(Self::NULL, Self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// The text of a string. `None` for any other value, and for half a surrogate pair.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        unquote(&self.0)
    }

    /// A copy that does not keep the buffer it was read from alive.
    pub(crate) fn detached(&self) -> Self {
        Self(self.as_str().into())
    }

    /// Indexes this value's own members or items.
    pub fn open(&self) -> Option<Document> {
        Document::scan(self.0.as_bytes().clone(), Indexing::Root, usize::MAX).ok()
    }

    /// Indexes this value as a protocol object.
    pub fn document(&self) -> Option<Document> {
        Document::parse(self.0.as_bytes().clone(), usize::MAX).ok()
    }

    /// The member of an object with exactly this name.
    pub fn member(&self, name: &str) -> Option<Self> {
        self.open()?.root().children().find(|member| member.is_named(name)).map(Value::json)
    }
}

impl std::fmt::Debug for Json {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Document {
    text: ByteString,
    nodes: Vec<Node>,
    repeated: Option<Key>,
}

impl Document {
    /// Checks all of `bytes`, and indexes at most `max_values` of the protocol's values in them.
    pub fn parse(bytes: Bytes, max_values: usize) -> Result<Self, Malformed> {
        Self::scan(bytes, Indexing::Protocol, max_values)
    }

    fn scan(bytes: Bytes, indexing: Indexing, max_values: usize) -> Result<Self, Malformed> {
        let text = ByteString::try_from(bytes).map_err(|_| Malformed::NotUtf8)?;
        let (nodes, repeated) = scan::index(&text, indexing, max_values)?;
        Ok(Self { text, nodes, repeated })
    }

    /// What each value's `place` is in.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub fn root(&self) -> Value<'_> {
        Value { document: self, index: 0 }
    }

    /// Every value that is indexed, in the order of the text.
    fn values(&self) -> impl Iterator<Item = Value<'_>> {
        (0..self.nodes.len()).map(|index| Value { document: self, index })
    }

    /// A protocol key that one object gives twice, or in two spellings that disagree. Parsers differ on which
    /// of the two counts, so the gateway could check one while the agent acts on the other.
    pub(crate) fn repeated_key(&self) -> Option<Key> {
        self.repeated
    }
}

/// A place in a [`Document`].
#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    index: usize,
}

impl<'a> Value<'a> {
    fn node(self) -> &'a Node {
        &self.document.nodes[self.index]
    }

    fn first_byte(self) -> u8 {
        self.document.text.as_bytes()[self.node().start as usize]
    }

    pub fn key(self) -> Key {
        self.node().key
    }

    /// The key as it was written, quotes included. Empty for an array's item.
    pub(crate) fn written_key(self) -> &'a str {
        &self.document.text[self.node().key_start as usize..self.node().key_end as usize]
    }

    pub(crate) fn is_named(self, name: &str) -> bool {
        unquote(self.written_key()).is_some_and(|key| key == name)
    }

    /// From the start of the key to the end of the value.
    pub fn span(self) -> std::ops::Range<usize> {
        self.node().key_start as usize..self.node().end as usize
    }

    /// Where the value is in the document's text.
    #[inline]
    pub fn place(self) -> std::ops::Range<usize> {
        self.node().start as usize..self.node().end as usize
    }

    #[inline]
    pub fn raw(self) -> &'a str {
        &self.document.text[self.place()]
    }

    pub fn json(self) -> Json {
        Json(self.document.text.slice_ref(self.raw()))
    }

    /// The key and the value, to be written again elsewhere.
    pub fn member(self) -> (Json, Json) {
        (Json(self.document.text.slice_ref(self.written_key())), self.json())
    }

    pub fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    pub fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    pub fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    pub fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self.first_byte(), b'-' | b'0'..=b'9')
    }

    pub fn text(self) -> Option<Cow<'a, str>> {
        unquote(&self.document.text[self.node().start as usize..])
    }

    /// The text of a string, sharing the document's buffer where it has no escapes.
    pub(crate) fn shared_text(self) -> Option<ByteString> {
        Some(match self.text()? {
            Cow::Borrowed(text) => self.document.text.slice_ref(text),
            Cow::Owned(text) => text.into(),
        })
    }

    /// A number or a boolean, bare or in quotes: ProtoJSON and query strings allow both.
    pub(crate) fn scalar<T: std::str::FromStr>(self) -> Option<T> {
        let raw = self.raw();
        (if self.is_string() { &raw[1..raw.len() - 1] } else { raw }).parse().ok()
    }

    /// An indexed object's members or array's items.
    pub fn children(self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let Self { document, index } = self;
        let mut next = index + 1;
        let end = self.node().after as usize;
        std::iter::from_fn(move || {
            let child = (next < end).then_some(Value { document, index: next })?;
            next = child.node().after as usize;
            Some(child)
        })
    }

    /// The member with this key, in any spelling, unless it is null.
    pub fn get(self, key: Key) -> Option<Value<'a>> {
        self.children().find(|child| child.key() == key && !child.is_null())
    }
}

//! Writes JSON around slices that are already JSON.

use super::{Json, token::plain_run};

pub struct Out<'a>(pub &'a mut Vec<u8>);

impl Out<'_> {
    #[inline]
    pub fn raw(&mut self, json: &str) {
        self.0.extend_from_slice(json.as_bytes());
    }

    #[inline]
    pub fn json(&mut self, json: &Json) {
        self.raw(json.as_str());
    }

    pub fn string(&mut self, text: &str) {
        if plain_run(text.as_bytes(), 0) == text.len() {
            self.word(text);
        } else {
            // Writing to a vector cannot fail.
            let _ = serde_json::to_writer(&mut *self.0, text);
        }
    }

    /// A string that is known to need no escapes.
    #[inline]
    pub fn word(&mut self, word: &str) {
        self.0.push(b'"');
        self.raw(word);
        self.0.push(b'"');
    }

    pub fn number(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    pub(crate) fn boolean(&mut self, value: bool) {
        self.raw(if value { "true" } else { "false" });
    }

    /// Starts the next member or item.
    #[inline]
    pub(crate) fn comma(&mut self) -> &mut Self {
        if !matches!(self.0.last(), Some(b'{' | b'[')) {
            self.0.push(b',');
        }
        self
    }

    /// Starts a member whose name needs no escapes.
    #[inline]
    pub fn key(&mut self, name: &str) -> &mut Self {
        self.comma().word(name);
        self.0.push(b':');
        self
    }

    #[inline]
    pub fn object(&mut self, members: impl FnOnce(&mut Self)) {
        self.0.push(b'{');
        members(self);
        self.0.push(b'}');
    }

    #[inline]
    pub fn array<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        self.0.push(b'[');
        for item in items {
            write(self.comma(), item);
        }
        self.0.push(b']');
    }

    #[inline]
    pub(crate) fn optional(&mut self, name: &str, value: Option<&Json>) {
        if let Some(value) = value {
            self.key(name).json(value);
        }
    }

    #[inline]
    pub(crate) fn optional_string(&mut self, name: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.key(name).string(text);
        }
    }

    #[inline]
    pub fn members(&mut self, members: &[(Json, Json)]) {
        for (key, value) in members {
            self.comma().json(key);
            self.0.push(b':');
            self.json(value);
        }
    }
}

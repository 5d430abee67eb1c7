//! JSON objects whose values keep their bytes: one that is taken apart, and one that is put together.

use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::protocol::case::snake_case;

pub type Members = IndexMap<String, Box<RawValue>>;

pub fn parse<T: DeserializeOwned>(raw: &RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

/// The items of an array. Any other value is a list of one.
pub fn items(raw: Box<RawValue>) -> Vec<Box<RawValue>> {
    parse(&raw).unwrap_or_else(|| vec![raw])
}

/// Whether two names differ only in case and separators.
pub fn same_name(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_-+".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

/// What a card gets wrong, each thing once.
#[derive(Default)]
pub struct Faults(pub Vec<String>);

impl Faults {
    pub fn note(&mut self, fault: impl Into<String>) {
        let fault = fault.into();
        if !self.0.contains(&fault) {
            self.0.push(fault);
        }
    }
}

/// An object being read. Known fields are taken out, and what stays is unknown.
pub struct Source<'f> {
    pub members: Members,
    pub faults: &'f mut Faults,
    /// Goes before a field's name in a fault.
    prefix: &'static str,
}

impl<'f> Source<'f> {
    pub fn new(members: Members, prefix: &'static str, faults: &'f mut Faults) -> Self {
        Self { members, faults, prefix }
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.keys().any(|key| same_name(key, name))
    }

    pub fn fault(&mut self, name: &str, problem: &str) {
        self.faults.note(format!("{}{name} {problem}", self.prefix));
    }

    /// Removes every spelling of a field, and returns the value of the best that is not null.
    pub fn take(&mut self, name: &str) -> Option<Box<RawValue>> {
        let spellings: Vec<_> = self.members.extract_if(.., |key, _| same_name(key, name)).collect();
        let given = spellings.into_iter().filter(|(_, value)| value.get() != "null");
        given.min_by_key(|(key, _)| key != name).map(|(_, value)| value)
    }

    /// A string that is not empty. A number counts as its digits.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let raw = self.take(name)?;
        self.read_text(name, &raw).filter(|text| !text.trim().is_empty())
    }

    pub fn required_text(&mut self, name: &str, fallback: &str) -> String {
        self.text(name).unwrap_or_else(|| {
            self.fault(name, "is missing");
            fallback.to_owned()
        })
    }

    pub fn texts(&mut self, name: &str) -> Vec<String> {
        self.list(name).iter().filter_map(|item| self.read_text(name, item)).collect()
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        let raw = self.take(name)?;
        parse(&raw).or_else(|| {
            self.fault(name, "is not a boolean");
            // Some frameworks describe a capability that they have with an object.
            Some(raw.get().starts_with('{') || raw.get() == "1" || raw.get().eq_ignore_ascii_case("\"true\""))
        })
    }

    pub fn list(&mut self, name: &str) -> Vec<Box<RawValue>> {
        let Some(raw) = self.take(name) else { return Vec::new() };
        if !raw.get().starts_with('[') {
            self.fault(name, "is not a list");
        }
        items(raw)
    }

    /// Reads `raw` as an object. A bare string stands for an object with only the field `main`.
    pub fn child(&mut self, raw: Box<RawValue>, prefix: &'static str, main: &str) -> Option<Source<'_>> {
        let members = parse(&raw).or_else(|| {
            self.faults.note(format!("{prefix}is not an object"));
            raw.get().starts_with('"').then(|| Members::from([(main.to_owned(), raw)]))
        })?;
        Some(Source::new(members, prefix, self.faults))
    }

    fn read_text(&mut self, name: &str, raw: &RawValue) -> Option<String> {
        parse(raw).or_else(|| {
            self.fault(name, "is not text");
            parse::<f64>(raw).map(|_| raw.get().to_owned())
        })
    }
}

/// An object being written. Names are given in camelCase.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Object {
    pub members: Members,
    #[serde(skip)]
    snake_case: bool,
}

impl Object {
    pub fn new(snake_case: bool) -> Self {
        Self { members: Members::new(), snake_case }
    }

    /// Adds a field, unless it is `None`.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        if let Some(value) = to_raw_value(&value).ok().filter(|value| value.get() != "null") {
            self.members.insert(if self.snake_case { snake_case(name).collect() } else { name.to_owned() }, value);
        }
        self
    }

    /// Adds a list, unless it is empty.
    pub fn with_any(self, name: &str, list: &[impl Serialize]) -> Self {
        self.with(name, (!list.is_empty()).then_some(list))
    }

    /// Adds fields under their own names.
    pub fn with_all(mut self, members: impl IntoIterator<Item = (String, Box<RawValue>)>) -> Self {
        self.members.extend(members);
        self
    }
}

/// The text of values whose keys are all strings, which serde_json cannot fail to write.
pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

//! Reads any dialect into the model, liberally: either key case, nulls, a missing `kind`, enum numbers.
//!
//! One reader serves all dialects, and branches in the few places where they conflict. Only Intugle's events have a
//! reader of their own, in `dialect::intugle`. It notes the [`Marks`] that it meets, from which callers tell which
//! dialect they were really given.

mod content;
mod event;
mod request;

use super::{
    Dialect, Error, Reason,
    json::{Json, Value},
    model::Id,
};

pub const MAX_ID_BYTES: usize = 1024;

/// Bounds what a body of tiny parts can grow into once it is read.
pub(crate) const MAX_REQUEST_VALUES: usize = 100_000;
pub(crate) const MAX_REPLY_VALUES: usize = 1_000_000;

pub struct Reader {
    dialect: Dialect,
    /// Requests are refused for what a reply is forgiven.
    from_client: bool,
    pub marks: Marks,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Marks {
    /// Something was spelled as only 1.0 spells it.
    pub v1: bool,
    /// Something was spelled as 1.0 does not spell it.
    pub v03: bool,
    /// A message lacks a field that the dialect requires.
    pub incomplete: bool,
    /// The message has neither an id nor a role, as AGENTIC STAR's clients write it.
    pub abbreviated: bool,
}

impl Marks {
    pub(crate) fn contradict(self, dialect: Dialect) -> bool {
        if dialect == Dialect::V1 { self.v03 } else { self.v1 }
    }
}

impl Reader {
    pub fn of_client(dialect: Dialect) -> Self {
        Self { dialect, from_client: true, marks: Marks::default() }
    }

    pub fn of_agent(dialect: Dialect) -> Self {
        Self { dialect, from_client: false, marks: Marks::default() }
    }

    /// An empty id is no id. A client's must be a string, or an agent might take it for one unchecked.
    pub fn id(&self, value: Value) -> Read<Option<Id>> {
        let id = match value.shared_text() {
            Some(id) => id,
            None if value.is_null() => return Ok(None),
            None if value.is_number() && !self.from_client => value.raw().into(),
            None => return Err(Flaw::at(value, "must be a string")),
        };
        if id.len() > MAX_ID_BYTES {
            return Err(Flaw::at(value, "must be at most 1024 bytes long"));
        }
        Ok(Some(id).filter(|id| !id.is_empty()))
    }

    /// Reads an id that may already have been named elsewhere in the request.
    fn agree(&self, slot: &mut Option<Id>, value: Value) -> Read<()> {
        agree(slot, self.id(value)?).ok_or_else(|| Flaw::at(value, DISAGREES))
    }

    fn list<T>(&mut self, value: Value, mut item: impl FnMut(&mut Self, Value) -> Read<T>) -> Read<Vec<T>> {
        if !value.is_array() {
            return Err(Flaw::at(value, "must be a list"));
        }
        let mut items = Vec::with_capacity(value.children().count());
        for child in value.children() {
            let within = |flaw: Flaw| flaw.within(&format!("{}[{}]", value.key().name(), items.len()));
            items.push(item(self, child).map_err(within)?);
        }
        Ok(items)
    }
}

pub(crate) const DISAGREES: &str = "disagrees with an id given elsewhere in the request";

/// Fills `slot`, unless it already holds another id.
pub(crate) fn agree(slot: &mut Option<Id>, id: Option<Id>) -> Option<()> {
    match (&slot, id) {
        (Some(known), Some(id)) if *known != id => return None,
        (None, id) => *slot = id,
        _ => {}
    }
    Some(())
}

pub type Read<T> = Result<T, Flaw>;

/// A field that cannot be read, by its path.
#[derive(Debug)]
pub struct Flaw(Box<(String, &'static str)>);

impl Flaw {
    #[cold]
    pub fn new(field: &str, problem: &'static str) -> Self {
        Self(Box::new((field.to_owned(), problem)))
    }

    #[cold]
    fn at(value: Value, problem: &'static str) -> Self {
        Self::new(value.key().name(), problem)
    }

    #[cold]
    fn within(mut self, parent: &str) -> Self {
        let separator = if self.0.0.is_empty() || parent.is_empty() { "" } else { "." };
        self.0.0 = format!("{parent}{separator}{}", self.0.0);
        self
    }

    #[cold]
    pub(crate) fn in_request(self) -> Error {
        Error::new(Reason::InvalidParams, format!("Invalid params: {self}"))
    }

    #[cold]
    pub(crate) fn in_reply(self) -> Error {
        Error::invalid_reply(self)
    }
}

impl std::fmt::Display for Flaw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (field, problem) = &*self.0;
        write!(f, "{} {problem}", if field.is_empty() { "the value" } else { field })
    }
}

/// Reads an object, naming it in the path of any flaw inside.
fn object<T>(value: Value, read: impl FnOnce() -> Read<T>) -> Read<T> {
    if !value.is_object() {
        return Err(Flaw::at(value, "must be an object"));
    }
    read().map_err(|flaw| flaw.within(value.key().name()))
}

/// An object's members, but for protocol keys that are null.
fn present(object: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    use super::json::Key;
    object.children().filter(|member| !member.is_null() || matches!(member.key(), Key::Other | Key::Data))
}

fn string(value: Value) -> Read<Json> {
    if value.is_string() { Ok(value.json()) } else { Err(Flaw::at(value, "must be a string")) }
}

fn filled_string(value: Value) -> Read<Option<Json>> {
    Ok(Some(string(value)?).filter(|_| value.raw().len() > 2))
}

fn metadata(value: Value) -> Read<Option<Json>> {
    object(value, || Ok(Some(value.json())))
}

fn boolean(value: Value) -> Read<bool> {
    value.scalar().ok_or_else(|| Flaw::at(value, "must be true or false"))
}

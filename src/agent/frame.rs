//! One thing that comes back from an agent: what it means, together with the bytes that it came in.
//!
//! Where the client speaks as the agent does, those bytes go on. Both halves are private, so they cannot come to
//! disagree: [`Frame::edit`] discards the bytes, and [`Frame::rename_context`] changes the one field in both.

use bytes::Bytes;

use crate::protocol::{
    Error, binding,
    json::{self, Key},
    model::{Event, Id, Outcome},
    sse,
};

/// The frames that were ready at once. A layer's work and a write to the client are done once for all of them.
pub type Batch = Vec<Frame>;

#[derive(Clone)]
pub struct Frame {
    meaning: Meaning,
    original: Original,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "most frames are events, and a box would cost each an allocation")]
enum Meaning {
    /// An event, or another operation's result.
    Outcome(Outcome),
    /// The agent's error, inside a stream that passes untouched.
    Error(Error),
    /// Whole SSE comment lines.
    Comment(Bytes),
    /// Nobody needed to read it, or it cannot be read.
    Unread,
}

#[derive(Clone)]
enum Original {
    /// The gateway made it, or the client speaks differently.
    None,
    /// A whole JSON body.
    Body(Bytes),
    /// One section of an SSE stream, which holds at most one event.
    Section(Bytes),
    /// Any part of an SSE stream. Only the last event in it was read.
    Excerpt(Bytes),
    /// A section that has been edited. The frames around it still pass untouched.
    Edited,
}

/// What a client is sent for a frame of a stream.
pub enum Output {
    /// The agent's own bytes.
    Original(Bytes),
    /// An event to be written in the client's dialect.
    Event(Event),
    /// The same, but amid the agent's own bytes.
    Replacement(Event),
    Comment(Bytes),
    Nothing,
}

impl From<Outcome> for Frame {
    fn from(outcome: Outcome) -> Self {
        Self { meaning: Meaning::Outcome(outcome), original: Original::None }
    }
}

impl From<Event> for Frame {
    fn from(event: Event) -> Self {
        Outcome::Event(event).into()
    }
}

impl Frame {
    pub fn batch(events: impl IntoIterator<Item = Event>) -> Batch {
        events.into_iter().map(Self::from).collect()
    }

    pub fn comment(lines: Bytes) -> Self {
        Self { meaning: Meaning::Comment(lines), original: Original::None }
    }

    /// A reply or a notification, with its `body` if that may be passed on.
    pub fn of_body(outcome: Outcome, body: Option<Bytes>) -> Self {
        Self { meaning: Meaning::Outcome(outcome), original: body.map_or(Original::None, Original::Body) }
    }

    /// One section of a stream that passes untouched, with what was `read` of it.
    pub fn of_section(read: Option<Result<Event, Error>>, section: Bytes) -> Self {
        Self { meaning: Meaning::of(read), original: Original::Section(section) }
    }

    /// Any part of a stream that passes untouched, with what was read of its `last` event. It cannot be changed, so
    /// there are none in the answer to a call whose `reading` is above `Skim`.
    pub fn of_excerpt(last: Option<Result<Event, Error>>, excerpt: Bytes) -> Self {
        Self { meaning: Meaning::of(last), original: Original::Excerpt(excerpt) }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Meaning::Outcome(outcome) = &self.meaning { Some(outcome) } else { None }
    }

    pub fn event(&self) -> Option<&Event> {
        if let Meaning::Outcome(Outcome::Event(event)) = &self.meaning { Some(event) } else { None }
    }

    pub fn into_event(self) -> Option<Event> {
        if let Meaning::Outcome(Outcome::Event(event)) = self.meaning { Some(event) } else { None }
    }

    pub fn error(&self) -> Option<&Error> {
        if let Meaning::Error(error) = &self.meaning { Some(error) } else { None }
    }

    pub fn is_comment(&self) -> bool {
        matches!(self.meaning, Meaning::Comment(_))
    }

    /// The agent's JSON body, if that is what the client is to get.
    pub fn original_body(&self) -> Option<&Bytes> {
        if let Original::Body(body) = &self.original { Some(body) } else { None }
    }

    /// Whether it is part of a stream whose bytes pass from the agent to the client.
    pub fn is_passthrough(&self) -> bool {
        matches!(self.original, Original::Section(_) | Original::Excerpt(_) | Original::Edited)
    }

    /// The event, to be changed. It is then written afresh, and the agent's bytes are not sent.
    pub fn edit(&mut self) -> Option<&mut Event> {
        let Meaning::Outcome(Outcome::Event(event)) = &mut self.meaning else { return None };
        self.original = match self.original {
            Original::Excerpt(_) => return None,
            Original::Section(_) | Original::Edited => Original::Edited,
            Original::Body(_) | Original::None => Original::None,
        };
        Some(event)
    }

    /// Puts `new` in each `contextId` or `sessionId` field that has `old`, and keeps every other byte.
    pub fn rename_context(&mut self, old: &str, new: &Id) {
        if self.replace_field(&Key::OF_CONTEXT, old, new)
            && let Meaning::Outcome(Outcome::Event(event)) = &mut self.meaning
        {
            event.rename_context(old, new);
        }
    }

    /// Changes the bytes alone, and says whether the meaning must follow.
    fn replace_field(&mut self, keys: &[Key], old: &str, new: &str) -> bool {
        let find = |json| binding::parse_reply(json).map(|it| it.replacements(keys, old, new)).unwrap_or_default();
        match &mut self.original {
            Original::Excerpt(_) => return false,
            Original::Body(body) => *body = json::splice(body, &find(body.clone())).unwrap_or_else(|| body.clone()),
            Original::Section(section) => *section = sse::splice_data(section, find).unwrap_or_else(|| section.clone()),
            Original::None | Original::Edited => {}
        }
        true
    }

    pub fn into_output(self) -> Output {
        match (self.original, self.meaning) {
            (Original::Section(bytes) | Original::Excerpt(bytes), _) => Output::Original(bytes),
            (Original::Edited, Meaning::Outcome(Outcome::Event(event))) => Output::Replacement(event),
            (_, Meaning::Outcome(Outcome::Event(event))) => Output::Event(event),
            (_, Meaning::Comment(lines)) => Output::Comment(lines),
            _ => Output::Nothing,
        }
    }
}

impl Meaning {
    fn of(read: Option<Result<Event, Error>>) -> Self {
        match read {
            Some(Ok(event)) => Self::Outcome(Outcome::Event(event)),
            Some(Err(error)) if error.agent.is_some() => Self::Error(error),
            // The client may understand its own dialect better than the gateway does.
            _ => Self::Unread,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Dialect, Wire, model::Ids, stream::EventReader};

    /// Has the context in two protocol fields, one of them escaped, and in a payload.
    const DATA: &str = r#"{ "result":{"kind":"status-update","context_id" : "\u006fld","x":1.10,
"status":{"message":{"messageId":"m","contextId":"old","parts":[{"data":{"contextId":"old"}}]}}},"id":1}"#;

    fn read(data: &'static str) -> Event {
        EventReader::new(Wire::json_rpc(Dialect::V03), &Ids::default()).read(data.into()).unwrap().0
    }

    fn section_of(data: &str) -> String {
        format!("id: 7\r\ndata: {}\r\n: note\r\n\r\n", data.replace('\n', "\r\ndata:"))
    }

    fn renamed() -> String {
        DATA.replace(r"\u006fld", r#"n\"ew"#).replacen(r#""old""#, r#""n\"ew""#, 1)
    }

    #[test]
    fn renaming_a_context_changes_that_field_and_no_other_byte() {
        let mut section = Frame::of_section(Some(Ok(read(DATA))), section_of(DATA).into());
        let mut body = Frame::of_body(Outcome::Event(read(DATA)), Some(DATA.into()));
        for frame in [&mut section, &mut body] {
            frame.rename_context("old", &"n\"ew".into());
            assert_eq!(frame.event(), Some(&read(renamed().leak())));
        }
        assert_eq!(body.original_body().unwrap(), &renamed());
        assert!(matches!(section.into_output(), Output::Original(bytes) if bytes == section_of(&renamed())));
    }

    #[test]
    fn an_edited_event_never_goes_on_in_its_old_bytes() {
        let mut section = Frame::of_section(Some(Ok(read(DATA))), section_of(DATA).into());
        let mut body = Frame::of_body(Outcome::Event(read(DATA)), Some(DATA.into()));
        assert!(section.edit().is_some() && body.edit().is_some());
        assert!(matches!(section.into_output(), Output::Replacement(_)));
        assert_eq!(body.original_body(), None);
    }

    #[test]
    fn an_excerpt_cannot_be_edited_since_it_holds_events_that_were_not_read() {
        let mut excerpt = Frame::of_excerpt(Some(Ok(read(DATA))), section_of(DATA).repeat(2).into());
        assert!(excerpt.edit().is_none());
        assert!(matches!(excerpt.into_output(), Output::Original(bytes) if bytes == section_of(DATA).repeat(2)));
    }
}

//! Messages, artifacts and their parts.

use super::{Flaw, Read, Reader, filled_string, metadata, object, present, string};
use crate::protocol::{
    Dialect,
    json::{Json, Key, Value},
    model::{Artifact, Content, Message, Part, Role, mint_id},
    stash,
};

impl Reader {
    pub fn message(&mut self, value: Value) -> Read<Message> {
        object(value, || {
            let mut message = Message::default();
            let mut role = None;
            let mut has_kind = false;
            for member in present(value) {
                match member.key() {
                    Key::MessageId => message.id = self.id(member)?,
                    Key::ContextId => message.context_id = self.id(member)?,
                    Key::TaskId => message.task_id = self.id(member)?,
                    Key::Role => role = self.role(member)?,
                    Key::Parts => message.parts = self.list(member, Self::part)?,
                    Key::Metadata => message.metadata = metadata(member)?,
                    Key::Extensions => message.extensions = Some(member.json()),
                    Key::ReferenceTaskIds => {
                        let ids = self.list(member, |reader, id| reader.id(id))?;
                        message.reference_task_ids = ids.into_iter().flatten().collect();
                    }
                    Key::Kind => has_kind = true,
                    Key::Type if member.raw() == "\"message\"" => {}
                    _ => message.extra.push(member.member()),
                }
            }
            if self.from_client && message.parts.is_empty() {
                return Err(Flaw::new("parts", "must be a list of at least one part"));
            }
            // Clients that abbreviate leave `kind` out too. One that gives it is held to what 0.3 requires.
            if self.from_client && self.dialect == Dialect::V03 && has_kind {
                message.id.as_ref().ok_or_else(|| Flaw::new("messageId", "is required"))?;
                role.ok_or_else(|| Flaw::new("role", "is required"))?;
            }
            self.marks.v03 |= has_kind;
            self.marks.abbreviated |= message.id.is_none() && role.is_none();
            self.marks.incomplete |=
                message.id.is_none() || role.is_none() || (self.dialect == Dialect::V03 && !has_kind);
            message.role = role.unwrap_or(if self.from_client { Role::User } else { Role::Agent });
            message.id.get_or_insert_with(mint_id);
            Ok(message)
        })
    }

    fn role(&mut self, value: Value) -> Read<Option<Role>> {
        let text = value.text().unwrap_or_else(|| value.raw().into());
        let bare = text.strip_prefix("ROLE_");
        self.marks.v1 |= bare.is_some() || value.is_number();
        self.marks.v03 |= bare.is_none() && value.is_string();
        let written = bare.unwrap_or_else(|| text.trim());
        let is = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(written));
        match () {
            () if is(&["user", "1"]) => Ok(Some(Role::User)),
            () if is(&["agent", "2"]) => Ok(Some(Role::Agent)),
            () if is(&["unspecified", "0", ""]) || !self.from_client => Ok(None),
            () => Err(Flaw::at(value, "must be the user's or the agent's role")),
        }
    }

    pub fn artifact(&mut self, value: Value) -> Read<Artifact> {
        object(value, || {
            let mut artifact = Artifact::default();
            for member in present(value) {
                match member.key() {
                    Key::ArtifactId => artifact.id = self.id(member)?.unwrap_or_default(),
                    Key::Id if self.dialect == Dialect::Intugle => artifact.id = self.id(member)?.unwrap_or_default(),
                    Key::Name => artifact.name = filled_string(member)?,
                    Key::Description => artifact.description = filled_string(member)?,
                    Key::Parts => artifact.parts = self.list(member, Self::part)?,
                    Key::Metadata => artifact.metadata = metadata(member)?,
                    Key::Extensions => artifact.extensions = Some(member.json()),
                    _ => artifact.extra.push(member.member()),
                }
            }
            // Which artifact an Intugle event without an id means depends on the one before it.
            if artifact.id.is_empty() && self.dialect != Dialect::Intugle {
                artifact.id = mint_id();
            }
            Ok(artifact)
        })
    }

    pub fn part(&mut self, value: Value) -> Read<Part> {
        object(value, || {
            let mut part = Part::new(Content::Unknown(Json::NULL));
            let mut contents = Contents::default();
            let mut is_known_kind = true;
            let mut has_kind = false;
            for member in present(value) {
                match member.key() {
                    Key::Text => contents.offer(Content::Text(string(member)?)),
                    Key::Data => contents.offer(Content::Data(member.json())),
                    Key::Url => contents.offer(Content::Url(string(member)?)),
                    Key::Raw => contents.offer(Content::Bytes(string(member)?)),
                    Key::File => file(member, &mut part, &mut contents)?,
                    Key::MediaType => part.media_type = filled_string(member)?,
                    Key::Filename => part.filename = filled_string(member)?,
                    Key::Metadata => part.metadata = metadata(member)?,
                    Key::Kind => (is_known_kind, has_kind) = (names_kind(member), true),
                    Key::Type if names_kind(member) => {}
                    _ => part.extra.push(member.member()),
                }
                self.marks.v03 |= matches!(member.key(), Key::Kind | Key::File);
                self.marks.v1 |= matches!(member.key(), Key::Url | Key::Raw);
            }
            self.marks.incomplete |= match self.dialect {
                Dialect::V1 => false,
                Dialect::V03 => !has_kind,
                Dialect::Intugle => part.media_type.is_none(),
            };
            if contents.filled > 1 && self.from_client {
                return Err(Flaw::new("", "must hold only one of text, data and a file"));
            }
            let is_known = contents.filled <= 1 && is_known_kind;
            match contents.best.filter(|_| is_known) {
                Some(content) => part.content = content,
                None => return Ok(Part::new(Content::Unknown(value.json()))),
            }
            self.restore(&mut part);
            Ok(part)
        })
    }

    /// Undoes what a dialect's writer did with the things that it has no field for.
    fn restore(&mut self, part: &mut Part) {
        if self.dialect == Dialect::Intugle
            && let Content::Text(text) = &part.content
            && part.is_of_type("application/json")
            && let Some(Ok(data)) = text.text().map(|text| Json::parse(text.into_owned().into()))
        {
            part.content = Content::Data(data);
            part.media_type = None;
        }
        if part.metadata.is_none() || self.dialect == Dialect::V1 {
            return;
        }
        let mut take_string = |name| stash::take(&mut part.metadata, name).filter(|value| value.text().is_some());
        part.media_type = take_string(stash::MEDIA_TYPE).or(part.media_type.take());
        part.filename = take_string(stash::FILENAME).or(part.filename.take());
        if let Content::Data(data) = &part.content
            && data.as_str().get(1..).is_some_and(|members| members.trim_start().starts_with("\"value\""))
            && let Some(inner) = data.member("value")
            && stash::take(&mut part.metadata, stash::WRAPPED_DATA).is_some()
        {
            part.content = Content::Data(inner);
        }
        if self.dialect == Dialect::Intugle
            && let Some(document) = stash::take(&mut part.metadata, stash::PART).and_then(|file| file.document())
            && let Ok(file) = Self::of_agent(Dialect::V1).part(document.root())
        {
            *part = Part { metadata: part.metadata.take(), extra: std::mem::take(&mut part.extra), ..file };
        }
    }
}

fn names_kind(value: Value) -> bool {
    value.text().is_some_and(|kind| ["text", "file", "data"].iter().any(|known| known.eq_ignore_ascii_case(&kind)))
}

/// A part's candidates for its content. Some serialisers write the unused ones as empty.
#[derive(Default)]
struct Contents {
    best: Option<Content>,
    filled: u8,
}

impl Contents {
    fn offer(&mut self, content: Content) {
        let is_filled = !matches!(content.json().as_str(), "\"\"" | "null");
        self.filled = self.filled.saturating_add(is_filled.into());
        if is_filled || self.best.is_none() || (self.filled == 0 && matches!(content, Content::Text(_))) {
            self.best = Some(content);
        }
    }
}

fn file(value: Value, part: &mut Part, contents: &mut Contents) -> Read<()> {
    object(value, || {
        for member in present(value) {
            match member.key() {
                Key::Uri => contents.offer(Content::Url(string(member)?)),
                Key::Bytes => contents.offer(Content::Bytes(string(member)?)),
                Key::Name => part.filename = filled_string(member)?,
                Key::MimeType | Key::MediaType => part.media_type = filled_string(member)?,
                Key::Other => part.extra.push(member.member()),
                // On the part, where 1.0 would have it, the key would mean something else.
                _ => return Err(Flaw::at(member, "is not a field of a file")),
            }
        }
        Ok(())
    })
}

//! Tasks, and the events that change them.

use super::{Flaw, Read, Reader, boolean, metadata, object, present};
use crate::protocol::{
    json::{Key, Value},
    model::{ArtifactUpdate, Event, State, Status, StatusUpdate, Task},
};

impl Reader {
    /// A task, a message or an update: wrapped as in 1.0, tagged as in 0.3, or neither.
    pub fn event(&mut self, value: Value) -> Read<Event> {
        if !value.is_object() {
            return Err(Flaw::new("result", "must be an object"));
        }
        let mut keys = 0u128;
        for member in present(value) {
            let wrapped = match member.key() {
                Key::Task => Event::Task(self.task(member)?),
                Key::Message if member.is_object() => Event::Message(self.message(member)?),
                Key::StatusUpdate => Event::Status(self.status_update(member)?),
                Key::ArtifactUpdate => Event::Artifact(self.artifact_update(member)?),
                key => {
                    keys |= 1 << key as u8;
                    continue;
                }
            };
            self.marks.v1 = true;
            return Ok(wrapped);
        }
        let has = |key: Key| keys >> key as u8 & 1 == 1;
        let kind = value.get(Key::Kind).or_else(|| value.get(Key::Type)).map(Value::raw);
        let is_update = kind.map_or(!has(Key::Id), |kind| kind != "\"task\"");
        match () {
            () if has(Key::Artifact) => self.artifact_update(value).map(Event::Artifact),
            () if has(Key::Status) && is_update => self.status_update(value).map(Event::Status),
            () if has(Key::Status) => self.task(value).map(Event::Task),
            () if has(Key::Parts) => self.message(value).map(Event::Message),
            () => Err(Flaw::new("result", "is neither a task, a message nor an update")),
        }
    }

    pub fn task(&mut self, value: Value) -> Read<Task> {
        object(value, || {
            let mut task = Task::default();
            for member in present(value) {
                match member.key() {
                    Key::Id => task.ids.task = self.id(member)?,
                    Key::ContextId => task.ids.context = self.id(member)?,
                    Key::Status => task.status = self.status(member)?,
                    Key::Artifacts => task.artifacts = self.list(member, Self::artifact)?,
                    Key::History => task.history = self.list(member, Self::message)?,
                    Key::Metadata => task.metadata = metadata(member)?,
                    Key::Kind | Key::Type => self.marks.v03 = true,
                    _ => task.extra.push(member.member()),
                }
            }
            Ok(task)
        })
    }

    fn status(&mut self, value: Value) -> Read<Status> {
        if value.is_string() {
            return Ok(Status { state: self.state(value).unwrap_or_default(), ..Status::default() });
        }
        object(value, || {
            let mut status = Status::default();
            for member in present(value) {
                match member.key() {
                    Key::State => status.state = self.state(member).unwrap_or_default(),
                    Key::Message => status.message = Some(Box::new(self.message(member)?)),
                    Key::Timestamp => status.timestamp = Some(member.json()),
                    _ => status.extra.push(member.member()),
                }
            }
            Ok(status)
        })
    }

    pub fn state(&mut self, value: Value) -> Option<State> {
        if let Some(number) = value.scalar::<usize>() {
            self.marks.v1 = true;
            return State::ALL.get(number).copied();
        }
        let text = value.text()?;
        let bare = text.strip_prefix("TASK_STATE_");
        self.marks.v1 |= bare.is_some();
        self.marks.v03 |= bare.is_none();
        let name = bare.unwrap_or_else(|| text.trim()).as_bytes();
        let fold = |letter: &u8| if *letter == b'_' { b'-' } else { letter.to_ascii_lowercase() };
        let is = |known: &str| known.len() == name.len() && known.bytes().eq(name.iter().map(fold));
        let alias = [("cancelled", State::Canceled), ("unspecified", State::Unknown)];
        let names = State::ALL.into_iter().map(|state| (state.name(), state));
        names.chain(alias).find(|(known, _)| is(known)).map(|(_, state)| state)
    }

    fn status_update(&mut self, value: Value) -> Read<StatusUpdate> {
        object(value, || {
            let mut update = StatusUpdate::default();
            for member in present(value) {
                match member.key() {
                    Key::TaskId | Key::Id => update.ids.task = self.id(member)?,
                    Key::ContextId => update.ids.context = self.id(member)?,
                    Key::Status => update.status = self.status(member)?,
                    Key::Final => update.closes = boolean(member)?,
                    Key::Metadata => update.metadata = metadata(member)?,
                    Key::Kind | Key::Type => self.marks.v03 = true,
                    _ => update.extra.push(member.member()),
                }
            }
            update.closes &= !update.status.state.is_settled();
            Ok(update)
        })
    }

    fn artifact_update(&mut self, value: Value) -> Read<ArtifactUpdate> {
        object(value, || {
            let mut update = ArtifactUpdate::default();
            for member in present(value) {
                match member.key() {
                    Key::TaskId | Key::Id => update.ids.task = self.id(member)?,
                    Key::ContextId => update.ids.context = self.id(member)?,
                    Key::Artifact => update.artifact = self.artifact(member)?,
                    Key::Append => update.append = boolean(member)?,
                    Key::LastChunk => update.last_chunk = boolean(member)?,
                    Key::Metadata => update.metadata = metadata(member)?,
                    Key::Kind | Key::Type => self.marks.v03 = true,
                    _ => update.extra.push(member.member()),
                }
            }
            Ok(update)
        })
    }
}

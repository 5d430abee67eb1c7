//! Reads an Intugle agent's events, which lean on the ones before them for their ids.

use std::collections::HashSet;

use crate::protocol::{
    Dialect,
    json::{Json, Key, Value},
    model::{
        Artifact, ArtifactUpdate, Content, Event, Extra, Id, Ids, Message, Part, State, Status, StatusUpdate, Task,
        detach, mint_id,
    },
    read::{Flaw, Read, Reader},
    stash,
};

pub struct EventReader {
    ids: Ids,
    /// The id under which `message.updated` keeps replacing its text.
    growing_message: Option<Id>,
    /// The last artifact that came without an id, and its components.
    unnamed: Option<(Id, Vec<Component>)>,
}

impl EventReader {
    /// `ids` are those of the request, since the events may have none.
    pub fn new(ids: Ids) -> Self {
        Self { ids, growing_message: None, unnamed: None }
    }

    pub fn read(&mut self, event: Value) -> Read<Event> {
        let mut reader = Reader::of_agent(Dialect::Intugle);
        let kind = event.get(Key::Type).and_then(Value::text).ok_or_else(|| Flaw::new("type", "is required"))?;
        let task = event.get(Key::Task);
        if let Some(id) = task.and_then(|task| task.get(Key::Id)).or_else(|| event.get(Key::TaskId)) {
            self.ids.task = reader.id(id)?.as_ref().map(detach).or(self.ids.task.take());
        }
        self.ids.task.get_or_insert_with(mint_id);
        let ids = self.ids.clone();
        let known = [Key::Type, Key::Task, Key::TaskId, Key::ContextId, Key::Message, Key::Artifact, Key::Metadata];
        let mut extra = unknown_members(event, &known);
        let mut metadata = event.get(Key::Metadata).filter(|value| value.is_object()).map(Value::json);
        let mut message = event.get(Key::Message).map(|value| message(&mut reader, value)).transpose()?;

        let mut state = State::Working;
        match (&*kind, event.get(Key::Artifact)) {
            ("artifact.updated", Some(artifact)) => {
                let artifact = self.identify(reader.artifact(artifact)?);
                return Ok(Event::Artifact(ArtifactUpdate { ids, artifact, metadata, extra, ..Default::default() }));
            }
            ("message.updated", _) => {
                let has_id = event.get(Key::Message).is_some_and(|message| message.get(Key::MessageId).is_some());
                if let Some(message) = message.as_mut().filter(|_| !has_id) {
                    message.id = Some(self.growing_message.get_or_insert_with(mint_id).clone());
                }
            }
            ("task.created" | "task.updated", _) => {
                let field = |key| task.and_then(|task| task.get(key));
                metadata = metadata.or(field(Key::Metadata).filter(|value| value.is_object()).map(Value::json));
                let stashed = stash::take(&mut metadata, stash::STATE).and_then(|state| state.open());
                let written = stashed.as_ref().map(|state| state.root()).or(field(Key::State));
                let default = if kind == "task.created" { State::Submitted } else { State::Working };
                state = written.and_then(|state| reader.state(state)).unwrap_or(default);
                if let Some(error) = field(Key::Error) {
                    explain(message.get_or_insert_with(|| Message::from_agent(Vec::new())), error);
                }
                let known = [Key::Id, Key::ContextId, Key::State, Key::Error, Key::Metadata];
                extra.extend(task.into_iter().flat_map(|task| unknown_members(task, &known)));
            }
            _ => {
                message = Some(Message::from_agent(vec![Part::new(Content::Data(event.json()))]));
                metadata = None;
                extra = Extra::new();
            }
        }
        let status = Status::now(state, message);
        Ok(if kind == "task.created" {
            Event::Task(Task { ids, status, metadata, extra, ..Task::default() })
        } else {
            Event::Status(StatusUpdate { ids, status, closes: false, metadata, extra })
        })
    }

    /// An artifact without an id replaces the previous one only if it supersedes or repeats all of it.
    fn identify(&mut self, mut artifact: Artifact) -> Artifact {
        let previous = self.unnamed.take();
        if artifact.id.is_empty() {
            let components = components(&artifact);
            let indexes: HashSet<_> = components.iter().filter_map(|new| new.index.as_deref()).collect();
            let wholes: HashSet<_> = components.iter().map(|new| new.whole.as_str()).collect();
            let comes_again = |old: &Component| {
                let is_superseded = old.partial && old.index.as_deref().is_some_and(|index| indexes.contains(index));
                is_superseded || wholes.contains(old.whole.as_str())
            };
            let replaced = previous.filter(|(_, old)| !old.is_empty() && old.iter().all(comes_again));
            artifact.id = replaced.map_or_else(mint_id, |(id, _)| id);
            self.unnamed = Some((artifact.id.clone(), components));
        }
        artifact
    }
}

/// Members that would mean something else on an A2A event are left out with the known ones.
fn unknown_members(object: Value, known: &[Key]) -> Extra {
    let reserved = [Key::Id, Key::Kind, Key::Status, Key::Final, Key::Append, Key::LastChunk, Key::History];
    let is_unknown = |member: &Value| !known.contains(&member.key()) && !reserved.contains(&member.key());
    object.children().filter(|_| object.is_object()).filter(is_unknown).map(Value::member).collect()
}

fn message(reader: &mut Reader, value: Value) -> Read<Message> {
    if value.is_string() {
        return Ok(Message::from_agent(vec![Part::new(Content::Text(value.json()))]));
    }
    reader.message(value)
}

/// Adds `task.error` to the status message, unless the message already says it.
fn explain(message: &mut Message, error: Value) {
    let text = if error.is_string() { Some(error) } else { error.get(Key::Message).filter(|text| text.is_string()) };
    if let Some(text) = text.filter(|text| text.text().is_some_and(|text| text != message.text())) {
        message.parts.insert(0, Part::new(Content::Text(text.json())));
    }
    if !error.is_string() {
        message.parts.push(Part::new(Content::Data(error.json())));
    }
}

struct Component {
    index: Option<String>,
    partial: bool,
    whole: Json,
}

fn components(artifact: &Artifact) -> Vec<Component> {
    let lists = artifact.parts.iter().filter_map(|part| part.metadata.as_ref()?.member("ui_components")?.open());
    let component = |whole: Json| Component {
        index: whole.member("index").map(|index| index.as_str().to_owned()),
        partial: whole.member("status").is_some_and(|status| status.as_str() == "\"partial\""),
        whole,
    };
    lists.flat_map(|list| list.root().children().map(Value::json).collect::<Vec<_>>()).map(component).collect()
}

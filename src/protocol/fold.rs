//! Events into a task, and a task into events.

use foldhash::HashMap;

use super::{
    Error, Reason,
    json::Json,
    model::{Artifact, ArtifactUpdate, Event, Id, Ids, Message, Part, State, Status, StatusUpdate, Task, mint_id},
    overlay::{Overlay, members_size},
};

/// A task that events are applied to, in time proportional to each event.
#[derive(Default)]
pub struct Fold {
    task: Task,
    artifact_places: HashMap<Id, usize>,
    metadata: Overlay,
    /// By the artifact's place.
    appended: HashMap<usize, Appended>,
    size: usize,
}

impl Fold {
    pub fn new(task: Task) -> Self {
        let mut fold = Self::default();
        fold.apply(Event::Task(task));
        fold
    }

    pub fn ids(&self) -> &Ids {
        &self.task.ids
    }

    pub fn status(&self) -> &Status {
        &self.task.status
    }

    pub(crate) fn has_artifacts(&self) -> bool {
        !self.task.artifacts.is_empty()
    }

    /// Takes time in proportion to the metadata that has been merged.
    pub fn task(&mut self) -> &Task {
        self.metadata.flush_object(&mut self.task.metadata);
        for (place, mut appended) in std::mem::take(&mut self.appended) {
            appended.flush(&mut self.task.artifacts[place]);
        }
        &self.task
    }

    pub fn into_task(mut self) -> Task {
        self.task();
        self.task
    }

    /// About how many bytes the task takes as JSON.
    pub fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn remember(&mut self, message: Message) {
        self.size += message_size(&message);
        self.task.history.push(message);
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Task(Task { ids, status, artifacts, history, metadata, extra }) => {
                self.update(&ids, metadata);
                if !history.is_empty() {
                    self.size -= self.task.history.drain(..).map(|old| message_size(&old)).sum::<usize>();
                    history.into_iter().for_each(|message| self.remember(message));
                    self.size -= self.task.status.message.take().map_or(0, |old| message_size(&old));
                }
                artifacts.into_iter().for_each(|artifact| self.put(artifact, false));
                self.set_status(status);
                if !extra.is_empty() {
                    self.size = self.size + members_size(&extra) - members_size(&self.task.extra);
                    self.task.extra = extra;
                }
            }
            Event::Message(message) => self.remember(message),
            Event::Status(StatusUpdate { ids, status, metadata, .. }) => {
                self.update(&ids, metadata);
                self.set_status(status);
            }
            Event::Artifact(ArtifactUpdate { ids, artifact, append, .. }) => {
                self.update(&ids, None);
                self.put(artifact, append);
            }
        }
    }

    fn update(&mut self, ids: &Ids, metadata: Option<Json>) {
        self.task.ids.fill_from(ids);
        self.metadata.add_to_object(&mut self.task.metadata, metadata, &mut self.size);
    }

    /// The message of the old status joins the history, unless the new one is a later version of it.
    fn set_status(&mut self, status: Status) {
        self.size = self.size + status_size(&status) - status_size(&self.task.status);
        let old = std::mem::replace(&mut self.task.status, status).message;
        if let Some(old) = old.filter(|old| self.task.status.message.as_ref().is_none_or(|new| new.id != old.id)) {
            self.remember(*old);
        }
    }

    fn put(&mut self, artifact: Artifact, appends: bool) {
        match self.artifact_places.get(&artifact.id) {
            Some(&place) if appends => {
                self.appended.entry(place).or_default().append(
                    &mut self.task.artifacts[place],
                    artifact,
                    &mut self.size,
                );
            }
            Some(&place) => {
                self.appended.remove(&place).unwrap_or_default().flush(&mut self.task.artifacts[place]);
                self.size += artifact_size(&artifact);
                self.size -= artifact_size(&std::mem::replace(&mut self.task.artifacts[place], artifact));
            }
            None => {
                self.size += artifact_size(&artifact);
                self.artifact_places.insert(artifact.id.clone(), self.task.artifacts.len());
                self.task.artifacts.push(artifact);
            }
        }
    }
}

/// What an artifact's chunks have added to its metadata and its unknown members.
#[derive(Default)]
pub struct Appended {
    metadata: Overlay,
    extra: Overlay,
}

impl Appended {
    /// Adds `chunk` to `artifact`, and brings up to date a `size` that includes the artifact's.
    pub fn append(&mut self, artifact: &mut Artifact, mut chunk: Artifact, size: &mut usize) {
        *size += parts_size(&chunk.parts);
        artifact.parts.append(&mut chunk.parts);
        let Artifact { name, description, extensions, .. } = artifact;
        for (label, newer) in [(name, chunk.name), (description, chunk.description), (extensions, chunk.extensions)] {
            if newer.is_some() {
                *size = *size + json_size(&newer) - json_size(label);
                *label = newer;
            }
        }
        self.metadata.add_to_object(&mut artifact.metadata, chunk.metadata, size);
        self.extra.add_to_members(&mut artifact.extra, chunk.extra, size);
    }

    /// Makes the artifact whole.
    pub(crate) fn flush(&mut self, artifact: &mut Artifact) {
        self.metadata.flush_object(&mut artifact.metadata);
        self.extra.flush_members(&mut artifact.extra);
    }
}

/// The updates that bring a client who knows only the task's id up to date.
pub fn unfold(task: Task) -> Vec<Event> {
    let Task { ids, status, artifacts, metadata, .. } = task;
    let mut events: Vec<_> = artifacts.into_iter().map(|whole| Event::whole_artifact(ids.clone(), whole)).collect();
    events.push(Event::Status(StatusUpdate { ids, status, metadata, ..StatusUpdate::default() }));
    events
}

/// The updates that lead from one reading of a task to a later one.
pub fn changes(before: &Task, after: &Task) -> Vec<Event> {
    let known: HashMap<_, _> = before.artifacts.iter().map(|artifact| (&artifact.id, artifact)).collect();
    let last_chunk = after.status.state.is_terminal();
    let mut events = Vec::new();
    for artifact in &after.artifacts {
        let old = known.get(&artifact.id);
        if old.is_some_and(|old| *old == artifact) {
            continue;
        }
        let added = old.and_then(|old| artifact.parts.strip_prefix(&*old.parts)).filter(|added| !added.is_empty());
        let mut artifact = artifact.clone();
        artifact.parts.drain(..artifact.parts.len() - added.map_or(artifact.parts.len(), <[Part]>::len));
        let update = ArtifactUpdate { artifact, append: added.is_some(), last_chunk, ..ArtifactUpdate::default() };
        events.push(Event::Artifact(ArtifactUpdate { ids: after.ids.clone(), ..update }));
    }
    if before.status != after.status || before.metadata != after.metadata {
        events.extend(unfold(Task { artifacts: Vec::new(), history: Vec::new(), ..after.clone() }));
    }
    events
}

/// A bare message as a task that completed with it.
pub(crate) fn task_of(message: Message) -> Task {
    let ids = Ids { task: message.task_id.clone().or_else(|| Some(mint_id())), context: message.context_id.clone() };
    Task { ids, status: Status::now(State::Completed, None), artifacts: vec![message.into()], ..Task::default() }
}

pub(crate) fn too_large(max_size: usize) -> Error {
    Error::new(Reason::InvalidReply, format!("The task grew past the limit of {max_size} bytes"))
}

/// What each part, message and artifact takes beside its content.
const OVERHEAD: usize = 32;

fn json_size(json: &Option<Json>) -> usize {
    json.as_ref().map_or(0, |json| json.as_str().len())
}

fn parts_size(parts: &[Part]) -> usize {
    let size = |part: &Part| {
        let labels = json_size(&part.metadata) + json_size(&part.filename) + json_size(&part.media_type);
        OVERHEAD + part.content.json().as_str().len() + labels + members_size(&part.extra)
    };
    parts.iter().map(size).sum()
}

pub(crate) fn message_size(message: &Message) -> usize {
    let ids = [&message.id, &message.task_id, &message.context_id].into_iter().flatten();
    let ids: usize = ids.chain(&message.reference_task_ids).map(|id| id.len()).sum();
    let labels = json_size(&message.metadata) + json_size(&message.extensions) + members_size(&message.extra);
    OVERHEAD + ids + parts_size(&message.parts) + labels
}

fn status_size(status: &Status) -> usize {
    status.message.as_deref().map_or(0, message_size) + json_size(&status.timestamp) + members_size(&status.extra)
}

fn labels_size(artifact: &Artifact) -> usize {
    let labels = [&artifact.name, &artifact.description, &artifact.metadata, &artifact.extensions];
    labels.into_iter().map(json_size).sum::<usize>() + members_size(&artifact.extra)
}

pub fn task_size(task: &Task) -> usize {
    let messages = task.history.iter().chain(task.status.message.as_deref()).map(message_size);
    messages.chain(task.artifacts.iter().map(artifact_size)).sum::<usize>() + json_size(&task.metadata)
}

pub(crate) fn artifact_size(artifact: &Artifact) -> usize {
    OVERHEAD + artifact.id.len() + parts_size(&artifact.parts) + labels_size(artifact)
}

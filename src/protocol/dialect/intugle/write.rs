//! Writes a stream as an Intugle client expects it: `task.created` first, and each artifact whole.

use indexmap::IndexMap;

use super::{Intugle, Spelling};
use crate::protocol::{
    Error, fold,
    json::{Json, Out},
    model::{Artifact, ArtifactUpdate, Content, Event, Id, Ids, Part, State, Status, StatusUpdate, detach, mint_id},
    sse, stash,
};

/// Below this an artifact is sent again for every chunk.
const SMALL_ARTIFACT: usize = 1024;

pub struct EventWriter {
    /// Set once `task.created` is written.
    task: Option<Id>,
    artifacts: IndexMap<Id, Growing, foldhash::fast::RandomState>,
    /// The places in `artifacts` of those that grew since they were last written.
    grown: Vec<usize>,
    size: usize,
    max_size: usize,
}

#[derive(Default)]
struct Growing {
    update: ArtifactUpdate,
    appended: fold::Appended,
    size: usize,
    unsent: usize,
}

impl EventWriter {
    pub fn new(max_size: usize) -> Self {
        Self { task: None, artifacts: IndexMap::default(), grown: Vec::new(), size: 0, max_size }
    }

    pub fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), Error> {
        let opens = self.task.is_none();
        if opens {
            self.open(&event, out);
        }
        match event {
            Event::Message(message) if opens => {
                self.write(Event::whole_artifact(Ids::default(), message.into()), out)?;
                self.status(&StatusUpdate { status: Status::now(State::Completed, None), ..Default::default() }, out);
            }
            Event::Message(message) => {
                let status = Status::working_with(message);
                self.status(&StatusUpdate { status, ..StatusUpdate::default() }, out);
            }
            Event::Task(task) => {
                let is_news = task.status.state != State::Submitted || task.status.message.is_some();
                let events = fold::unfold(task).into_iter().filter(|event| is_news || event.state().is_none());
                events.into_iter().try_for_each(|event| self.write(event, out))?;
            }
            Event::Status(update) => self.status(&update, out),
            Event::Artifact(update) => self.artifact(update, out)?,
        }
        Ok(())
    }

    /// For a client that has had `task.created` from the agent itself.
    pub(crate) fn skip_opening(&mut self, task: Option<&Id>) {
        self.task = self.task.take().or(task.map(detach));
    }

    /// About how many bytes of artifacts it keeps.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Ends the stream with a failed task.
    pub fn fail(&mut self, error: &Error, out: &mut Vec<u8>) {
        // Only an artifact can be refused.
        let _ = self.write(Event::status(Ids::default(), Status::saying(State::Failed, &error.message)), out);
    }

    /// Writes the artifacts that grew. Unless `all` are wanted, one waits until it has grown by an eighth, so
    /// that the copies add up to a multiple of its size rather than to its square.
    pub fn flush(&mut self, all: bool, out: &mut Vec<u8>) {
        let Self { task, artifacts, grown, .. } = self;
        grown.retain(|&index| {
            let growing = &mut artifacts[index];
            if growing.unsent > 0 && (all || growing.size < SMALL_ARTIFACT || growing.unsent >= growing.size / 8) {
                growing.send(task.as_deref(), out);
            }
            growing.unsent > 0
        });
    }

    fn open(&mut self, first: &Event, out: &mut Vec<u8>) {
        let (task, context) = first.ids();
        let id = self.task.insert(task.map_or_else(mint_id, detach));
        event("task.created", out, |out| {
            out.key("task").object(|out| {
                out.key("id").string(id);
                out.optional_string("context_id", context.map(|id| &**id));
                out.key("state").word("submitted");
                if let Event::Task(task) = first {
                    out.optional("metadata", task.metadata.as_ref());
                    out.members(&task.extra);
                }
            });
        });
    }

    fn status(&mut self, update: &StatusUpdate, out: &mut Vec<u8>) {
        let Status { state, message, .. } = &update.status;
        self.flush(state.is_settled() || update.closes, out);
        let lost = matches!(state, State::Rejected | State::AuthRequired | State::Unknown);
        let own_state = lost.then(|| Json::string(state.name()));
        event("task.updated", out, |out| {
            out.key("task").object(|out| {
                out.optional_string("id", self.task.as_deref());
                out.key("state").word(Intugle::<true>::state(*state));
                if matches!(state, State::Failed | State::Rejected) {
                    let said = message.as_ref().map(|message| message.text()).filter(|text| !text.is_empty());
                    out.key("error").string(said.as_deref().unwrap_or("The task failed"));
                }
                stash::write(out, update.metadata.as_ref(), &[(stash::STATE, own_state.as_ref())]);
            });
            if let Some(message) = message {
                Intugle::<true>::message(message, out.key("message"));
            }
            out.members(&update.extra);
        });
    }

    fn artifact(&mut self, mut update: ArtifactUpdate, out: &mut Vec<u8>) -> Result<(), Error> {
        let entry = self.artifacts.entry(detach(&update.artifact.id));
        let index = entry.index();
        let growing = entry.or_default();
        let size_before = growing.size;
        // An agent that calls every chunk the last would otherwise cost a copy for each.
        let is_last = update.last_chunk && !(growing.update.append && growing.update.last_chunk);
        let append = update.append && growing.size > 0;
        let is_whole = is_last || !update.append;
        if append {
            let mut whole = std::mem::take(&mut growing.update.artifact);
            growing.appended.append(&mut whole, update.artifact, &mut growing.size);
            update.artifact = whole;
        } else {
            growing.size = fold::artifact_size(&update.artifact);
            growing.appended = Default::default();
        }
        if growing.unsent == 0 && !is_whole {
            self.grown.push(index);
        }
        growing.update = update;
        // A chunk that only changes a label is news too.
        growing.unsent += growing.size.saturating_sub(size_before).max(1);
        self.size = self.size + growing.size - size_before;
        if self.size > self.max_size {
            return Err(fold::too_large(self.max_size));
        }
        if is_whole {
            growing.send(self.task.as_deref(), out);
        }
        Ok(())
    }
}

impl Growing {
    fn send(&mut self, task: Option<&str>, out: &mut Vec<u8>) {
        self.unsent = 0;
        self.appended.flush(&mut self.update.artifact);
        // The first send leaves the parts of an artifact that came whole as they are.
        if self.update.append {
            join_text(&mut self.update.artifact);
        }
        event("artifact.updated", out, |out| {
            out.optional_string("task_id", task);
            Intugle::<false>::artifact(&self.update.artifact, out.key("artifact"));
            out.optional("metadata", self.update.metadata.as_ref());
            out.members(&self.update.extra);
        });
    }
}

/// Joins neighbouring chunks of text that differ in nothing else.
fn join_text(artifact: &mut Artifact) {
    let joins = |a: &Part, b: &Part| {
        matches!((&a.content, &b.content), (Content::Text(_), Content::Text(_)))
            && (&a.media_type, &a.filename, &a.metadata, &a.extra)
                == (&b.media_type, &b.filename, &b.metadata, &b.extra)
    };
    let joined = |run: &[Part]| {
        let text = Json::build(|out| {
            out.raw("\"");
            run.iter().map(|part| part.content.json().as_str()).for_each(|text| out.raw(&text[1..text.len() - 1]));
            out.raw("\"");
        });
        Part { content: Content::Text(text), ..run[0].clone() }
    };
    let runs = artifact.parts.chunk_by(joins);
    artifact.parts = runs.map(|run| if let [only] = run { only.clone() } else { joined(run) }).collect();
}

fn event(kind: &str, out: &mut Vec<u8>, members: impl FnOnce(&mut Out)) {
    sse::write_data(out, |out| {
        out.object(|out| {
            out.key("type").word(kind);
            members(out);
        });
    });
}

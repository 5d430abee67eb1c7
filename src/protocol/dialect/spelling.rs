//! The structure that the dialects share, written once over the words in which they differ.

use base64::Engine;

use crate::protocol::{
    json::{Json, Out},
    model::{
        Artifact, ArtifactUpdate, Id, Ids, Message, Part, Request, Role, State, Status, StatusUpdate, Task, parse_time,
    },
    stash,
};

pub trait Spelling {
    /// Whether objects say what they are in `kind`, and must always carry their ids.
    const TAGGED: bool = false;
    const SNAKE_CASE: bool = false;

    fn state(state: State) -> &'static str;

    fn role(role: Role) -> &'static str {
        match role {
            Role::User => "user",
            Role::Agent => "agent",
        }
    }

    fn part(part: &Part, out: &mut Out);

    fn key(camel_case: &'static str, snake_case: &'static str) -> &'static str {
        if Self::SNAKE_CASE { snake_case } else { camel_case }
    }

    fn kind(kind: &str, out: &mut Out) {
        if Self::TAGGED {
            out.key("kind").word(kind);
        }
    }

    fn parts(parts: &[Part], out: &mut Out) {
        out.key("parts").array(parts, |out, part| out.object(|out| Self::part(part, out)));
    }

    fn message(message: &Message, out: &mut Out) {
        Self::message_in(message, message.task_id.as_ref(), message.context_id.as_ref(), out);
    }

    fn message_in(message: &Message, task: Option<&Id>, context: Option<&Id>, out: &mut Out) {
        out.object(|out| {
            Self::kind("message", out);
            out.optional_string(Self::key("messageId", "message_id"), message.id.as_deref());
            out.optional_string(Self::key("contextId", "context_id"), context.map(|id| &**id));
            out.optional_string(Self::key("taskId", "task_id"), task.map(|id| &**id));
            out.key("role").word(Self::role(message.role));
            Self::parts(&message.parts, out);
            out.optional("metadata", message.metadata.as_ref());
            out.optional("extensions", message.extensions.as_ref());
            if !message.reference_task_ids.is_empty() {
                let key = Self::key("referenceTaskIds", "reference_task_ids");
                out.key(key).array(&message.reference_task_ids, |out, id| out.string(id));
            }
            out.members(&message.extra);
        });
    }

    /// The `message` member of a send's parameters.
    fn sent_message(request: &Request, out: &mut Out) {
        if let Some(message) = &request.message {
            Self::message_in(message, request.ids.task.as_ref(), request.ids.context.as_ref(), out.key("message"));
        }
    }

    fn artifact(artifact: &Artifact, out: &mut Out) {
        out.object(|out| {
            out.key(Self::key("artifactId", "artifact_id")).string(&artifact.id);
            out.optional("name", artifact.name.as_ref());
            out.optional("description", artifact.description.as_ref());
            Self::parts(&artifact.parts, out);
            out.optional("metadata", artifact.metadata.as_ref());
            out.optional("extensions", artifact.extensions.as_ref());
            out.members(&artifact.extra);
        });
    }

    fn status(status: &Status, out: &mut Out) {
        out.key("status").object(|out| {
            out.key("state").word(Self::state(status.state));
            if let Some(message) = &status.message {
                Self::message(message, out.key("message"));
            }
            if let Some(time) = &status.timestamp {
                timestamp(time, out);
            }
            out.members(&status.extra);
        });
    }

    fn ids(task_key: &str, ids: &Ids, out: &mut Out) {
        let required = Self::TAGGED.then_some("");
        out.optional_string(task_key, ids.task.as_deref().or(required));
        out.optional_string("contextId", ids.context.as_deref().or(required));
    }

    fn task(task: &Task, out: &mut Out) {
        out.object(|out| Self::task_members(task, !task.artifacts.is_empty(), out));
    }

    fn task_members(task: &Task, with_artifacts: bool, out: &mut Out) {
        Self::kind("task", out);
        Self::ids("id", &task.ids, out);
        Self::status(&task.status, out);
        if with_artifacts {
            out.key("artifacts").array(&task.artifacts, |out, artifact| Self::artifact(artifact, out));
        }
        if !task.history.is_empty() {
            out.key("history").array(&task.history, |out, message| Self::message(message, out));
        }
        out.optional("metadata", task.metadata.as_ref());
        out.members(&task.extra);
    }

    fn status_update(update: &StatusUpdate, out: &mut Out) {
        out.object(|out| {
            Self::kind("status-update", out);
            Self::ids("taskId", &update.ids, out);
            Self::status(&update.status, out);
            if Self::TAGGED {
                out.key("final").boolean(update.closes || update.status.state.is_settled());
            }
            out.optional("metadata", update.metadata.as_ref());
            out.members(&update.extra);
        });
    }

    fn artifact_update(update: &ArtifactUpdate, out: &mut Out) {
        out.object(|out| {
            Self::kind("artifact-update", out);
            Self::ids("taskId", &update.ids, out);
            Self::artifact(&update.artifact, out.key("artifact"));
            if update.append {
                out.key("append").boolean(true);
            }
            if update.last_chunk {
                out.key("lastChunk").boolean(true);
            }
            out.optional("metadata", update.metadata.as_ref());
            out.members(&update.extra);
        });
    }
}

/// Writes a time in UTC with a `Z`, the one form that every dialect takes.
fn timestamp(written: &Json, out: &mut Out) {
    let literal = written.as_str();
    let has_time = literal.as_bytes().get(11) == Some(&b'T');
    if has_time && literal.ends_with("Z\"") {
        out.key("timestamp").raw(literal);
    } else if let Some(utc) = literal.strip_suffix("+00:00\"").filter(|_| has_time) {
        out.key("timestamp").raw(utc);
        out.raw("Z\"");
    } else if let Some(time) = written.text().and_then(|text| parse_time(&text)) {
        out.key("timestamp").word(&time.to_string());
    } else {
        out.key(stash::TIMESTAMP).json(written);
    }
}

/// Decodes base64 in either alphabet, padded or not, with or without line breaks.
pub(super) fn decode_base64(written: &Json) -> Option<Vec<u8>> {
    let text = written.text()?;
    let letters = text.bytes().filter(|letter| !letter.is_ascii_whitespace() && *letter != b'=');
    let standard = letters.map(|letter| match letter {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    base64::engine::general_purpose::STANDARD_NO_PAD.decode(standard.collect::<Vec<_>>()).ok()
}

/// Writes base64 in the standard alphabet, padded.
pub(super) fn write_base64(written: &Json, out: &mut Out) {
    let literal = written.as_str().as_bytes();
    let is_standard = literal.len() % 4 == 2 && memchr::memchr3(b'-', b'_', b'\\', literal).is_none();
    match (!is_standard).then(|| decode_base64(written)).flatten() {
        Some(bytes) => out.word(&base64::engine::general_purpose::STANDARD.encode(bytes)),
        None => out.json(written),
    }
}

/// The members of a send's `configuration` that 1.0 and 0.3 spell alike.
pub(super) fn shared_configuration(request: &Request, out: &mut Out) {
    out.optional("acceptedOutputModes", request.accepted_output_modes.as_ref());
    history_length(request, out);
    out.members(&request.configuration_extra);
}

pub(super) fn history_length(request: &Request, out: &mut Out) {
    if let Some(length) = request.history_length {
        out.key("historyLength").number(length);
    }
}

/// Writes an object member, unless it turns out empty.
pub(super) fn unless_empty(name: &str, out: &mut Out, members: impl FnOnce(&mut Out)) {
    let before = out.0.len();
    out.key(name).raw("{");
    let opened = out.0.len();
    members(out);
    if out.0.len() == opened { out.0.truncate(before) } else { out.raw("}") }
}

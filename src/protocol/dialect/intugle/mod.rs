//! Intugle: snake_case, text-only parts, and bare events of its own.

pub mod cache;
mod read;
mod write;

use super::{
    description::{Agents, Clients, Description, StreamRefusal},
    spelling::{Spelling, decode_base64, unless_empty},
    v1::{self, V1},
};
use crate::protocol::{
    Dialect, Error, Operation, Reason,
    json::{Json, Key, Out, Value},
    model::{Content, Part, Request, State, Task},
    stash,
};
pub use read::EventReader;
pub use write::EventWriter;

pub(crate) const DESCRIPTION: Description = Description {
    name: "intugle",
    spelling: Dialect::Intugle,
    methods: &[(Operation::Stream, "message/send"), (Operation::Cancel, "task/cancel")],
    version: None,
    extensions_header: "a2a-extensions",
    own_headers: &["x-extra-params", cache::HEADER],
    clients: Clients {
        endpoint_path: "/a2a",
        pinned_path: Some("/intugle"),
        stream_refusal: StreamRefusal::EventIfInternal,
    },
    agents: Agents {
        keep_tasks: false,
        notifications: None,
        have_extended_card: false,
        hand_out_cache_ids: true,
        may_reopen_tasks: true,
        answer_cancel_with_task: false,
        send_bare_events: true,
        ..v1::DESCRIPTION.agents
    },
};

const TEXT: &str = "text/plain";
const JSON: &str = "application/json";

/// `DATA` says whether a part may hold `data`, which the reference shows only in status messages.
struct Intugle<const DATA: bool>;

impl<const DATA: bool> Spelling for Intugle<DATA> {
    const SNAKE_CASE: bool = true;

    fn state(state: State) -> &'static str {
        match state {
            State::Submitted => "submitted",
            State::Working | State::Unknown => "working",
            State::Completed => "completed",
            State::Failed | State::Rejected => "failed",
            State::Canceled => "canceled",
            State::InputRequired | State::AuthRequired => "input_required",
        }
    }

    fn part(part: &Part, out: &mut Out) {
        let mut media_type = part.media_type.as_ref();
        let mut filename = part.filename.as_ref();
        let mut file = None;
        let written_type = match &part.content {
            Content::Text(text) => {
                out.key("text").json(text);
                if part.is_of_type(JSON) { JSON } else { TEXT }
            }
            Content::Data(data) | Content::Unknown(data) => {
                if DATA {
                    out.key("data").json(data)
                } else {
                    out.key("text").string(data.as_str())
                }
                JSON
            }
            Content::Url(content) | Content::Bytes(content) => {
                match (&part.content, filename) {
                    (Content::Url(_), _) => out.key("text").json(content),
                    (_, Some(name)) => out.key("text").json(name),
                    (_, None) => out.key("text").word("(file)"),
                }
                let bare = Part { metadata: None, extra: Vec::new(), ..part.clone() };
                file = Some(Json::build(|out| out.object(|out| V1::part(&bare, out))));
                media_type = None;
                filename = None;
                TEXT
            }
        };
        out.key("media_type").word(written_type);
        media_type.take_if(|own| own.text().is_some_and(|own| own == written_type));
        let stashed = [(stash::MEDIA_TYPE, media_type), (stash::FILENAME, filename), (stash::PART, file.as_ref())];
        stash::write(out, part.metadata.as_ref(), &stashed);
        out.members(&part.extra);
    }
}

/// Whether the parameters of a `message/send` are written as Intugle writes them.
pub(crate) fn is_shape_of(params: Value) -> bool {
    let Some(message) = params.get(Key::Message) else { return false };
    let mut parts = message.get(Key::Parts).into_iter().flat_map(Value::children);
    message.get(Key::MessageId).is_some_and(|id| id.written_key().contains('_'))
        && parts.all(|part| part.get(Key::Kind).is_none())
}

pub(super) fn params(request: &Request, out: &mut Out) -> Result<(), Error> {
    let mut request = request.clone();
    for (index, part) in request.message.iter_mut().flat_map(|message| &mut message.parts).enumerate() {
        if matches!(part.content, Content::Url(_) | Content::Bytes(_)) {
            part.content = inline_text(part).ok_or_else(|| {
                let only = "the agent takes a file only inline, as text/plain or application/json in UTF-8";
                Error::new(Reason::ContentType, format!("message.parts[{index}] cannot be delivered: {only}"))
            })?;
        }
    }
    out.object(|out| {
        if request.operation == Operation::Cancel {
            out.optional_string("task_id", request.ids.task.as_deref());
        }
        Intugle::<false>::sent_message(&request, out);
        unless_empty("configuration", out, |out| out.members(&request.configuration_extra));
        let modes = request.accepted_output_modes.as_ref().filter(|modes| modes.as_str().contains('"'));
        stash::write(out, request.metadata.as_ref(), &[(stash::OUTPUT_MODES, modes)]);
        out.members(&request.extra);
    });
    Ok(())
}

fn inline_text(part: &Part) -> Option<Content> {
    let Content::Bytes(encoded) = &part.content else { return None };
    let bytes = decode_base64(encoded).filter(|_| part.is_of_type(TEXT) || part.is_of_type(JSON))?;
    Some(Content::Text(Json::string(std::str::from_utf8(&bytes).ok()?)))
}

pub(super) fn cancel_result(task: &Task, out: &mut Out) {
    out.object(|out| {
        out.key("task").object(|out| {
            out.optional_string("id", task.ids.task.as_deref());
            out.key("state").word(Intugle::<false>::state(task.status.state));
        });
    });
}

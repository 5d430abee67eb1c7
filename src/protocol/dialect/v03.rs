//! A2A 0.3: objects tagged with `kind`, and files nested in their parts.

use std::collections::HashSet;

use super::{
    description::{Agents, Clients, Description, Notifications, StreamRefusal},
    spelling::{Spelling, history_length, shared_configuration, unless_empty, write_base64},
    v1,
};
use crate::protocol::{
    Dialect, Operation, fold,
    json::{Json, Out},
    model::{Content, Event, Id, Ids, Outcome, Part, PushConfig, Request, State, Status, detach},
    stash,
};

pub(crate) const DESCRIPTION: Description = Description {
    name: "0.3",
    spelling: Dialect::V03,
    methods: &[
        (Operation::Send, "message/send"),
        (Operation::Stream, "message/stream"),
        (Operation::Get, "tasks/get"),
        (Operation::Cancel, "tasks/cancel"),
        (Operation::Subscribe, "tasks/resubscribe"),
        (Operation::CreatePush, "tasks/pushNotificationConfig/set"),
        (Operation::GetPush, "tasks/pushNotificationConfig/get"),
        (Operation::ListPush, "tasks/pushNotificationConfig/list"),
        (Operation::DeletePush, "tasks/pushNotificationConfig/delete"),
        (Operation::ExtendedCard, "agent/getAuthenticatedExtendedCard"),
    ],
    version: Some("0.3"),
    extensions_header: "x-a2a-extensions",
    own_headers: &[],
    clients: Clients { stream_refusal: StreamRefusal::Event, ..v1::DESCRIPTION.clients },
    agents: Agents {
        notifications: Some(Notifications::WholeTasks),
        wait_by_default: false,
        open_subscription_with_task: false,
        ..v1::DESCRIPTION.agents
    },
};

pub struct V03;

impl Spelling for V03 {
    const TAGGED: bool = true;

    fn state(state: State) -> &'static str {
        state.name()
    }

    fn part(part: &Part, out: &mut Out) {
        static TRUE: Json = Json::literal("true");
        let mut media_type = part.media_type.as_ref();
        let mut filename = part.filename.as_ref();
        let mut wrapped = None;
        match &part.content {
            Content::Text(text) => {
                Self::kind("text", out);
                out.key("text").json(text);
            }
            Content::Data(data) | Content::Unknown(data) => {
                Self::kind("data", out);
                if data.is_object() {
                    out.key("data").json(data);
                } else {
                    out.key("data").object(|out| out.key("value").json(data));
                    wrapped = Some(&TRUE);
                }
            }
            Content::Url(content) | Content::Bytes(content) => {
                Self::kind("file", out);
                out.key("file").object(|out| {
                    match part.content {
                        Content::Url(_) => out.key("uri").json(content),
                        _ => write_base64(content, out.key("bytes")),
                    }
                    out.optional("name", filename.take());
                    out.optional("mimeType", media_type.take());
                });
            }
        }
        let stashed = [(stash::MEDIA_TYPE, media_type), (stash::FILENAME, filename), (stash::WRAPPED_DATA, wrapped)];
        stash::write(out, part.metadata.as_ref(), &stashed);
        out.members(&part.extra);
    }
}

pub fn event(event: &Event, out: &mut Out) {
    match event {
        Event::Task(task) => V03::task(task, out),
        Event::Message(message) => V03::message(message, out),
        Event::Status(update) => V03::status_update(update, out),
        Event::Artifact(update) => V03::artifact_update(update, out),
    }
}

pub(super) fn params(request: &Request, out: &mut Out) {
    let task = request.ids.task.as_deref();
    out.object(|out| {
        match request.operation {
            Operation::Send | Operation::Stream => {
                V03::sent_message(request, out);
                unless_empty("configuration", out, |out| configuration(request, out));
            }
            Operation::CreatePush => request.push.iter().for_each(|push| task_push_members(task, push, out)),
            _ => {
                out.optional_string("id", task);
                out.optional_string("pushNotificationConfigId", request.push_id.as_deref());
                history_length(request, out);
            }
        }
        out.optional("metadata", request.metadata.as_ref());
        out.members(&request.extra);
    });
}

fn configuration(request: &Request, out: &mut Out) {
    shared_configuration(request, out);
    if let Some(return_immediately) = request.return_immediately {
        out.key("blocking").boolean(!return_immediately);
    }
    if let Some(push) = &request.push {
        push_config(push, out.key("pushNotificationConfig"));
    }
}

fn task_push_members(task: Option<&str>, push: &PushConfig, out: &mut Out) {
    out.optional_string("taskId", task);
    push_config(push, out.key("pushNotificationConfig"));
}

pub(crate) fn push_config(push: &PushConfig, out: &mut Out) {
    out.object(|out| {
        out.optional_string("id", push.id.as_deref());
        out.key("url").string(&push.url);
        out.optional_string("token", push.token.as_deref());
        if !push.schemes.is_empty() || push.credentials.is_some() {
            out.key("authentication").object(|out| {
                out.key("schemes").array(&push.schemes, |out, scheme| out.string(scheme));
                out.optional_string("credentials", push.credentials.as_deref());
            });
        }
        out.members(&push.extra);
    });
}

pub(super) fn result(outcome: &Outcome, out: &mut Out) {
    let task_push =
        |out: &mut Out, push: &PushConfig| out.object(|out| task_push_members(push.task_id.as_deref(), push, out));
    match outcome {
        Outcome::Event(answer) => event(answer, out),
        Outcome::Tasks(page) => out.array(&page.tasks, |out, task| V03::task(task, out)),
        Outcome::Push(push) => task_push(out, push),
        Outcome::Pushes(pushes) => out.array(pushes, task_push),
        Outcome::Empty => out.raw("null"),
        Outcome::Raw(json) => out.json(json),
    }
}

/// Keeps a stream within what 0.3 clients take: a task or a message only as its first event, and no chunk
/// appended to an artifact that they have not seen.
#[derive(Default)]
pub struct StreamRules {
    ids: Option<Ids>,
    /// Known only where the stream opened with its task.
    artifacts: Option<HashSet<Id, foldhash::fast::RandomState>>,
}

impl StreamRules {
    const MAX_TRACKED_ARTIFACTS: usize = 10_000;

    pub fn apply(&mut self, mut event: Event, emit: &mut impl FnMut(&Event)) {
        let Some(ids) = &self.ids else {
            let (task, context) = event.ids();
            self.ids = Some(Ids { task: task.map(detach), context: context.map(detach) });
            if let Event::Task(task) = &event {
                self.artifacts = Some(task.artifacts.iter().map(|artifact| detach(&artifact.id)).collect());
            }
            return emit(&event);
        };
        match event {
            Event::Task(task) => fold::unfold(task).into_iter().for_each(|event| self.apply(event, emit)),
            Event::Message(message) => emit(&Event::status(ids.clone(), Status::working_with(message))),
            Event::Artifact(ref mut update) => {
                self.artifacts.take_if(|seen| seen.len() > Self::MAX_TRACKED_ARTIFACTS);
                if let Some(seen) = self.artifacts.as_mut().filter(|seen| !seen.contains(&update.artifact.id)) {
                    seen.insert(detach(&update.artifact.id));
                    update.append = false;
                }
                emit(&event);
            }
            Event::Status(_) => emit(&event),
        }
    }
}

//! A2A 1.0: ProtoJSON, with wrapped events and flat parts.

use super::{
    description::{Agents, Clients, Description, Notifications, StreamRefusal},
    spelling::{Spelling, history_length, shared_configuration, unless_empty, write_base64},
};
use crate::protocol::{
    Dialect, Operation,
    json::Out,
    model::{Content, Event, Outcome, Part, PushConfig, Request, Role, State, TaskPage},
};

pub(crate) const DESCRIPTION: Description = Description {
    name: "1.0",
    spelling: Dialect::V1,
    methods: &[
        (Operation::Send, "SendMessage"),
        (Operation::Stream, "SendStreamingMessage"),
        (Operation::Get, "GetTask"),
        (Operation::List, "ListTasks"),
        (Operation::Cancel, "CancelTask"),
        (Operation::Subscribe, "SubscribeToTask"),
        (Operation::CreatePush, "CreateTaskPushNotificationConfig"),
        (Operation::GetPush, "GetTaskPushNotificationConfig"),
        (Operation::ListPush, "ListTaskPushNotificationConfigs"),
        (Operation::DeletePush, "DeleteTaskPushNotificationConfig"),
        (Operation::ExtendedCard, "GetExtendedAgentCard"),
    ],
    version: Some("1.0"),
    extensions_header: "a2a-extensions",
    own_headers: &[],
    clients: Clients { endpoint_path: "", pinned_path: None, stream_refusal: StreamRefusal::Json },
    agents: Agents {
        keep_tasks: true,
        notifications: Some(Notifications::Events),
        have_extended_card: true,
        make_contexts: false,
        hand_out_cache_ids: false,
        need_context: false,
        take_incomplete_messages: false,
        wait_by_default: true,
        open_subscription_with_task: true,
        may_reopen_tasks: false,
        answer_cancel_with_task: true,
        send_bare_events: false,
        guard_file_links: false,
        context_resources: None,
    },
};

pub struct V1;

impl Spelling for V1 {
    fn state(state: State) -> &'static str {
        match state {
            State::Unknown => "TASK_STATE_UNSPECIFIED",
            State::Submitted => "TASK_STATE_SUBMITTED",
            State::Working => "TASK_STATE_WORKING",
            State::Completed => "TASK_STATE_COMPLETED",
            State::Failed => "TASK_STATE_FAILED",
            State::Canceled => "TASK_STATE_CANCELED",
            State::InputRequired => "TASK_STATE_INPUT_REQUIRED",
            State::Rejected => "TASK_STATE_REJECTED",
            State::AuthRequired => "TASK_STATE_AUTH_REQUIRED",
        }
    }

    fn role(role: Role) -> &'static str {
        match role {
            Role::User => "ROLE_USER",
            Role::Agent => "ROLE_AGENT",
        }
    }

    fn part(part: &Part, out: &mut Out) {
        match &part.content {
            Content::Text(text) => out.key("text").json(text),
            Content::Data(data) | Content::Unknown(data) => out.key("data").json(data),
            Content::Url(url) => out.key("url").json(url),
            Content::Bytes(bytes) => write_base64(bytes, out.key("raw")),
        }
        out.optional("filename", part.filename.as_ref());
        out.optional("mediaType", part.media_type.as_ref());
        out.optional("metadata", part.metadata.as_ref());
        out.members(&part.extra);
    }
}

pub fn event(event: &Event, out: &mut Out) {
    out.object(|out| match event {
        Event::Task(task) => V1::task(task, out.key("task")),
        Event::Message(message) => V1::message(message, out.key("message")),
        Event::Status(update) => V1::status_update(update, out.key("statusUpdate")),
        Event::Artifact(update) => V1::artifact_update(update, out.key("artifactUpdate")),
    });
}

pub(super) fn params(request: &Request, out: &mut Out) {
    let task = request.ids.task.as_deref();
    out.object(|out| {
        out.optional_string("tenant", request.tenant.as_deref());
        match request.operation {
            Operation::Send | Operation::Stream => {
                V1::sent_message(request, out);
                unless_empty("configuration", out, |out| configuration(request, out));
            }
            Operation::Get => {
                out.optional_string("id", task);
                history_length(request, out);
            }
            Operation::Cancel | Operation::Subscribe => out.optional_string("id", task),
            Operation::CreatePush | Operation::GetPush | Operation::ListPush | Operation::DeletePush => {
                out.optional_string("taskId", task);
                out.optional_string("id", request.push_id.as_deref());
                request.push.iter().for_each(|push| push_members(push, out));
            }
            Operation::List | Operation::ExtendedCard | Operation::Extension => {}
        }
        out.optional("metadata", request.metadata.as_ref());
        out.members(&request.extra);
    });
}

fn configuration(request: &Request, out: &mut Out) {
    shared_configuration(request, out);
    if request.return_immediately == Some(true) {
        out.key("returnImmediately").boolean(true);
    }
    if let Some(push) = &request.push {
        push_config(push, out.key("taskPushNotificationConfig"));
    }
}

pub(crate) fn push_config(push: &PushConfig, out: &mut Out) {
    out.object(|out| push_members(push, out));
}

fn push_members(push: &PushConfig, out: &mut Out) {
    out.optional_string("id", push.id.as_deref());
    out.optional_string("taskId", push.task_id.as_deref());
    out.key("url").string(&push.url);
    out.optional_string("token", push.token.as_deref());
    unless_empty("authentication", out, |out| {
        out.optional_string("scheme", push.schemes.first().map(|scheme| &**scheme));
        out.optional_string("credentials", push.credentials.as_deref());
    });
    out.members(&push.extra);
}

pub(super) fn result(operation: Operation, outcome: &Outcome, out: &mut Out) {
    match outcome {
        Outcome::Event(Event::Task(task)) if !operation.sends_message() => V1::task(task, out),
        Outcome::Event(answer) => event(answer, out),
        Outcome::Tasks(tasks) => page(tasks, out),
        Outcome::Push(push) => push_config(push, out),
        Outcome::Pushes(pushes) => {
            out.object(|out| out.key("configs").array(pushes, |out, push| push_config(push, out)))
        }
        Outcome::Empty => out.raw("{}"),
        Outcome::Raw(json) => out.json(json),
    }
}

fn page(page: &TaskPage, out: &mut Out) {
    out.object(|out| {
        out.key("tasks").array(&page.tasks, |out, task| {
            out.object(|out| V1::task_members(task, page.include_artifacts, out));
        });
        out.key("nextPageToken").string(&page.next_page_token);
        out.key("pageSize").number(page.page_size);
        out.key("totalSize").number(page.total_size);
    });
}

//! AGENTIC STAR: 0.3 in which a task is a whole conversation, with keep-alives, files and UI resources.

use std::{ops::Range, time::Duration};

use http::{HeaderValue, StatusCode, header, request::Parts};
use serde_json::{Value, json};

use super::{
    Agent,
    fault::Fault,
    respond::{self, KeepAlive, Reply, SseStyle},
    rpc::{self, Call},
    scenario,
    star_artifacts::{REPORT, REPORT_PATH},
    tasks::{Event, Events, Task, new_id},
    v03,
};

const KEEP_ALIVE_GAP: Duration = Duration::from_secs(1);
const STYLE: SseStyle = SseStyle { event_end: "\n\n", keep_alive: Some(KeepAlive(": heartbeat\n\n", KEEP_ALIVE_GAP)) };

pub fn answer(agent: &Agent, call: &Call) -> Result<Reply, Fault> {
    if call.version.as_deref() != Some("0.3") {
        return Err(Fault::Request("A2A-Version must be 0.3"));
    }
    let find = || {
        rpc::camel_case(&call.params, "params", &[])?;
        agent.tasks.find(rpc::required(&call.params, "id")?)
    };
    match call.method.as_str() {
        "message/send" => send(agent, call).map(|(task, events)| block(call, task, events)),
        "message/stream" => send(agent, call).map(|(task, events)| stream(call, task, events)),
        "tasks/get" => {
            Ok(call.reply(mark_question(v03::write_task(&find()?.snapshot(), history_length(&call.params)))))
        }
        "tasks/cancel" => {
            // The vendor has no code for a task that has ended.
            let task = find()?;
            task.lock().cancel().ok();
            Ok(call.reply(v03::write_task(&task.snapshot(), None)))
        }
        "tasks/resubscribe" => {
            let task = find()?;
            let events = task.lock().stream(false);
            Ok(stream(call, task, events))
        }
        _ => Err(Fault::Method),
    }
}

/// A value that is not a count is treated as absent.
fn history_length(object: &Value) -> Option<usize> {
    rpc::count(object, "historyLength").ok().flatten()
}

/// The history of a send's task is at most the message that was sent.
fn sent_history(call: &Call) -> Option<usize> {
    Some(history_length(&call.params["configuration"]).unwrap_or(1).min(1))
}

fn send(agent: &Agent, call: &Call) -> Result<(Task, Events), Fault> {
    v03::check_send(&call.params)?;
    let mut message = call.params["message"].clone();
    for (key, value) in [("kind", "message"), ("role", "user")] {
        if message[key].is_null() {
            message[key] = json!(value);
        }
        rpc::exactly(&message, key, value)?;
    }
    message["messageId"] = json!(rpc::optional(&message, "messageId")?.map_or_else(new_id, str::to_owned));
    let task = match (rpc::optional(&message, "contextId")?, rpc::optional(&message, "taskId")?) {
        (None, Some(_)) => return Err(Fault::params("a follow-up needs its contextId")),
        (Some(context), Some(task)) if context != task => return Err(Fault::NoTask),
        (Some(context), _) => {
            let task = agent.tasks.find(context)?;
            if task.snapshot().status.state.is_running() {
                return Err(Fault::params("the conversation is still working"));
            }
            task
        }
        (None, None) => {
            let id = new_id();
            agent.tasks.create(id.clone(), id, call.size)
        }
    };
    let events = scenario::start(agent, &task, &message);
    Ok((task, events))
}

fn block(call: &Call, task: Task, events: Events) -> Reply {
    let id = call.id.clone();
    let history = sent_history(call);
    let reply = futures_util::stream::once(async move {
        let settled = task.settled(events).await.map_err(|_| respond::crash())?;
        Ok(rpc::success(&id, mark_question(v03::write_task(&settled, history))).to_string())
    });
    respond::piecewise("application/json", Some(KeepAlive("\n", KEEP_ALIVE_GAP)), reply)
}

fn stream(call: &Call, task: Task, events: Events) -> Reply {
    let id = call.id.clone();
    let history = sent_history(call);
    respond::sse(events, STYLE, move |event| {
        let result = match event {
            Event::Opened(opening) => v03::write_task(&opening, history),
            event => v03::write_event(&task, event),
        };
        rpc::success(&id, mark_question(result))
    })
}

/// Says what kind of reply a waiting task wants.
fn mark_question(mut result: Value) -> Value {
    if result["status"]["state"] == "input-required" {
        result["status"]["message"]["metadata"] = json!({"interactionType": "question"});
    }
    result
}

/// Answers a GET of the report, or of a UI resource.
pub fn download(agent: &Agent, head: &Parts) -> Reply {
    if head.uri.path_and_query().is_some_and(|target| target == REPORT_PATH) {
        return report(head.headers.get(header::RANGE).and_then(|range| range.to_str().ok()));
    }
    let ids = head.uri.path().strip_prefix("/api/v1/conversations/").and_then(|ids| ids.split_once("/ui-resources/"));
    if let Some((context, tool_call)) = ids
        && let Ok(task) = agent.tasks.find(context)
        && task.snapshot().artifacts.iter().any(|artifact| artifact.id == format!("ui-resource-{tool_call}"))
    {
        return respond::json(&json!({
            "toolCallId": tool_call, "type": "html", "origin": "sample", "mimeType": "text/html",
            "html": "<p>A sample chart</p>",
        }));
    }
    respond::refusal(StatusCode::NOT_FOUND)
}

fn report(range: Option<&str>) -> Reply {
    let size = REPORT.len();
    let (mut reply, content_range) = match range.and_then(|range| byte_range(range, size)) {
        None => (respond::whole(StatusCode::OK, "text/plain", REPORT), None),
        Some(range) if range.is_empty() => {
            (respond::refusal(StatusCode::RANGE_NOT_SATISFIABLE), Some(format!("bytes */{size}")))
        }
        Some(range) => (
            respond::whole(StatusCode::PARTIAL_CONTENT, "text/plain", &REPORT[range.clone()]),
            Some(format!("bytes {}-{}/{size}", range.start, range.end - 1)),
        ),
    };
    reply.headers_mut().insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    if let Some(value) = content_range.and_then(|text| HeaderValue::try_from(text).ok()) {
        reply.headers_mut().insert(header::CONTENT_RANGE, value);
    }
    reply
}

/// `None` for anything but a single range, which HTTP allows a server to ignore.
fn byte_range(header: &str, size: usize) -> Option<Range<usize>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => size.saturating_sub(suffix.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..last.parse::<usize>().ok()?.min(size - 1) + 1,
    })
}

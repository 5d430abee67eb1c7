//! Intugle: snake_case, a send that always streams bare events, and a cancel.

use serde_json::{Value, json};

use super::{
    Agent,
    fault::Fault,
    respond::{self, Reply, SseStyle},
    rpc::{self, Call},
    scenario,
    tasks::{Event, Part, State, Status},
};

const STYLE: SseStyle = SseStyle { event_end: "\n\n", keep_alive: None };

pub fn answer(agent: &Agent, call: &Call) -> Result<Reply, Fault> {
    // Its reference has no version header, and its card claims 1.0.
    if call.version.as_ref().is_some_and(|version| version != "1.0") {
        return Err(Fault::Request("A2A-Version names another dialect"));
    }
    let answer = match call.method.as_str() {
        "message/send" => send(agent, call),
        "task/cancel" => cancel(agent, call),
        _ => Err(Fault::Method),
    };
    // It documents only JSON-RPC's own codes.
    answer.map_err(|fault| match fault {
        Fault::NoTask | Fault::NotCancelable => Fault::params(fault.to_string()),
        fault => fault.before_1_0(),
    })
}

fn cancel(agent: &Agent, call: &Call) -> Result<Reply, Fault> {
    rpc::snake_case(&call.params, "params")?;
    agent.tasks.find(rpc::required(&call.params, "task_id")?)?.lock().cancel()?;
    // The reference shows no reply, so this one has nothing that a client could come to rely on.
    Ok(call.reply(json!({})))
}

fn send(agent: &Agent, call: &Call) -> Result<Reply, Fault> {
    let message = &call.params["message"];
    rpc::snake_case(&call.params, "params")?;
    rpc::snake_case(message, "message")?;
    rpc::required(message, "message_id")?;
    rpc::exactly(message, "role", "user")?;
    rpc::each_part(message, |part| {
        rpc::snake_case(part, "part")?;
        match rpc::required(part, "media_type")? {
            "text/plain" | "application/json" if part["text"].is_string() => Ok(()),
            _ => Err(Fault::params("a part needs text, of type text/plain or application/json")),
        }
    })?;
    let task =
        agent.tasks.open(rpc::optional(message, "task_id")?, rpc::optional(message, "context_id")?, call.size)?;
    let mut text_so_far = String::new();
    Ok(respond::sse(scenario::start(agent, &task, message), STYLE, move |event| match event {
        Event::Opened(task) => json!({"type": "task.created", "task": {"id": task.id, "state": "submitted"}}),
        Event::Status(status) => write_status(&status),
        Event::Artifact { artifact, last, .. } => {
            let parts = artifact.parts.iter().filter_map(|part| write_part(part, &mut text_so_far, last));
            json!({"type": "artifact.updated", "artifact": {"parts": parts.collect::<Value>()}})
        }
    }))
}

/// Only the first event names the task.
fn write_status(status: &Status) -> Value {
    let mut event = json!({"type": "task.updated", "task": {"state": status.state.name()}});
    let data = match (status.state, &status.text) {
        (_, None) => return event,
        (State::Failed, Some(error)) => {
            event["task"]["error"] = json!(error);
            return event;
        }
        (State::InputRequired, Some(question)) => json!({
            "id": "CalculatedField", "name": "Sample question", "msg": question,
            "response_title": "Colour", "response_description": "Name a colour", "default_response": "blue",
        }),
        (_, Some(progress)) => json!({
            "id": status.message_id, "name": "Sample step", "tool_name": "sample", "msg": progress,
            "status": "completed", "type": "step", "ts": status.at.as_millisecond() as f64 / 1000.0,
        }),
    };
    event["message"] = json!({"parts": [{"data": data, "media_type": "application/json"}]});
    event
}

/// It cannot append: each chunk repeats the text so far, as a `partial` component that the next one supersedes.
fn write_part(part: &Part, text_so_far: &mut String, last: bool) -> Option<Value> {
    match part {
        Part::Text(chunk) => {
            text_so_far.push_str(chunk);
            let status = if last { "completed" } else { "partial" };
            let component =
                json!({"index": 1, "type": "markdown", "content": text_so_far, "status": status, "parentid": null});
            Some(json!({"text": text_so_far, "media_type": "text/plain", "metadata": {"ui_components": [component]}}))
        }
        Part::Data(data) => Some(json!({"text": data.to_string(), "media_type": "application/json"})),
        Part::Verbatim(part) => Some(part.clone()),
        Part::Link { .. } | Part::Inline { .. } => None,
    }
}

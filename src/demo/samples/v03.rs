//! A2A 0.3 over JSON-RPC. The AGENTIC STAR sample shares its part check and its writers.

use serde_json::{Value, json};

use super::{
    Agent, card,
    fault::Fault,
    push::{self, Webhook},
    respond::{self, Reply, SDK_STYLE},
    rpc::{self, Call, compact},
    scenario,
    tasks::{Artifact, Event, Events, Part, Snapshot, Status, Task, new_id},
};

pub async fn answer(agent: &Agent, call: &Call) -> Result<Reply, Fault> {
    if call.version.as_ref().is_some_and(|version| version != "0.3") {
        return Err(Fault::Request("A2A-Version must be 0.3"));
    }
    let params = &call.params;
    let find = |key| {
        rpc::camel_case(params, "params", &[])?;
        agent.tasks.find(rpc::required(params, key)?)
    };
    let with_task = |key: &str, config: Value| json!({"taskId": params[key], "pushNotificationConfig": config});
    let result = match call.method.as_str() {
        "message/send" => return send(agent, call, false).await,
        "message/stream" => return send(agent, call, true).await,
        "tasks/resubscribe" => {
            let task = find("id")?;
            if task.snapshot().status.state.is_terminal() {
                return Err(Fault::params("the task has ended"));
            }
            let events = task.lock().stream(false);
            return Ok(stream(call, task, events));
        }
        "tasks/get" => write_task(&find("id")?.snapshot(), history_length(params)?),
        "tasks/cancel" => write_task(&find("id")?.lock().cancel()?, None),
        "tasks/pushNotificationConfig/set" => {
            with_task("taskId", add_webhook(&find("taskId")?, &params["pushNotificationConfig"])?)
        }
        "tasks/pushNotificationConfig/get" => {
            with_task("id", push::get(&find("id")?, rpc::optional(params, "pushNotificationConfigId")?)?)
        }
        "tasks/pushNotificationConfig/list" => {
            push::list(&find("id")?).into_iter().map(|config| with_task("id", config)).collect()
        }
        "tasks/pushNotificationConfig/delete" => {
            push::delete(&find("id")?, rpc::required(params, "pushNotificationConfigId")?);
            Value::Null
        }
        "agent/getAuthenticatedExtendedCard" => card::extended(agent),
        _ => return Err(Fault::Method),
    };
    Ok(call.reply(result))
}

/// As the official server does, a streaming method gets its error as an event.
pub fn error(call: &Call, fault: &Fault) -> Reply {
    let envelope = fault.envelope(&call.id);
    match call.method.as_str() {
        "message/stream" | "tasks/resubscribe" => respond::one_event(&envelope),
        _ => respond::json(&envelope),
    }
}

/// On the official server, 0 means everything.
fn history_length(object: &Value) -> Result<Option<usize>, Fault> {
    Ok(rpc::count(object, "historyLength")?.filter(|length| *length > 0))
}

async fn send(agent: &Agent, call: &Call, streaming: bool) -> Result<Reply, Fault> {
    let message = &call.params["message"];
    let configuration = &call.params["configuration"];
    check_send(&call.params)?;
    rpc::exactly(message, "kind", "message")?;
    rpc::required(message, "messageId")?;
    rpc::exactly(message, "role", "user")?;
    let history = history_length(configuration)?;
    let context = rpc::optional(message, "contextId")?;
    if scenario::wants_direct_reply(message) {
        let result = json!({
            "kind": "message", "messageId": new_id(), "contextId": context.map_or_else(new_id, str::to_owned),
            "role": "agent", "parts": [{"kind": "text", "text": scenario::DIRECT_REPLY}],
        });
        return Ok(if streaming { respond::one_event(&rpc::success(&call.id, result)) } else { call.reply(result) });
    }
    let task = agent.tasks.open(rpc::optional(message, "taskId")?, context, call.size).map_err(Fault::before_1_0)?;
    if let Some(config) = configuration.get("pushNotificationConfig") {
        add_webhook(&task, config)?;
    }
    let events = scenario::start(agent, &task, message);
    if streaming {
        return Ok(stream(call, task, events));
    }
    let now = if configuration["blocking"] == false { task.snapshot() } else { task.settled(events).await? };
    Ok(call.reply(write_task(&now, history)))
}

pub fn check_send(params: &Value) -> Result<(), Fault> {
    rpc::camel_case(params, "params", &[])?;
    rpc::camel_case(&params["message"], "message", &[])?;
    if let Some(configuration) = params.get("configuration") {
        rpc::camel_case(configuration, "configuration", &["returnImmediately", "taskPushNotificationConfig"])?;
    }
    rpc::each_part(&params["message"], |part| {
        rpc::camel_case(part, "part", &["mediaType", "filename", "raw", "url"])?;
        let file = &part["file"];
        match rpc::required(part, "kind")? {
            "text" if part["text"].is_string() => Ok(()),
            "data" if part["data"].is_object() => Ok(()),
            "file" if file["uri"].is_string() != file["bytes"].is_string() => {
                rpc::camel_case(file, "file", &["mediaType", "filename"])
            }
            _ => {
                Err(Fault::params("a part holds a text, a data object, or a file with uri or bytes, as its kind says"))
            }
        }
    })
}

fn add_webhook(task: &Task, config: &Value) -> Result<Value, Fault> {
    rpc::camel_case(config, "pushNotificationConfig", &[])?;
    let scheme = config.get("authentication").map(|authentication| {
        authentication["schemes"][0].as_str().ok_or_else(|| Fault::params("authentication.schemes is required"))
    });
    Webhook::new(config, scheme.transpose()?)?.register(task, |task, _| write_task(&task.snapshot(), None))
}

fn stream(call: &Call, task: Task, events: Events) -> Reply {
    let id = call.id.clone();
    respond::sse(events, SDK_STYLE, move |event| rpc::success(&id, write_event(&task, event)))
}

pub fn write_event(task: &Task, event: Event) -> Value {
    let now = &task.lock().now;
    match event {
        Event::Opened(opening) => write_task(&opening, None),
        Event::Status(status) => json!({
            "kind": "status-update", "taskId": now.id, "contextId": now.context,
            "status": write_status(now, &status), "final": !status.state.is_running(),
        }),
        Event::Artifact { artifact, append, last } => json!({
            "kind": "artifact-update", "taskId": now.id, "contextId": now.context,
            "artifact": write_artifact(&artifact), "append": append, "lastChunk": last,
        }),
    }
}

pub fn write_task(task: &Snapshot, history: Option<usize>) -> Value {
    compact(json!({
        "kind": "task", "id": task.id, "contextId": task.context, "status": write_status(task, &task.status),
        "artifacts": task.artifacts.iter().map(write_artifact).collect::<Value>(), "history": task.recent(history),
    }))
}

fn write_status(task: &Snapshot, status: &Status) -> Value {
    let message = status.text.as_ref().map(|text| {
        json!({
            "kind": "message", "messageId": status.message_id, "taskId": task.id, "contextId": task.context,
            "role": "agent", "parts": [{"kind": "text", "text": text}],
        })
    });
    let state = status.state.name().replace('_', "-");
    compact(json!({"state": state, "message": message, "timestamp": format!("{:.6}", status.at)}))
}

fn write_artifact(artifact: &Artifact) -> Value {
    let parts = artifact.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"kind": "text", "text": text}),
        Part::Link { url, name, media_type } => {
            json!({"kind": "file", "file": {"uri": url, "name": name, "mimeType": media_type}})
        }
        Part::Inline { base64, name, media_type } => {
            json!({"kind": "file", "file": {"bytes": base64, "name": name, "mimeType": media_type}})
        }
        Part::Data(data) => json!({"kind": "data", "data": data}),
        Part::Verbatim(part) => part.clone(),
    });
    compact(json!({
        "artifactId": artifact.id, "name": artifact.name, "parts": parts.collect::<Value>(),
        "metadata": artifact.metadata,
    }))
}

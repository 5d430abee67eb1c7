//! A2A 1.0 over JSON-RPC.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Agent, card,
    fault::Fault,
    push::{self, Webhook},
    respond::{self, Reply, SDK_STYLE},
    rpc::{self, Call, compact},
    scenario,
    tasks::{Artifact, Event, Events, Part, Snapshot, State, Status, Task, new_id},
};

pub async fn answer(agent: &Agent, call: &Call) -> Result<Reply, Fault> {
    if call.version.as_deref() != Some("1.0") {
        return Err(Fault::Version);
    }
    let params = &call.params;
    rpc::camel_case(params, "params", &["pushNotificationConfig", "pushNotificationConfigId"])?;
    let find = |key| agent.tasks.find(rpc::required(params, key)?);
    let result = match call.method.as_str() {
        "SendMessage" => return send(agent, call, false).await,
        "SendStreamingMessage" => return send(agent, call, true).await,
        "SubscribeToTask" => {
            let task = find("id")?;
            if task.snapshot().status.state.is_terminal() {
                return Err(Fault::Unsupported("the task has ended"));
            }
            let events = task.lock().stream(true);
            return Ok(stream(call, task, events));
        }
        "GetTask" => write_task(&find("id")?.snapshot(), rpc::count(params, "historyLength")?),
        "CancelTask" => write_task(&find("id")?.lock().cancel()?, None),
        "ListTasks" => list(agent, params)?,
        "CreateTaskPushNotificationConfig" => read_webhook(params)?.register(&find("taskId")?, write_event)?,
        "GetTaskPushNotificationConfig" => push::get(&find("taskId")?, Some(rpc::required(params, "id")?))?,
        "ListTaskPushNotificationConfigs" => compact(json!({"configs": push::list(&find("taskId")?)})),
        "DeleteTaskPushNotificationConfig" => {
            push::delete(&find("taskId")?, rpc::required(params, "id")?);
            json!({})
        }
        "GetExtendedAgentCard" => card::extended(agent),
        _ => return Err(Fault::Method),
    };
    Ok(call.reply(result))
}

pub fn error(call: &Call, fault: &Fault) -> Reply {
    let mut envelope = fault.envelope(&call.id);
    let reason = match fault {
        Fault::NoTask => "TASK_NOT_FOUND",
        Fault::NotCancelable => "TASK_NOT_CANCELABLE",
        Fault::Unsupported(_) => "UNSUPPORTED_OPERATION",
        Fault::Version => "VERSION_NOT_SUPPORTED",
        _ => return respond::json(&envelope),
    };
    envelope["error"]["data"] =
        json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "a2a-protocol.org"}]);
    respond::json(&envelope)
}

async fn send(agent: &Agent, call: &Call, streaming: bool) -> Result<Reply, Fault> {
    let message = &call.params["message"];
    let configuration = &call.params["configuration"];
    rpc::camel_case(message, "message", &["kind"])?;
    rpc::required(message, "messageId")?;
    rpc::exactly(message, "role", "ROLE_USER")?;
    rpc::each_part(message, check_part)?;
    if !configuration.is_null() {
        rpc::camel_case(configuration, "configuration", &["blocking", "pushNotificationConfig"])?;
    }
    let history = rpc::count(configuration, "historyLength")?;
    let context = rpc::optional(message, "contextId")?;
    if scenario::wants_direct_reply(message) {
        let result = json!({"message": {
            "messageId": new_id(), "contextId": context.map_or_else(new_id, str::to_owned),
            "role": "ROLE_AGENT", "parts": [{"text": scenario::DIRECT_REPLY}],
        }});
        return Ok(if streaming { respond::one_event(&rpc::success(&call.id, result)) } else { call.reply(result) });
    }
    let task = agent.tasks.open(rpc::optional(message, "taskId")?, context, call.size)?;
    if let Value::Object(config) = &configuration["taskPushNotificationConfig"] {
        let mut config = config.clone();
        config.insert("taskId".to_owned(), json!(task.snapshot().id));
        read_webhook(&Value::Object(config))?.register(&task, write_event)?;
    }
    let events = scenario::start(agent, &task, message);
    if streaming {
        return Ok(stream(call, task, events));
    }
    let now = if configuration["returnImmediately"] == true { task.snapshot() } else { task.settled(events).await? };
    Ok(call.reply(json!({"task": write_task(&now, history)})))
}

fn check_part(part: &Value) -> Result<(), Fault> {
    rpc::camel_case(part, "part", &["kind", "file", "mimeType"])?;
    let strings = ["text", "raw", "url"].into_iter().filter(|key| part[key].is_string()).count();
    match strings + usize::from(part.get("data").is_some()) {
        1 => Ok(()),
        _ => Err(Fault::params("a part has exactly one of text, raw, url and data")),
    }
}

fn read_webhook(config: &Value) -> Result<Webhook, Fault> {
    let scheme = config.get("authentication").map(|authentication| rpc::required(authentication, "scheme"));
    Webhook::new(config, scheme.transpose()?)
}

fn list(agent: &Agent, params: &Value) -> Result<Value, Fault> {
    let context = rpc::optional(params, "contextId")?;
    let state = rpc::optional(params, "status")?;
    let after = rpc::optional(params, "statusTimestampAfter")?.map(str::parse::<Timestamp>).transpose();
    let after = after.map_err(|_| Fault::params("statusTimestampAfter must be a timestamp"))?;
    let token = params["pageToken"].as_str().filter(|token| !token.is_empty());
    let skipped = token.map_or(Ok(0), str::parse::<usize>).map_err(|_| Fault::params("pageToken is unknown"))?;
    let size = rpc::count(params, "pageSize")?.unwrap_or(50);
    let history = rpc::count(params, "historyLength")?;
    if !(1..=100).contains(&size) {
        return Err(Fault::params("pageSize must be from 1 to 100"));
    }
    let mut tasks: Vec<_> = agent.tasks.all().iter().map(Task::snapshot).collect();
    tasks.retain(|task| {
        context.is_none_or(|context| context == task.context)
            && state.is_none_or(|state| state == write_state(task.status.state))
            && after.is_none_or(|after| task.status.at >= after)
    });
    tasks.sort_by_key(|task| std::cmp::Reverse(task.status.at));
    let total = tasks.len();
    let next = skipped.saturating_add(size);
    let page = tasks.into_iter().skip(skipped).take(size).map(|mut task| {
        if params["includeArtifacts"] != true {
            task.artifacts.clear();
        }
        write_task(&task, history)
    });
    let next = if next < total { next.to_string() } else { String::new() };
    Ok(json!({"tasks": page.collect::<Value>(), "nextPageToken": next, "pageSize": size, "totalSize": total}))
}

fn stream(call: &Call, task: Task, events: Events) -> Reply {
    let id = call.id.clone();
    respond::sse(events, SDK_STYLE, move |event| rpc::success(&id, write_event(&task, event)))
}

fn write_event(task: &Task, event: Event) -> Value {
    let now = &task.lock().now;
    match event {
        Event::Opened(opening) => json!({"task": write_task(&opening, None)}),
        Event::Status(status) => {
            json!({"statusUpdate": {"taskId": now.id, "contextId": now.context, "status": write_status(now, &status)}})
        }
        // Like any protobuf JSON, it leaves out what is false.
        Event::Artifact { artifact, append, last } => json!({"artifactUpdate": compact(json!({
            "taskId": now.id, "contextId": now.context, "artifact": write_artifact(&artifact),
            "append": append.then_some(true), "lastChunk": last.then_some(true),
        }))}),
    }
}

fn write_task(task: &Snapshot, history: Option<usize>) -> Value {
    compact(json!({
        "id": task.id, "contextId": task.context, "status": write_status(task, &task.status),
        "artifacts": task.artifacts.iter().map(write_artifact).collect::<Value>(), "history": task.recent(history),
    }))
}

fn write_state(state: State) -> String {
    format!("TASK_STATE_{}", state.name().to_uppercase())
}

fn write_status(task: &Snapshot, status: &Status) -> Value {
    let message = status.text.as_ref().map(|text| {
        json!({
            "messageId": status.message_id, "taskId": task.id, "contextId": task.context,
            "role": "ROLE_AGENT", "parts": [{"text": text}],
        })
    });
    compact(json!({"state": write_state(status.state), "message": message, "timestamp": format!("{:.6}", status.at)}))
}

fn write_artifact(artifact: &Artifact) -> Value {
    let parts = artifact.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"text": text}),
        Part::Link { url, name, media_type } => json!({"url": url, "filename": name, "mediaType": media_type}),
        Part::Inline { base64, name, media_type } => json!({"raw": base64, "filename": name, "mediaType": media_type}),
        Part::Data(data) => json!({"data": data}),
        Part::Verbatim(part) => part.clone(),
    });
    json!({"artifactId": artifact.id, "name": artifact.name, "parts": parts.collect::<Value>()})
}

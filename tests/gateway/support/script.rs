//! Ready-made replies for mocks that play a 1.0 agent or Intugle.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Gate, Mock, Reply, Seen, eventually};

impl Seen {
    pub fn rpc_method(&self) -> String {
        self.json()["method"].as_str().unwrap().to_owned()
    }

    pub fn is_send(&self) -> bool {
        self.json()["params"].get("message").is_some()
    }

    /// The task that the request names, or one named after its message.
    pub fn task_id(&self) -> String {
        let params = &self.json()["params"];
        let named = ["/taskId", "/id", "/message/taskId"].iter().find_map(|path| params.pointer(path)?.as_str());
        named.map_or_else(|| format!("task-{}", params["message"]["messageId"].as_str().unwrap()), str::to_owned)
    }

    pub fn context_id(&self) -> String {
        let named = &self.json()["params"]["message"]["contextId"];
        named.as_str().map_or_else(|| format!("context-{}", self.task_id()), str::to_owned)
    }

    /// The response with this request's task in `state`, such as "WORKING", and `text` as its artifact if not empty.
    pub fn task(&self, state: &str, text: &str) -> Value {
        let status = json!({"state": format!("TASK_STATE_{state}")});
        let mut task = json!({"id": self.task_id(), "contextId": self.context_id(), "status": status});
        if !text.is_empty() {
            task["artifacts"] = json!([{"artifactId": "out", "parts": [{"text": text}]}]);
        }
        let is_bare = matches!(self.rpc_method().as_str(), "GetTask" | "CancelTask");
        self.success(if is_bare { task } else { json!({"task": task}) })
    }

    /// A stream that has opened its task.
    pub fn working(&self) -> Reply {
        Reply::sse().event(self.task("WORKING", ""))
    }

    pub fn status(&self, state: &str) -> Value {
        self.update("statusUpdate", json!({"status": {"state": format!("TASK_STATE_{state}")}}))
    }

    pub fn artifact(&self, text: &str, append: bool) -> Value {
        self.update(
            "artifactUpdate",
            json!({"artifact": {"artifactId": "out", "parts": [{"text": text}]}, "append": append}),
        )
    }

    fn update(&self, kind: &str, fields: Value) -> Value {
        self.success(
            json!({kind: super::with(fields, json!({"taskId": self.task_id(), "contextId": self.context_id()}))}),
        )
    }
}

impl Mock {
    /// A 1.0 agent whose sends follow the script. It takes any cancel, and cannot get or subscribe to a task.
    pub async fn sending(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::agent(move |seen| match seen.rpc_method().as_str() {
            _ if seen.is_send() => script(seen),
            "CancelTask" => Reply::json(seen.task("CANCELED", "")),
            _ => Reply::json(seen.failure(json!({"code": -32001, "message": "Task not found"}))),
        })
        .await
    }

    /// A 1.0 agent that checks nothing: whichever task is named exists, and is in `state`.
    pub async fn trusting(state: &'static str) -> Self {
        Self::agent(move |seen| Reply::json(seen.task(state, ""))).await
    }

    /// A 1.0 agent that answers with all that has been said in a context, to whoever names it in any spelling.
    pub async fn remembering() -> Self {
        let conversations = Mutex::new(HashMap::<String, Vec<String>>::new());
        Self::agent(move |seen| {
            if !seen.is_send() {
                return Reply::json(seen.task("COMPLETED", ""));
            }
            let mut conversations = conversations.lock();
            let said = conversations.entry(seen.context_id().trim().to_lowercase().replace('-', "")).or_default();
            said.push(seen.text());
            Reply::json(seen.task("COMPLETED", &said.join("|")))
        })
        .await
    }

    /// A 1.0 agent that streams the artifact `text`, and completes when the gate opens.
    pub async fn gated(text: &'static str, gate: &Gate) -> Self {
        let gate = gate.clone();
        Self::sending(move |seen| {
            seen.working().event(seen.artifact(text, false)).wait(&gate).event(seen.status("COMPLETED"))
        })
        .await
    }

    /// Intugle, which starts a task and completes it with the artifact `text` when the gate opens.
    pub async fn gated_intugle(text: &str, gate: &Gate) -> Self {
        let (gate, part) = (gate.clone(), json!({"text": text, "media_type": "text/plain"}));
        Self::agent(move |seen| match seen.is_send() {
            false => Reply::json(seen.success(json!({}))),
            true => Reply::sse()
                .event(json!({"type": "task.created", "task": {"id": uuid::Uuid::new_v4().to_string(), "state": "submitted"}}))
                .event(json!({"type": "task.updated", "task": {"state": "working"}}))
                .wait(&gate)
                .event(json!({"type": "artifact.updated", "artifact": {"parts": [part]}}))
                .event(json!({"type": "task.updated", "task": {"state": "completed"}})),
        })
        .await
    }

    pub fn sends(&self) -> Vec<Seen> {
        self.calls().into_iter().filter(Seen::is_send).collect()
    }

    pub fn cancels(&self) -> usize {
        self.calls().iter().filter(|seen| seen.rpc_method().to_lowercase().contains("cancel")).count()
    }

    pub async fn await_cancel(&self) {
        eventually("the agent gets a cancel", async || self.cancels() > 0).await;
    }
}

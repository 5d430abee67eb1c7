//! Reads a result or a stream as a strict client of one dialect would, and folds it into what the user ends up with.

use serde_json::Value;

use super::{
    Answer,
    Dialect::{self, Intugle, V1},
    Rpc,
};

#[derive(Debug, Default)]
pub struct Outcome {
    pub task: String,
    /// Empty in Intugle's dialect, whose events have none.
    pub context: String,
    /// In the 0.3 spelling; "message" for a direct message.
    pub state: String,
    /// The last status message, the direct message, or Intugle's `task.error`.
    pub message: Value,
    /// In the client's dialect, with appended chunks added to their artifact's parts.
    pub artifacts: Vec<Value>,
    pub metadata: Value,
}

impl Outcome {
    #[track_caller]
    pub fn of(rpc: &Rpc, answer: &Answer) -> Self {
        assert_eq!(answer.codes(), (200, 0), "{}: {}", rpc.body, answer.text);
        let (events, mut outcome) = (answer.events(), Self::default());
        assert!(!events.is_empty(), "an empty stream");
        for (index, event) in events.iter().enumerate() {
            if rpc.dialect != Intugle || !answer.is_sse() {
                assert_eq!((&event["jsonrpc"], &event["id"]), (&"2.0".into(), &rpc.body["id"]), "{event}");
                assert!(event.get("error").is_none(), "{event}");
            }
            let kind = outcome.apply(rpc.dialect, event);
            assert!(index == 0 || !matches!(kind, "task" | "message"), "a {kind} after the first event: {event}");
        }
        outcome
    }

    /// What a stream's first event says, which is enough to name its task.
    #[track_caller]
    pub fn of_event(dialect: Dialect, event: &Value) -> Self {
        let mut outcome = Self::default();
        outcome.apply(dialect, event);
        outcome
    }

    pub fn parts(&self) -> Vec<&Value> {
        self.artifacts.iter().flat_map(|artifact| artifact["parts"].as_array().unwrap()).collect()
    }

    /// The text of every artifact, joined.
    pub fn text(&self) -> String {
        self.parts().into_iter().filter_map(|part| part["text"].as_str()).collect()
    }

    #[track_caller]
    pub fn assert(&self, state: &str, text: &str) {
        assert_eq!((self.state.as_str(), self.text().as_str()), (state, text), "{self:?}");
    }

    /// Returns the event's kind, in the 0.3 spelling.
    #[track_caller]
    pub fn apply(&mut self, dialect: Dialect, event: &Value) -> &'static str {
        if dialect == Intugle {
            return self.apply_intugle(event);
        }
        let result = &event["result"];
        let kinds = [
            ("task", "task"),
            ("message", "message"),
            ("status-update", "statusUpdate"),
            ("artifact-update", "artifactUpdate"),
        ];
        let found = kinds.into_iter().find_map(|(kind, key)| match dialect {
            V1 => Some((kind, result.get(key)?)),
            _ => (result["kind"] == kind).then_some((kind, result)),
        });
        // A 1.0 get or cancel answers with the task itself.
        let (kind, body) = found.or((dialect == V1).then_some(("task", result))).unwrap_or_else(|| panic!("{event}"));
        assert!(dialect != V1 || body.get("kind").or(body.get("final")).is_none(), "0.3 fields in {event}");
        if kind == "message" {
            check_message(dialect, body);
            (self.state, self.message) = ("message".to_owned(), body.clone());
            self.context = body["contextId"].as_str().unwrap_or_default().to_owned();
            return kind;
        }
        keep(&mut self.task, &body[if kind == "task" { "id" } else { "taskId" }]);
        keep(&mut self.context, &body["contextId"]);
        if let Some(metadata) = body.get("metadata") {
            self.metadata = metadata.clone();
        }
        if kind == "artifact-update" {
            self.add(dialect, &body["artifact"], body["append"] == true);
            return kind;
        }
        self.set_state(dialect, &body["status"]["state"]);
        self.message = body["status"]["message"].clone();
        if !self.message.is_null() {
            check_message(dialect, &self.message);
        }
        if kind == "status-update" && dialect != V1 {
            assert_eq!(body["final"], !matches!(self.state.as_str(), "submitted" | "working"), "{event}");
        }
        for artifact in body["artifacts"].as_array().into_iter().flatten() {
            self.add(dialect, artifact, false);
        }
        kind
    }

    #[track_caller]
    fn apply_intugle(&mut self, event: &Value) -> &'static str {
        let kind = match event["type"].as_str() {
            Some("task.created") => "task",
            Some("task.updated") => "status-update",
            Some("message.updated") => return "status-update",
            Some("artifact.updated") => {
                self.add(Intugle, &event["artifact"], false);
                return "artifact-update";
            }
            _ => return self.apply_intugle_cancel(event),
        };
        let task = &event["task"];
        if kind == "task" || task.get("id").is_some() {
            keep(&mut self.task, &task["id"]);
        }
        self.set_state(Intugle, &task["state"]);
        self.message = task.get("error").unwrap_or(&event["message"]).clone();
        kind
    }

    #[track_caller]
    fn apply_intugle_cancel(&mut self, reply: &Value) -> &'static str {
        let task = reply.pointer("/result/task").unwrap_or_else(|| panic!("not Intugle's: {reply}"));
        keep(&mut self.task, &task["id"]);
        self.set_state(Intugle, &task["state"]);
        "task"
    }

    #[track_caller]
    fn set_state(&mut self, dialect: Dialect, state: &Value) {
        let shared = ["submitted", "working", "input-required", "completed", "failed", "canceled"];
        let mut known = shared.iter().chain(if dialect == Intugle { &[][..] } else { &["rejected", "auth-required"] });
        let spelt = |name: &str| {
            let snake = name.replace('-', "_");
            dialect.pick(format!("TASK_STATE_{}", snake.to_uppercase()), name.to_owned(), snake)
        };
        let name = known.find(|name| *state == spelt(name));
        self.state = (*name.unwrap_or_else(|| panic!("{state} is no state of {dialect:?}"))).to_owned();
    }

    #[track_caller]
    fn add(&mut self, dialect: Dialect, artifact: &Value, append: bool) {
        check_parts(dialect, artifact);
        let id =
            |artifact: &Value| ["artifactId", "artifact_id", "id"].iter().find_map(|key| artifact.get(key)).cloned();
        assert!(dialect == Intugle || artifact["artifactId"].is_string(), "no artifactId: {artifact}");
        // Intugle's artifacts need no id; one without replaces the last one without.
        match self.artifacts.iter_mut().find(|known| id(known) == id(artifact)) {
            Some(known) if append => {
                known["parts"].as_array_mut().unwrap().extend_from_slice(artifact["parts"].as_array().unwrap());
            }
            Some(known) => *known = artifact.clone(),
            None => {
                assert!(!append, "appended to an artifact that was never sent: {artifact}");
                self.artifacts.push(artifact.clone());
            }
        }
    }
}

/// An id is there, is not empty, and never changes.
#[track_caller]
fn keep(known: &mut String, id: &Value) {
    let id = id.as_str().filter(|id| !id.is_empty()).expect("an id is missing");
    assert!(known.is_empty() || known == id, "the id {known} became {id}");
    *known = id.to_owned();
}

#[track_caller]
fn check_message(dialect: Dialect, message: &Value) {
    assert!(message["messageId"].is_string(), "no messageId: {message}");
    assert_eq!(message["role"], if dialect == V1 { "ROLE_AGENT" } else { "agent" }, "{message}");
    assert_eq!(message["kind"].as_str(), (dialect != V1).then_some("message"), "{message}");
    check_parts(dialect, message);
}

#[track_caller]
fn check_parts(dialect: Dialect, holder: &Value) {
    for part in holder["parts"].as_array().unwrap_or_else(|| panic!("no parts: {holder}")) {
        let has = |key| part.get(key).is_some();
        let is_valid = dialect.pick(
            !has("kind") && !has("media_type") && ["text", "raw", "url", "data"].into_iter().any(has),
            !has("mediaType") && !has("media_type") && part["kind"].as_str().is_some_and(has),
            !has("kind") && !has("mediaType") && has("media_type"),
        );
        assert!(is_valid, "not a part of {dialect:?}: {part}");
    }
}

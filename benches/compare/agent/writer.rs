//! The mock agent's JSON, in each dialect.

use serde_json::json;

use super::{
    Kind,
    request::{Action, Request},
};
use crate::script::{Mark, TASK_PREFIX};

/// Brings a reply to about 0.9 KB.
const ANSWER: &str = "Revenue rose in every region during the quarter, led by renewals in the north and by two \
    large new accounts in the west. Costs were level apart from freight, which went up with fuel. The pipeline for \
    the next quarter is a little thinner than a year ago, but the deals in it are further along, so the forecast \
    stands. Three accounts are at risk and have been passed to their managers, with a note on each.";
const TIMESTAMP: &str = "2026-01-01T12:00:00.000Z";

#[derive(Clone, Copy)]
enum State {
    Working,
    Completed,
    Canceled,
}

pub struct Writer<'a> {
    kind: Kind,
    id: &'a str,
    task: String,
    context: String,
}

impl<'a> Writer<'a> {
    /// A send gets a new task and, unless it names one, a new context. Both are random, as UUIDs are.
    pub fn new(request: &Request<'a>) -> Self {
        let task = match request.action {
            Action::Get(task) | Action::Cancel(task) => task.to_owned(),
            _ => format!("{TASK_PREFIX}{:032x}", fastrand::u128(..)),
        };
        let context = match request.context {
            Some(context) => context.to_owned(),
            None if request.kind == Kind::Star => task.clone(),
            None => task.replacen(TASK_PREFIX, "ctx-", 1),
        };
        Self { kind: request.kind, id: request.id, task, context }
    }

    pub fn sent(&self, mark: Mark) -> String {
        self.one_of("task", &self.task(State::Completed, Some(mark)))
    }

    pub fn fetched(&self, mark: Mark) -> String {
        self.result(&self.task(State::Completed, Some(mark)))
    }

    pub fn canceled(&self) -> String {
        self.result(&if self.kind == Kind::Intugle { "{}".to_owned() } else { self.task(State::Canceled, None) })
    }

    /// The first event of a stream.
    pub fn opened(&self) -> String {
        match self.kind {
            Kind::Intugle => {
                format!(r#"{{"type":"task.created","task":{{"id":"{}","state":"submitted"}}}}"#, self.task)
            }
            _ => self.one_of("task", &self.task(State::Working, None)),
        }
    }

    /// Whether later events add to the first one's artifact. Otherwise each has its own.
    pub fn appends(&self) -> bool {
        self.kind != Kind::Intugle
    }

    pub fn artifact(&self, number: u64, mark: &str) -> String {
        if !self.appends() {
            let parts = format!(r#"[{{"text":"{mark} and so on","media_type":"text/plain"}}]"#);
            return format!(
                r#"{{"type":"artifact.updated","artifact":{{"artifact_id":"a{number}","parts":{parts}}}}}"#
            );
        }
        let artifact =
            format!(r#"{{"artifactId":"answer","parts":[{{{}"text":"{mark} and so on"}}]}}"#, self.tag("text"));
        let members = format!(r#""artifact":{artifact},"append":{}"#, number > 0);
        self.one_of("artifactUpdate", &self.update("artifact-update", &members))
    }

    /// The last event of a stream.
    pub fn completed(&self) -> String {
        if self.kind == Kind::Intugle {
            return r#"{"type":"task.updated","task":{"state":"completed"}}"#.to_owned();
        }
        let end = if self.is_v03() { r#","final":true"# } else { "" };
        self.one_of("statusUpdate", &self.update("status-update", &(self.status(State::Completed) + end)))
    }

    pub fn card(&self) -> String {
        let url = format!("http://localhost/agents/{}", self.kind.name());
        let mut card = json!({
            "name": "Mock", "description": "Answers as its script says", "version": "1.0.0",
            "capabilities": {"streaming": true},
            "skills": [{"id": "script", "name": "Script", "description": "Follows a script", "tags": ["mock"]}],
        });
        if self.kind == Kind::Intugle {
            card["supported_interfaces"] =
                json!([{"url": url, "protocol_binding": "JSONRPC", "protocol_version": "1.0"}]);
            return card.to_string();
        }
        card["defaultInputModes"] = json!(["text/plain", "application/json"]);
        card["defaultOutputModes"] = json!(["text/plain"]);
        if self.is_v03() {
            card["url"] = json!(url);
            card["protocolVersion"] = json!("0.3.0");
        } else {
            let binding = if self.kind == Kind::Rest { "HTTP+JSON" } else { "JSONRPC" };
            card["supportedInterfaces"] = json!([{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]);
        }
        card.to_string()
    }

    fn is_v03(&self) -> bool {
        matches!(self.kind, Kind::V03 | Kind::Star)
    }

    /// The `kind` member, which only 0.3 has.
    fn tag(&self, kind: &str) -> String {
        if self.is_v03() { format!(r#""kind":"{kind}","#) } else { String::new() }
    }

    fn status(&self, state: State) -> String {
        let (v03, v1) = match state {
            State::Working => ("working", "TASK_STATE_WORKING"),
            State::Completed => ("completed", "TASK_STATE_COMPLETED"),
            State::Canceled => ("canceled", "TASK_STATE_CANCELED"),
        };
        format!(r#""status":{{"state":"{}","timestamp":"{TIMESTAMP}"}}"#, if self.is_v03() { v03 } else { v1 })
    }

    fn task(&self, state: State, answer: Option<Mark>) -> String {
        let content = answer.map(|mark| {
            let mut written = Vec::with_capacity(Mark::LENGTH);
            mark.write(&mut written);
            let (mark, text) = (String::from_utf8_lossy(&written), self.tag("text"));
            let role = if self.is_v03() { r#""kind":"message","role":"user""# } else { r#""role":"ROLE_USER""# };
            let artifact = format!(r#"{{"artifactId":"answer","parts":[{{{text}"text":"{mark} {ANSWER}"}}]}}"#);
            let message = format!(r#"{{"messageId":"question",{role},"parts":[{{{text}"text":"How were sales?"}}]}}"#);
            format!(r#","artifacts":[{artifact}],"history":[{message}]"#)
        });
        let (tag, status, content) = (self.tag("task"), self.status(state), content.unwrap_or_default());
        format!(r#"{{{tag}"id":"{}","contextId":"{}",{status}{content}}}"#, self.task, self.context)
    }

    fn update(&self, kind: &str, members: &str) -> String {
        format!(r#"{{{}"taskId":"{}","contextId":"{}",{members}}}"#, self.tag(kind), self.task, self.context)
    }

    /// A result that 1.0 wraps in a member saying what it is.
    fn one_of(&self, member: &str, object: &str) -> String {
        if self.is_v03() { self.result(object) } else { self.result(&format!(r#"{{"{member}":{object}}}"#)) }
    }

    fn result(&self, result: &str) -> String {
        match self.kind {
            Kind::Rest => result.to_owned(),
            _ => format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.id),
        }
    }
}

//! A 1.0 call over HTTP+JSON or gRPC, with the answer in one form for both.

use a2a_gateway::protocol::protobuf::{self, Message};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{Answer, Client, Outcome, Request, Rpc, V1};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Rest,
    Grpc,
}

impl Binding {
    pub const ALL: [Self; 2] = [Self::Rest, Self::Grpc];
}

#[derive(Debug)]
pub struct Exchange {
    pub head: Answer,
    /// The reply, or each event, as ProtoJSON.
    pub results: Vec<Value>,
    /// The gRPC code's name, which both bindings use.
    pub status: String,
    /// That of the error's `ErrorInfo`.
    pub reason: String,
}

impl Exchange {
    #[track_caller]
    pub fn outcome(&self) -> Outcome {
        assert!(self.status == "OK" && !self.results.is_empty(), "{self:?}");
        let mut outcome = Outcome::default();
        for result in &self.results {
            outcome.apply(V1, &json!({"result": result}));
        }
        outcome
    }

    pub fn error(&self) -> (&str, &str) {
        (&self.status, &self.reason)
    }
}

impl Client {
    pub async fn over(&self, binding: Binding, agent: &str, rpc: Rpc) -> Exchange {
        match binding {
            Binding::Rest => read_rest(self.rest(agent, &rpc).send().await),
            Binding::Grpc => self.grpc(&rpc.set("tenant", agent)).await,
        }
    }

    pub fn rest(&self, agent: &str, rpc: &Rpc) -> Request {
        let params = &rpc.body["params"];
        let [id, task] = ["id", "taskId"].map(|key| params[key].as_str().unwrap_or_default());
        let query = params.as_object().unwrap().iter().filter(|(key, _)| *key != "id");
        let query = query.map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let (method, path) = match rpc.body["method"].as_str().unwrap() {
            "SendMessage" => ("POST", "message:send".to_owned()),
            "SendStreamingMessage" => ("POST", "message:stream".to_owned()),
            "GetTask" => ("GET", format!("tasks/{id}?{query}")),
            "ListTasks" => ("GET", format!("tasks?{query}")),
            "CancelTask" => ("POST", format!("tasks/{id}:cancel")),
            "SubscribeToTask" => ("POST", format!("tasks/{id}:subscribe")),
            "CreateTaskPushNotificationConfig" => ("POST", format!("tasks/{task}/pushNotificationConfigs")),
            "ListTaskPushNotificationConfigs" => ("GET", format!("tasks/{task}/pushNotificationConfigs")),
            "GetTaskPushNotificationConfig" => ("GET", format!("tasks/{task}/pushNotificationConfigs/{id}")),
            "DeleteTaskPushNotificationConfig" => ("DELETE", format!("tasks/{task}/pushNotificationConfigs/{id}")),
            "GetExtendedAgentCard" => ("GET", "extendedAgentCard".to_owned()),
            other => panic!("{other} is not a 1.0 method"),
        };
        let path = format!("/agents/{agent}/rest/{path}");
        if method == "POST" { self.post(&path, params) } else { self.request(method, &path) }
            .header("a2a-version", "1.0")
    }

    pub async fn grpc(&self, rpc: &Rpc) -> Exchange {
        let method = rpc.body["method"].as_str().unwrap();
        let mut wire = Vec::new();
        protobuf::from_json(messages(method).0, rpc.body["params"].to_string().as_bytes(), &mut wire).unwrap();
        self.grpc_bytes(method, [&[0][..], &u32::try_from(wire.len()).unwrap().to_be_bytes(), &wire].concat()).await
    }

    pub async fn grpc_bytes(&self, method: &str, body: Vec<u8>) -> Exchange {
        let request = self.clone().http2().request("POST", &format!("/lf.a2a.v1.A2AService/{method}")).body(body);
        let request = request.header("content-type", "application/grpc").header("te", "trailers");
        let mut stream = request.header("a2a-version", "1.0").open().await;
        while stream.read().await {}
        let (head, mut unread, mut results) = (stream.head, &stream.received[..], Vec::new());
        assert!(head.status == 200 && head.header("content-type").starts_with("application/grpc"), "{head:?}");
        while let Some(([_, length @ ..], rest)) = unread.split_first_chunk::<5>() {
            let (message, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
            let mut json = Vec::new();
            protobuf::to_json(messages(method).1, message, &mut json).unwrap();
            results.push(serde_json::from_slice(&json).unwrap());
            unread = rest;
        }
        let details = BASE64_STANDARD_NO_PAD.decode(head.header("grpc-status-details-bin").trim_end_matches('='));
        let details =
            protobuf::decode_status_details(&details.unwrap()).map(|json| serde_json::from_str(&json).unwrap());
        let status = code_name(&head.header("grpc-status")).to_owned();
        assert_eq!(head.header("grpc-message").is_empty(), status == "OK", "{head:?}");
        Exchange { head, results, status, reason: reason(&details.unwrap_or_default()) }
    }
}

fn read_rest(head: Answer) -> Exchange {
    let mut results = if head.text.is_empty() { Vec::new() } else { head.events() };
    assert!(results.iter().all(|result| result.get("jsonrpc").is_none()), "{head:?}");
    let Some(last) = results.pop_if(|last| last.get("error").is_some()) else {
        assert!(matches!(head.status, 200..300), "{head:?}");
        return Exchange { head, results, status: "OK".to_owned(), reason: String::new() };
    };
    let error = &last["error"];
    assert!(error["message"].is_string() && (head.is_sse() || error["code"] == head.status), "{head:?}");
    Exchange { head, results, status: error["status"].as_str().unwrap().to_owned(), reason: reason(&error["details"]) }
}

fn reason(details: &Value) -> String {
    let mut details = details.as_array().into_iter().flatten();
    let info = details.find(|detail| detail["@type"] == "type.googleapis.com/google.rpc.ErrorInfo");
    info.map_or("", |info| info["reason"].as_str().unwrap()).to_owned()
}

fn code_name(code: &str) -> &str {
    match code {
        "0" => "OK",
        "3" => "INVALID_ARGUMENT",
        "4" => "DEADLINE_EXCEEDED",
        "5" => "NOT_FOUND",
        "7" => "PERMISSION_DENIED",
        "8" => "RESOURCE_EXHAUSTED",
        "9" => "FAILED_PRECONDITION",
        "12" => "UNIMPLEMENTED",
        "13" => "INTERNAL",
        "14" => "UNAVAILABLE",
        "16" => "UNAUTHENTICATED",
        other => panic!("unexpected grpc-status {other:?}"),
    }
}

fn messages(method: &str) -> (Message, Message) {
    use Message::*;
    match method {
        "SendMessage" => (SendMessageRequest, SendMessageResponse),
        "SendStreamingMessage" => (SendMessageRequest, StreamResponse),
        "GetTask" => (GetTaskRequest, Task),
        "ListTasks" => (ListTasksRequest, ListTasksResponse),
        "CancelTask" => (CancelTaskRequest, Task),
        "SubscribeToTask" => (SubscribeToTaskRequest, StreamResponse),
        "CreateTaskPushNotificationConfig" => (TaskPushNotificationConfig, TaskPushNotificationConfig),
        "GetTaskPushNotificationConfig" => (GetTaskPushNotificationConfigRequest, TaskPushNotificationConfig),
        "ListTaskPushNotificationConfigs" => {
            (ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse)
        }
        "DeleteTaskPushNotificationConfig" => (DeleteTaskPushNotificationConfigRequest, Empty),
        "GetExtendedAgentCard" => (GetExtendedAgentCardRequest, AgentCard),
        _ => (Empty, Empty),
    }
}

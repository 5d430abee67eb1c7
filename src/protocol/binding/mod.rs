//! The envelopes that carry an operation: JSON-RPC, HTTP+JSON and gRPC.

pub mod grpc;
pub mod json_rpc;
pub mod rest;

use bytes::Bytes;
use http::Method;

use super::{
    Binding, Dialect, Error, Operation, Reason, Wire, fold,
    json::{Document, Json, Key, Malformed, Out, Value},
    model::{Event, Ids, Outcome, Request, Task},
    read::{MAX_REPLY_VALUES, MAX_REQUEST_VALUES, Marks, Reader},
};

pub(crate) const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";

/// How a client must be answered, as far as its request has been read.
#[derive(Debug, Clone)]
pub struct Envelope {
    pub wire: Wire,
    /// The JSON-RPC `id`, as it was written.
    pub id: Json,
    pub operation: Option<Operation>,
}

impl Envelope {
    pub fn new(binding: Binding) -> Self {
        let dialect = if binding == Binding::JsonRpc { Dialect::V03 } else { Dialect::V1 };
        Self { wire: Wire { dialect, binding }, id: Json::NULL, operation: None }
    }

    /// The body that answers an operation which does not stream.
    pub fn write_reply(&self, outcome: &Outcome) -> Result<Vec<u8>, Error> {
        let operation = self.operation.unwrap_or_default();
        let size = match outcome {
            Outcome::Event(Event::Task(task)) => fold::task_size(task),
            Outcome::Event(Event::Message(message)) => fold::message_size(message),
            _ => 0,
        };
        let mut body = Vec::with_capacity(1024 + size);
        let result = |out: &mut Out| self.wire.dialect.write_result(operation, outcome, out);
        match self.wire.binding {
            Binding::JsonRpc => json_rpc::write_response(&self.id, "result", &mut Out(&mut body), result),
            Binding::Rest => result(&mut Out(&mut body)),
            Binding::Grpc => grpc::write_response(operation, &mut body, result)?,
        }
        Ok(body)
    }
}

/// A client's request, read.
pub struct Received {
    pub request: Box<Request>,
    pub marks: Marks,
}

/// A request for an agent, written.
pub struct Prepared {
    pub method: Method,
    /// What follows the agent's URL.
    pub suffix: String,
    pub body: Bytes,
}

impl Wire {
    pub fn write_request(self, request: &Request, id: &Json) -> Result<Prepared, Error> {
        match self.binding {
            Binding::JsonRpc => json_rpc::write_request(self.dialect, request, id).map(Prepared::post),
            Binding::Rest => rest::write_request(request),
            Binding::Grpc => grpc::write_request(request),
        }
    }

    /// Reads a reply, or one event's data, of an agent that speaks this way. gRPC is given as its JSON.
    pub fn read_reply(self, operation: Operation, document: &Document) -> Result<(Outcome, Marks), Error> {
        let root = document.root();
        let is_json_rpc = self.binding == Binding::JsonRpc;
        if let Some(error) = root.get(Key::Error).filter(|_| is_json_rpc || operation.streams()) {
            return Err(if is_json_rpc { json_rpc::read_error(self.dialect, error) } else { rest::read_error(error) });
        }
        let result = if is_json_rpc { root.get(Key::Result) } else { Some(root) };
        let mut reader = Reader::of_agent(self.dialect);
        let outcome = match (operation, result) {
            // The gateway keeps the client's webhooks, so the agent's word for them is only yes or no.
            (Operation::CreatePush | Operation::DeletePush, _) if root.is_object() => Outcome::Empty,
            (Operation::Extension, _) if root.is_object() => Outcome::Raw(result.map_or(Json::NULL, Value::json)),
            (_, None) => return Err(Error::invalid_reply("it has neither a result nor an error")),
            (Operation::ExtendedCard, Some(card)) => Outcome::Raw(card.json()),
            (_, Some(result)) => match reader.event(result).map_err(|flaw| flaw.in_reply())? {
                Event::Message(_) if matches!(operation, Operation::Get | Operation::Cancel) => {
                    return Err(Error::invalid_reply("it is a message where a task was asked for"));
                }
                event => Outcome::Event(event),
            },
        };
        Ok((outcome, reader.marks))
    }
}

impl Prepared {
    pub fn post(body: impl Into<Bytes>) -> Self {
        Self { method: Method::POST, suffix: String::new(), body: body.into() }
    }
}

/// The ids in a reply that cannot be read whole, so that its task can still be recorded.
pub(crate) fn outline(wire: Wire, document: &Document) -> Option<Event> {
    let result = document.root().get(Key::Result).unwrap_or(document.root());
    let object = result.get(Key::Task).or_else(|| result.get(Key::StatusUpdate)).unwrap_or(result);
    let id = |key| Reader::of_agent(wire.dialect).id(object.get(key)?).ok()?;
    let ids = Ids { task: Some(id(Key::TaskId).or_else(|| id(Key::Id))?), context: id(Key::ContextId) };
    Some(Event::Task(Task { ids, ..Task::default() }))
}

pub fn parse_reply(body: Bytes) -> Result<Document, Error> {
    Document::parse(body, MAX_REPLY_VALUES).map_err(Error::invalid_reply)
}

fn parse_request(body: Bytes) -> Result<Document, Error> {
    Document::parse(body, MAX_REQUEST_VALUES).map_err(|malformed| {
        let is_json = matches!(malformed, Malformed::TooDeep | Malformed::TooMany(_));
        let reason = if is_json { Reason::InvalidRequest } else { Reason::Parse };
        Error::new(reason, format!("The body cannot be read: {malformed}"))
    })
}

fn refuse_repeated_keys(document: &Document) -> Result<(), Error> {
    document.repeated_key().map_or(Ok(()), |key| {
        Err(Error::new(Reason::InvalidRequest, format!("The key {} is given twice in one object", key.name())))
    })
}

fn read_params(dialect: Dialect, mut request: Box<Request>, params: Option<Value>) -> Result<Received, Error> {
    let mut reader = Reader::of_client(dialect);
    reader.request(&mut request, params).map_err(|flaw| flaw.in_request())?;
    Ok(Received { request, marks: reader.marks })
}

/// The dialect that a client's `A2A-Version` states, if it gave one.
pub(crate) fn stated_version(version: Option<&str>) -> Result<Option<Dialect>, Error> {
    let Some(version) = version.map(str::trim).filter(|version| !version.is_empty()) else { return Ok(None) };
    Dialect::from_version(version).map(Some).ok_or_else(|| {
        let shown: String = version.chars().take(20).collect();
        Error::new(Reason::Version, format!("A2A-Version {shown} is not supported: use 1.0 or 0.3"))
    })
}

/// Writes an error's details as 1.0 has them: a list of typed objects, with the reason among them.
fn write_details(error: &Error, out: &mut Out) {
    let data = error.agent.as_ref().and_then(|agent| agent.data.as_ref());
    let items = data.filter(|data| data.as_str().starts_with('[')).and_then(Json::open);
    let items: Option<Vec<_>> = items.map(|list| list.root().children().map(Value::json).collect());
    let typed = items.filter(|items| items.iter().all(|item| item.member("@type").is_some()));
    out.raw("[");
    if !typed.iter().flatten().any(|item| item.as_str().contains("google.rpc.ErrorInfo")) {
        out.object(|out| {
            out.key("@type").word(ERROR_INFO);
            out.key("reason").word(error.reason.name());
            out.key("domain").word(if error.reason.is_in_spec() { "a2a-protocol.org" } else { "a2a-gateway" });
        });
    }
    match (typed, data) {
        (Some(items), _) => items.iter().for_each(|item| out.comma().json(item)),
        (None, Some(data)) => out.comma().object(|out| {
            out.key("@type").word("type.googleapis.com/google.protobuf.Value");
            out.key("value").json(data);
        }),
        (None, None) => {}
    }
    out.raw("]");
}

/// The error that a REST or gRPC agent gave, by the reason in its details or else by its gRPC code.
fn read_status(code: Option<u8>, message: String, details: Option<Json>) -> Error {
    let list = details.as_ref().and_then(Json::open);
    let mut items = list.iter().flat_map(|list| list.root().children());
    let named = items.find_map(|item| Reason::of_name(&item.json().member("reason")?.text()?));
    let reason = named.unwrap_or(match code {
        Some(3) => Reason::InvalidParams,
        Some(5) => Reason::TaskNotFound,
        Some(9 | 12) => Reason::Unsupported,
        _ => Reason::Internal,
    });
    agent_error(reason, message, None, details)
}

fn agent_error(reason: Reason, message: String, code: Option<i64>, data: Option<Json>) -> Error {
    // The generations give a finished task different codes, and only the words tell it from other errors.
    let is_finished = matches!(reason, Reason::InvalidParams | Reason::Unsupported) && message.contains("terminal");
    let reason = if is_finished { Reason::TaskFinished } else { reason };
    Error::from_agent(reason, message, super::error::AgentError { code, data, response: None })
}

fn error_message(error: Value) -> String {
    let message = if error.is_string() { Some(error) } else { error.get(Key::Message) };
    message.and_then(Value::text).map_or_else(|| "The agent gave an error".to_owned(), Into::into)
}

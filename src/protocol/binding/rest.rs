//! The HTTP+JSON binding of 1.0: the URL names the operation, and bodies have no envelope.

use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Envelope, Prepared, Received, error_message, grpc, read_status, write_details};
use crate::protocol::{
    Dialect, Error, Operation, Reason,
    json::{Json, Key, Out, Value},
    model::{Id, Request},
    read::{Flaw, MAX_ID_BYTES},
};

/// Everything but RFC 3986's unreserved characters, so that an id stays one path segment.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn encode_segment(text: &str) -> Result<String, Error> {
    if matches!(text, "." | "..") {
        return Err(Flaw::new("an id of dots alone", "cannot be put in a URL").in_request());
    }
    Ok(utf8_percent_encode(text, RESERVED).to_string())
}

pub fn decode_segment(segment: &str) -> Result<Id, Error> {
    let text = percent_decode_str(segment).decode_utf8().ok().filter(|text| (1..=MAX_ID_BYTES).contains(&text.len()));
    let flaw = || Flaw::new("an id in the URL", "must be from 1 to 1024 bytes of UTF-8").in_request();
    text.map(|text| Id::from(&*text)).ok_or_else(flaw)
}

/// The operation at a path below the binding's root, with the ids that the path names.
fn route(method: &Method, path: &str) -> Result<Request, Error> {
    let segments: Vec<_> = path.trim_matches('/').split('/').collect();
    match (route_without_tenant(method, &segments), &segments[..]) {
        (Err(error), [tenant, rest @ ..]) if error.reason == Reason::MethodNotFound => {
            let request = route_without_tenant(method, rest)?;
            Ok(Request { tenant: Some(decode_segment(tenant)?), ..request })
        }
        (routed, _) => routed,
    }
}

fn route_without_tenant(method: &Method, segments: &[&str]) -> Result<Request, Error> {
    let get = method == Method::GET;
    let post = method == Method::POST;
    let (operation, task, push) = match *segments {
        ["message:send" | "message%3Asend"] if post => (Operation::Send, None, None),
        ["message:stream" | "message%3Astream"] if post => (Operation::Stream, None, None),
        ["extendedAgentCard"] if get => (Operation::ExtendedCard, None, None),
        ["tasks"] if get => (Operation::List, None, None),
        ["tasks", task] => match task.rsplit_once(':') {
            Some((task, "cancel")) if post => (Operation::Cancel, Some(task), None),
            Some((task, "subscribe")) if get || post => (Operation::Subscribe, Some(task), None),
            _ if get => (Operation::Get, Some(task), None),
            _ => return Err(no_route()),
        },
        ["tasks", task, "pushNotificationConfigs"] if post => (Operation::CreatePush, Some(task), None),
        ["tasks", task, "pushNotificationConfigs"] if get => (Operation::ListPush, Some(task), None),
        ["tasks", task, "pushNotificationConfigs", id] if get => (Operation::GetPush, Some(task), Some(id)),
        ["tasks", task, "pushNotificationConfigs", id] if method == Method::DELETE => {
            (Operation::DeletePush, Some(task), Some(id))
        }
        _ => return Err(no_route()),
    };
    let request = Request::about(operation, task.map(decode_segment).transpose()?);
    Ok(Request { push_id: push.map(decode_segment).transpose()?, ..request })
}

fn no_route() -> Error {
    Error::new(Reason::MethodNotFound, "No operation has this HTTP method and path")
}

pub fn read_request(
    method: &Method,
    path: &str,
    query: Option<&str>,
    body: Bytes,
    envelope: &mut Envelope,
) -> Result<Received, Error> {
    let request = Box::new(route(method, path)?);
    envelope.operation = Some(request.operation);
    let params = if method == Method::POST && !body.is_empty() { body } else { query_as_json(query) };
    let document = super::parse_request(params)?;
    super::refuse_repeated_keys(&document)?;
    super::read_params(Dialect::V1, request, Some(document.root()))
}

fn query_as_json(query: Option<&str>) -> Bytes {
    let pairs = url::form_urlencoded::parse(query.unwrap_or("").as_bytes());
    let pairs = pairs.filter(|(name, value)| !value.is_empty() && !name.eq_ignore_ascii_case("A2A-Version"));
    let members: Vec<_> = pairs.map(|(name, value)| (Json::string(&name), Json::string(&value))).collect();
    let mut json = Vec::new();
    Out(&mut json).object(|out| out.members(&members));
    json.into()
}

pub fn write_request(request: &Request) -> Result<Prepared, Error> {
    let prepared = address(request)?;
    let mut body = Vec::new();
    if prepared.method == Method::POST {
        Dialect::V1.write_params(request, &mut Out(&mut body))?;
    }
    Ok(Prepared { body: body.into(), ..prepared })
}

/// The request's method and path, with no body.
pub fn address(request: &Request) -> Result<Prepared, Error> {
    let segment = |id: &Option<Id>| encode_segment(id.as_deref().unwrap_or_default());
    let task = segment(&request.ids.task)?;
    let push = segment(&request.push_id)?;
    let (method, path) = match (request.operation, request.history_length) {
        (Operation::Send, _) => (Method::POST, "message:send".to_owned()),
        (Operation::Stream, _) => (Method::POST, "message:stream".to_owned()),
        (Operation::Get, Some(length)) => (Method::GET, format!("tasks/{task}?historyLength={length}")),
        (Operation::Get, None) => (Method::GET, format!("tasks/{task}")),
        (Operation::Cancel, _) => (Method::POST, format!("tasks/{task}:cancel")),
        (Operation::Subscribe, _) => (Method::POST, format!("tasks/{task}:subscribe")),
        (Operation::CreatePush, _) => (Method::POST, format!("tasks/{task}/pushNotificationConfigs")),
        (Operation::DeletePush, _) => (Method::DELETE, format!("tasks/{task}/pushNotificationConfigs/{push}")),
        (Operation::ExtendedCard, _) => (Method::GET, "extendedAgentCard".to_owned()),
        _ => return Err(Error::new(Reason::Unsupported, "The agent's binding does not have this operation")),
    };
    let suffix = match request.tenant {
        Some(_) => format!("/{}/{path}", segment(&request.tenant)?),
        None => format!("/{path}"),
    };
    Ok(Prepared { method, suffix, body: Bytes::new() })
}

pub fn write_error(error: &Error, out: &mut Out) {
    out.object(|out| {
        out.key("error").object(|out| {
            out.key("code").number(error.reason.rest_status());
            out.key("status").word(grpc::CODE_NAMES[usize::from(error.reason.grpc_code())]);
            out.key("message").string(&error.message);
            write_details(error, out.key("details"));
        });
    });
}

pub fn read_error(error: Value) -> Error {
    let status = error.get(Key::Status).and_then(Value::text);
    let code = status.and_then(|status| grpc::CODE_NAMES.iter().position(|name| *name == status));
    read_status(code.map(|code| code as u8), error_message(error), error.get(Key::Details).map(Value::json))
}

//! JSON-RPC 2.0, the one binding that every dialect has.

use bytes::Bytes;

use super::{Envelope, Received, agent_error, error_message, stated_version, write_details};
use crate::protocol::{
    Dialect, Error, Operation, Reason,
    dialect::intugle,
    fold,
    json::{Json, Key, Out, Value},
    model::Request,
    read::MAX_ID_BYTES,
};

/// What the request's URL and headers say about it.
pub struct Hints<'a> {
    pub version: Option<&'a str>,
    /// The dialect whose `pinned_path` the request was posted to.
    pub pinned: Option<Dialect>,
    pub extension_methods: &'a [String],
}

/// Reads a request, noting in `envelope` as much as an error would need.
pub fn read_request(body: Bytes, hints: &Hints, envelope: &mut Envelope) -> Result<Received, Error> {
    let invalid = |message: &'static str| Error::new(Reason::InvalidRequest, message);
    let document = super::parse_request(body)?;
    let root = document.root();
    if !root.is_object() {
        return Err(invalid("The body must be one JSON-RPC request object; batches are not supported"));
    }
    if let Some(id) = root.get(Key::Id) {
        if !(id.is_string() || id.is_number()) || id.raw().len() > MAX_ID_BYTES + 2 {
            return Err(invalid("The id must be a number or a string of at most 1024 bytes"));
        }
        envelope.id = id.json().detached();
    }
    super::refuse_repeated_keys(&document)?;
    if root.get(Key::JsonRpc).and_then(Value::text).as_deref() != Some("2.0") {
        return Err(invalid("The request must have \"jsonrpc\": \"2.0\""));
    }
    let method = root.get(Key::Method).filter(|method| method.is_string());
    let method = method.ok_or_else(|| invalid("The request must have a method"))?;
    let name = method.text().unwrap_or_default();
    let params = root.get(Key::Params);

    let version = stated_version(hints.version);
    let stated = version.as_ref().ok().copied().flatten();
    let is_intugle = || {
        hints.pinned == Some(Dialect::Intugle)
            || (stated != Some(Dialect::V03) && params.is_some_and(intugle::is_shape_of))
    };
    let (operation, dialect) = match Operation::from_method(&name) {
        Some((Operation::Send, Dialect::V03)) if is_intugle() => (Operation::Stream, Dialect::Intugle),
        Some(known) => known,
        None if hints.extension_methods.iter().any(|listed| *listed == name) => {
            (Operation::Extension, stated.unwrap_or(Dialect::V03))
        }
        None => {
            let shown: String = name.chars().take(100).collect();
            return Err(Error::new(Reason::MethodNotFound, format!("Method not found: {shown}")));
        }
    };
    envelope.wire.dialect = dialect;
    envelope.operation = Some(operation);
    version?;
    let mut request = Box::new(Request::about(operation, None));
    if operation == Operation::Extension {
        request.extension = Some(Box::new((method.json(), params.map(Value::json))));
    }
    super::read_params(dialect, request, params)
}

pub fn write_request(dialect: Dialect, request: &Request, id: &Json) -> Result<Vec<u8>, Error> {
    let mut body = Vec::with_capacity(1024 + request.message.as_deref().map_or(0, fold::message_size));
    let mut out = Out(&mut body);
    out.raw("{\"jsonrpc\":\"2.0\",\"id\":");
    // An id of null would make it a notification, which gets no answer.
    if *id == Json::NULL {
        out.raw("1")
    } else {
        out.json(id)
    }
    match request.extension.as_deref() {
        Some((method, params)) => {
            out.key("method").json(method);
            out.optional("params", with_tenant(params.as_ref(), request.tenant.as_deref()).as_ref());
        }
        None => {
            out.key("method").word(request.operation.method(dialect).unwrap_or_default());
            dialect.write_params(request, out.key("params"))?;
        }
    }
    out.raw("}");
    Ok(body)
}

/// An extension's parameters, with `tenant` in place of any that they name.
fn with_tenant(params: Option<&Json>, tenant: Option<&str>) -> Option<Json> {
    let document = params.and_then(Json::document);
    let members = || document.iter().flat_map(|document| document.root().children());
    if members().find(|member| member.key() == Key::Tenant).and_then(Value::text).as_deref() == tenant {
        return params.cloned();
    }
    let others: Vec<_> = members().filter(|member| member.key() != Key::Tenant).map(Value::member).collect();
    Some(Json::build(|out| {
        out.object(|out| {
            out.optional_string("tenant", tenant);
            out.members(&others);
        });
    }))
}

/// Writes a response whose `member` is `result` or `error`.
#[inline]
pub(crate) fn write_response(id: &Json, member: &str, out: &mut Out, value: impl FnOnce(&mut Out)) {
    out.raw("{\"jsonrpc\":\"2.0\",\"id\":");
    out.json(id);
    value(out.key(member));
    out.raw("}");
}

pub fn write_error(envelope: &Envelope, error: &Error, out: &mut Out) {
    let dialect = envelope.wire.dialect;
    write_response(&envelope.id, "error", out, |out| {
        out.object(|out| {
            out.key("code").number(error.json_rpc_code(dialect));
            out.key("message").string(&error.message);
            match &error.agent {
                Some(agent) if dialect != Dialect::V1 => out.optional("data", agent.data.as_ref()),
                _ => write_details(error, out.key("data")),
            }
        });
    });
}

pub fn read_error(dialect: Dialect, error: Value) -> Error {
    let code = error.get(Key::Code).and_then(Value::scalar::<i64>);
    let message = error_message(error);
    let data = error.get(Key::Data).map(Value::json);
    if dialect == Dialect::Intugle && !matches!(code, Some(-32700 | -32603..=-32600)) {
        // Its other codes are its own, and would read as A2A's.
        return agent_error(Reason::Internal, message, None, Some(error.json()));
    }
    match code.and_then(Reason::of_code) {
        Some(reason) => agent_error(reason, message, None, data),
        None => agent_error(Reason::Internal, message, code, data),
    }
}

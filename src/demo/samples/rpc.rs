//! The JSON-RPC envelope, and the checks that every sample makes of its parameters.

use http::HeaderMap;
use serde_json::{Value, json};

use super::{
    fault::Fault,
    respond::{self, Reply},
};

pub struct Call {
    pub id: Value,
    pub method: String,
    pub params: Value,
    /// `A2A-Version`, without its patch number.
    pub version: Option<String>,
    pub size: usize,
}

impl Call {
    pub fn read(headers: &HeaderMap, body: &[u8]) -> Result<Self, (Value, Fault)> {
        let parsed = serde_json::from_slice(body).map_err(|_| (Value::Null, Fault::Parse))?;
        let Value::Object(mut envelope) = parsed else {
            return Err((Value::Null, Fault::Request("expected one object")));
        };
        let Some(id @ (Value::String(_) | Value::Number(_))) = envelope.remove("id") else {
            return Err((Value::Null, Fault::Request("id must be a string or a number")));
        };
        if envelope.remove("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err((id, Fault::Request("jsonrpc must be \"2.0\"")));
        }
        let Some(Value::String(method)) = envelope.remove("method") else {
            return Err((id, Fault::Request("method must be a string")));
        };
        let params = envelope.remove("params").unwrap_or_else(|| json!({}));
        if !envelope.is_empty() {
            return Err((id, Fault::Request("unknown key in the envelope")));
        }
        let version = headers
            .get("a2a-version")
            .map(|value| String::from_utf8_lossy(value.as_bytes()).split('.').take(2).collect::<Vec<_>>().join("."));
        Ok(Self { id, method, params, version, size: body.len() })
    }

    pub fn reply(&self, result: Value) -> Reply {
        respond::json(&success(&self.id, result))
    }
}

pub fn success(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

/// Refuses snake_case keys, and the `foreign` ones that belong to another version. Other unknown keys are allowed.
pub fn camel_case(value: &Value, name: &str, foreign: &[&str]) -> Result<(), Fault> {
    refuse_keys(value, name, |key| key.contains('_') || foreign.contains(&key))
}

pub fn snake_case(value: &Value, name: &str) -> Result<(), Fault> {
    refuse_keys(value, name, |key| key == "kind" || key.contains(char::is_uppercase))
}

fn refuse_keys(value: &Value, name: &str, is_foreign: impl Fn(&str) -> bool) -> Result<(), Fault> {
    let object = value.as_object().ok_or_else(|| Fault::params(format!("{name} must be an object")))?;
    match object.keys().find(|key| is_foreign(key)) {
        Some(key) => Err(Fault::params(format!("{name}.{key} belongs to another dialect"))),
        None => Ok(()),
    }
}

pub fn optional<'a>(object: &'a Value, key: &str) -> Result<Option<&'a str>, Fault> {
    match &object[key] {
        Value::Null => Ok(None),
        Value::String(text) if !text.is_empty() => Ok(Some(text)),
        _ => Err(Fault::params(format!("{key} must be a string that is not empty"))),
    }
}

pub fn required<'a>(object: &'a Value, key: &str) -> Result<&'a str, Fault> {
    optional(object, key)?.ok_or_else(|| Fault::params(format!("{key} is required")))
}

pub fn exactly(object: &Value, key: &str, expected: &str) -> Result<(), Fault> {
    if object[key] == expected { Ok(()) } else { Err(Fault::params(format!("{key} must be \"{expected}\""))) }
}

pub fn count(object: &Value, key: &str) -> Result<Option<usize>, Fault> {
    serde_json::from_value(object[key].clone()).map_err(|_| Fault::params(format!("{key} must be 0 or more")))
}

pub fn each_part(message: &Value, check: impl Fn(&Value) -> Result<(), Fault>) -> Result<(), Fault> {
    match message["parts"].as_array() {
        Some(parts) if !parts.is_empty() => parts.iter().try_for_each(check),
        _ => Err(Fault::params("parts must be a list that is not empty")),
    }
}

/// Drops an object's nulls and empty lists, which is how the writers leave out what a task does not have.
pub fn compact(mut value: Value) -> Value {
    if let Value::Object(object) = &mut value {
        object.retain(|_, field| !field.is_null() && !field.as_array().is_some_and(Vec::is_empty));
    }
    value
}

//! Reads a request by searching it, since parsing a large one would cost more than proxying it.
//!
//! This relies on compact JSON whose envelope comes before `params`.

use memchr::{memchr2, memmem};

use super::Kind;
use crate::script::Script;

pub enum Action<'a> {
    Card,
    Send(Script),
    Stream(Script),
    Get(&'a str),
    Cancel(&'a str),
}

pub struct Request<'a> {
    pub kind: Kind,
    pub action: Action<'a>,
    /// The JSON-RPC id, as it was written.
    pub id: &'a str,
    pub context: Option<&'a str>,
}

impl<'a> Request<'a> {
    /// Refuses what is not in the dialect of the agent at `path`.
    pub fn read(path: &'a str, body: &'a [u8]) -> Result<Self, &'static str> {
        let name = path.split('/').nth(2);
        let kind = Kind::ALL.into_iter().find(|kind| Some(kind.name()) == name).ok_or("no such agent")?;
        let start = &body[..body.len().min(1024)];
        let (envelope, params) = start.split_at(memmem::find(start, b"\"params\":").unwrap_or(0));
        let last_segment = path.rsplit('/').next().unwrap_or_default();
        let method = if kind == Kind::Rest { last_segment } else { string(envelope, "\"method\":").unwrap_or("") };

        let script = || {
            let role = if matches!(kind, Kind::V1 | Kind::Rest) { "\"ROLE_USER\"" } else { "\"user\"" };
            memmem::find(body, role.as_bytes()).ok_or("the role is in another dialect")?;
            let script = Script::find(body).ok_or("the message has no script")?;
            if (body.len() as u64) < script.least_bytes { Err("the message is cut short") } else { Ok(script) }
        };
        let task = |key| string(params, key).ok_or("no task is named");
        let action = match (kind, method) {
            _ if last_segment.ends_with(".json") => Action::Card,
            (Kind::V1, "SendMessage") | (Kind::V03 | Kind::Star, "message/send") | (Kind::Rest, "message:send") => {
                Action::Send(script()?)
            }
            (Kind::V1, "SendStreamingMessage")
            | (Kind::V03 | Kind::Star, "message/stream")
            | (Kind::Intugle, "message/send")
            | (Kind::Rest, "message:stream") => Action::Stream(script()?),
            (Kind::V1, "GetTask") | (Kind::V03 | Kind::Star, "tasks/get") => Action::Get(task("\"id\":")?),
            (Kind::V1, "CancelTask") | (Kind::V03 | Kind::Star, "tasks/cancel") => Action::Cancel(task("\"id\":")?),
            (Kind::Intugle, "task/cancel") => Action::Cancel(task("\"task_id\":")?),
            _ => return Err("no such method"),
        };
        let id = value(envelope, "\"id\":").unwrap_or("null");
        Ok(Self { kind, action, id, context: string(params, "\"contextId\":") })
    }
}

/// The number or simple string after `key`.
fn value<'a>(json: &'a [u8], key: &str) -> Option<&'a str> {
    let rest = &json[memmem::find(json, key.as_bytes())? + key.len()..];
    str::from_utf8(&rest[..memchr2(b',', b'}', rest)?]).ok()
}

fn string<'a>(json: &'a [u8], key: &str) -> Option<&'a str> {
    value(json, key).map(|value| value.trim_matches('"'))
}

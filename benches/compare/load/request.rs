//! Writes a workload's requests, in its client's dialect and binding.

use std::sync::atomic::{AtomicU64, Ordering};

use prost::encoding::{bytes, int32, string};

use super::{Client, Operation, PAGE_SIZE, Workload};
use crate::script::Script;

/// Brings a send to about 0.6 KB.
const QUESTION: &str = "Summarise last quarter's sales for the board. Compare each region with the same quarter a \
    year ago, name the accounts that moved the total most, and say whether the forecast for the next quarter still \
    holds. Keep it under two hundred words, leave out anything still under negotiation, and list the accounts that \
    are at risk at the end.";

static NEXT_KEY: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Request<'a> {
    pub path: String,
    pub token: &'a str,
    pub headers: &'static [(&'static str, &'static str)],
    /// A request without one is a GET.
    pub body: Vec<u8>,
    pub key: u64,
}

impl<'a> Request<'a> {
    pub fn get(path: &str) -> Self {
        Self { path: path.to_owned(), ..Self::default() }
    }

    pub fn method(&self) -> &'static str {
        if self.body.is_empty() { "GET" } else { "POST" }
    }

    /// The workload's call number `turn`.
    pub fn new(workload: &'a Workload, turn: usize) -> Self {
        let Workload { client, operation, callers, agents, tasks, data, context, events, gap, .. } = workload;
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        let agent = &agents[turn % agents.len()];
        let task = tasks.get(turn % tasks.len().max(1));
        let token = &callers[task.map_or(turn % callers.len(), |task| task.caller)];
        let named = || format!(r#"{{"id":"{}"}}"#, task.map_or("", |task| &task.id));
        let script = Script { key, events: *events, gap: *gap, least_bytes: data.len() as u64 };
        let (id, text) = (format!("message-{key:028}"), script.text() + " " + QUESTION);
        let sent = || send_params(*client, &id, &text, data, context);

        let rpc = |method: &str, params: String| {
            let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
            (format!("/agents/{agent}"), body.into_bytes())
        };
        let (path, body) = match (client, operation) {
            (_, Operation::Scrape) => return Self::get("/metrics"),
            (_, Operation::Get) => rpc("GetTask", named()),
            (_, Operation::Cancel) => rpc("CancelTask", named()),
            (_, Operation::List) => rpc("ListTasks", format!(r#"{{"pageSize":{PAGE_SIZE}}}"#)),
            (Client::V1, Operation::Send) => rpc("SendMessage", sent()),
            (Client::V1, Operation::Stream) => rpc("SendStreamingMessage", sent()),
            (Client::V03, Operation::Send) | (Client::Intugle, _) => rpc("message/send", sent()),
            (Client::V03, Operation::Stream) => rpc("message/stream", sent()),
            (Client::Rest, Operation::Send) => (format!("/agents/{agent}/rest/message:send"), sent().into()),
            (Client::Rest, Operation::Stream) => (format!("/agents/{agent}/rest/message:stream"), sent().into()),
            (Client::Grpc, _) => ("/lf.a2a.v1.A2AService/SendMessage".to_owned(), grpc_send(agent, id, text)),
        };
        Self { path, token, headers: headers(*client), body, key }
    }
}

fn headers(client: Client) -> &'static [(&'static str, &'static str)] {
    const JSON: (&str, &str) = ("content-type", "application/json");
    const V1: (&str, &str) = ("a2a-version", "1.0");
    match client {
        Client::V1 | Client::Rest => &[JSON, V1],
        Client::V03 => &[JSON],
        Client::Intugle => &[JSON, ("accept", "text/event-stream")],
        Client::Grpc => &[("content-type", "application/grpc"), ("te", "trailers"), V1],
    }
}

fn send_params(client: Client, id: &str, text: &str, data: &str, context: &str) -> String {
    let (id_key, role, text_tag, data_tag) = match client {
        Client::V03 => ("messageId", r#""kind":"message","role":"user""#, r#""kind":"text","#, r#""kind":"data","#),
        Client::Intugle => ("message_id", r#""role":"user""#, r#""media_type":"text/plain","#, ""),
        _ => ("messageId", r#""role":"ROLE_USER""#, "", ""),
    };
    let data_part = if data.is_empty() { String::new() } else { format!(r#",{{{data_tag}"data":{data}}}"#) };
    let context = if context.is_empty() { String::new() } else { format!(r#""contextId":"{context}","#) };
    format!(r#"{{"message":{{"{id_key}":"{id}",{context}{role},"parts":[{{{text_tag}"text":"{text}"}}{data_part}]}}}}"#)
}

/// A framed `SendMessageRequest`, with the field numbers of `a2a.proto`.
fn grpc_send(tenant: &String, id: String, text: String) -> Vec<u8> {
    const ROLE_USER: i32 = 1;
    let (mut part, mut message, mut request) = (Vec::new(), Vec::new(), Vec::new());
    string::encode(1, &text, &mut part);
    string::encode(1, &id, &mut message);
    int32::encode(4, &ROLE_USER, &mut message);
    bytes::encode(5, &part, &mut message);
    string::encode(1, tenant, &mut request);
    bytes::encode(2, &message, &mut request);
    [&[0][..], &(request.len() as u32).to_be_bytes(), &request].concat()
}

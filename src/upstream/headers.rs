//! Which headers reach an agent, and which come back.
//!
//! A client's header could select someone else's session at the agent, so those go by an allow list.

use std::sync::OnceLock;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{Remote, Replica};
use crate::{
    agent::{Call, Origin},
    config,
    protocol::{Binding, Dialect, Wire, dialect::DESCRIPTIONS},
};

const VERSION: HeaderName = HeaderName::from_static("a2a-version");
const CALLER: HeaderName = HeaderName::from_static("x-a2a-caller");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// What every call to an agent has, by its dialect and whether it streams. A copy costs less than filling a map.
#[derive(Default)]
pub(super) struct FixedHeaders([[OnceLock<Box<HeaderMap>>; 2]; Dialect::ALL.len()]);

pub(super) fn add_origin(origin: &Origin, headers: &mut HeaderMap) {
    headers.insert(CALLER, origin.caller.header.clone());
    headers.insert(REQUEST_ID, origin.request_id.clone());
    if let Some(address) = &origin.forwarded_for {
        headers.insert(FORWARDED_FOR, address.clone());
    }
}

fn is_extensions(name: &str) -> bool {
    DESCRIPTIONS.iter().any(|dialect| dialect.extensions_header == name)
}

fn passes_to_agent(name: &str) -> bool {
    matches!(name, "traceparent" | "tracestate" | "baggage" | "accept-language" | "last-event-id")
        || DESCRIPTIONS.iter().any(|dialect| dialect.own_headers.contains(&name))
}

/// Whether it is about the agent's own connection, cookies or whereabouts rather than its answer.
fn stays_with_gateway(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "transfer-encoding"
            | "content-length"
            | "content-encoding"
            | "upgrade"
            | "trailer"
            | "proxy-authenticate"
            | "proxy-connection"
            | "date"
            | "server"
            | "via"
            | "alt-svc"
            | "location"
            | "content-location"
            | "link"
            | "refresh"
            | "set-cookie"
            | "set-cookie2"
            | "authorization"
            | "www-authenticate"
            | "strict-transport-security"
            | "clear-site-data"
            | "vary"
            | "x-request-id"
            | "x-powered-by"
            | "x-served-by"
            | "x-real-ip"
            | "forwarded"
            | "report-to"
            | "nel"
    ) || ["access-control-", "x-forwarded-", "x-accel-", "x-upstream", "x-backend", "x-envoy-", "grpc-"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

impl Remote {
    pub(super) fn request_headers(&self, call: &Call) -> HeaderMap {
        let config = &self.settings.agent;
        let wire = call.profile.wire;
        let fixed = self.fixed_headers(wire, call.operation().streams());
        let mut headers = fixed.clone();
        for (name, value) in &call.origin.headers {
            if is_extensions(name.as_str()) {
                headers.append(HeaderName::from_static(call.profile.description.extensions_header), value.clone());
            } else if (passes_to_agent(name.as_str()) || config.forward_headers.iter().any(|listed| listed.0 == name))
                && !fixed.contains_key(name)
            {
                headers.append(name, value.clone());
            }
        }
        add_origin(&call.origin, &mut headers);
        if let (Some(name), Some(session)) = (&config.session_header, &call.session) {
            headers.extend(session.parse().ok().map(|session| (name.0.clone(), session)));
        }
        headers
    }

    fn fixed_headers(&self, wire: Wire, streams: bool) -> &HeaderMap {
        self.fixed.0[wire.dialect as usize][usize::from(streams)].get_or_init(|| {
            let mut headers = HeaderMap::with_capacity(12);
            self.add_gateway(&mut headers);
            let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
            if wire.binding == Binding::Grpc {
                set(header::CONTENT_TYPE, "application/grpc");
                set(header::TE, "trailers");
            } else {
                set(header::CONTENT_TYPE, "application/json");
                set(header::ACCEPT, if streams { "text/event-stream" } else { "application/json" });
            }
            if let Some(version) = wire.dialect.description().version {
                set(VERSION, version);
            }
            Box::new(headers)
        })
    }

    pub(super) fn add_gateway(&self, headers: &mut HeaderMap) {
        let url = &self.settings.public_url;
        let pairs = [
            ("accept-encoding", "identity"),
            ("x-forwarded-proto", url.scheme()),
            ("x-forwarded-host", url.authority()),
        ];
        for (name, value) in pairs {
            headers.extend(value.parse().ok().map(|value| (HeaderName::from_static(name), value)));
        }
    }

    /// The agent's headers that the client may see.
    pub(super) fn reply_headers(&self, call: &Call, replica: &Replica, received: &HeaderMap) -> HeaderMap {
        let Some(dialect) = call.client_dialect() else { return HeaderMap::new() };
        let config = &self.settings.agent;
        let is_secret = |name| {
            config.session_header.as_ref().is_some_and(|session| session.0 == name)
                || matches!(&config.credential, Some(config::Credential::Header(own, _)) if own == name)
        };
        let host = replica.url.host_str().unwrap_or_default();
        let is_named_by = |value: &HeaderValue| value.to_str().map_or(true, |value| value.contains(host));
        let mut headers = HeaderMap::with_capacity(6);
        for (name, value) in received {
            // A copy, or the value would keep the connection's read buffer alive for as long as a stream lasts.
            let copy = || HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
            if name == header::CONTENT_TYPE || name == header::ETAG || name == VERSION {
                headers.insert(name, copy());
            } else if is_extensions(name.as_str()) {
                headers.append(HeaderName::from_static(dialect.description().extensions_header), copy());
            } else if !stays_with_gateway(name.as_str()) && !is_secret(name) && !is_named_by(value) {
                headers.append(name, copy());
            }
        }
        headers
    }
}

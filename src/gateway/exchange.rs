//! What the steps of one request share.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue, Response, request::Parts};

use super::{
    Body, Gateway, Route,
    record::Record,
    respond,
    routing::{Entrance, binding_of},
};
use crate::{
    agent::{Origin, RequestGuard},
    auth::Grant,
    protocol::{Binding, Error, binding::Envelope},
    server::Peer,
    telemetry::trace::Span,
};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;

pub struct Exchange {
    pub head: Parts,
    pub envelope: Envelope,
    pub record: Box<Record>,
    is_routed: bool,
}

impl Exchange {
    pub fn begin(gateway: &Gateway, head: Parts, peer: &Peer) -> Self {
        let id = request_id(&head.headers);
        let client = client_address(&head.headers, peer, &gateway.trusted_proxies);
        let record =
            Record::begin(gateway.metrics.clone(), id, client, Span::of_request(&head.headers), gateway.logs_access);
        Self { head, envelope: Envelope::new(Binding::JsonRpc), record, is_routed: false }
    }

    /// Notes which agent and binding a call is for.
    pub fn enter(&mut self, route: Option<&Arc<Route>>, entrance: Entrance) {
        self.envelope = Envelope::new(entrance.binding());
        self.is_routed = true;
        self.record.binding = Some(entrance.binding());
        if let Entrance::JsonRpc { pinned: Some(dialect) } = entrance {
            self.envelope.wire.dialect = dialect;
        }
        if let Some(route) = route {
            self.record.metrics = route.metrics.clone();
        }
    }

    /// Hands the request's headers over to a call. `resources` are kept until the response has ended.
    pub fn origin(&mut self, grant: &Grant, resources: impl Send + Sync + 'static) -> Arc<Origin> {
        let guard = Arc::new(RequestGuard { keep_alive: Default::default(), _resources: Some(Box::new(resources)) });
        self.record.guard = Some(guard.clone());
        Arc::new(Origin {
            caller: grant.caller.clone(),
            headers: std::mem::take(&mut self.head.headers),
            request_id: self.record.request_id.clone(),
            forwarded_for: Some(self.record.client.clone()),
            span: self.record.span.clone(),
            guard,
        })
    }

    /// Turns an error into a response; one that comes after the headers have gone is written by `respond`. The record
    /// goes with the body, and ends when that does.
    pub fn finish(mut self, response: Result<Response<Body>, Error>) -> Response<Body> {
        let mut response = response.unwrap_or_else(|error| {
            if !self.is_routed {
                self.envelope = Envelope::new(binding_of(self.head.uri.path()));
            }
            let response = respond::error(&self.envelope, &error, self.record.guard.is_some());
            self.record.error = Some(error);
            response
        });
        response.headers_mut().insert(REQUEST_ID, self.record.request_id.clone());
        if response.body().is_stream() {
            // hyper keeps the map for as long as the stream lasts. Cloning it drops its unused capacity.
            *response.headers_mut() = response.headers().clone();
        }
        self.record.status = response.status().as_u16();
        // hyper sends no body for these, and so never reads it to its end.
        self.record.is_complete =
            self.head.method == http::Method::HEAD || response.status() == http::StatusCode::NOT_MODIFIED;
        response.body_mut().carry(self.record);
        response
    }
}

/// The client's own id is kept if it is fit for a log.
fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_fit = |id: &&[u8]| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
    let mut minted = uuid::Uuid::encode_buffer();
    let id = headers.get(REQUEST_ID).map(HeaderValue::as_bytes).filter(is_fit);
    let id = id.unwrap_or_else(|| {
        uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes())
            .as_uuid()
            .hyphenated()
            .encode_lower(&mut minted)
            .as_bytes()
    });
    HeaderValue::from_bytes(id).unwrap_or(HeaderValue::from_static("unknown"))
}

/// The nearest address in `X-Forwarded-For` that is not a trusted proxy's. Those beyond it could be made up.
fn client_address(headers: &HeaderMap, peer: &Peer, trusted: &[ipnet::IpNet]) -> HeaderValue {
    let is_trusted = |address: &IpAddr| trusted.iter().any(|network| network.contains(address));
    if !is_trusted(&peer.address) {
        return peer.header.clone();
    }
    let lists = headers.get_all("x-forwarded-for").into_iter().rev().map(|list| list.to_str().unwrap_or(""));
    let read = |hop: &str| hop.parse().or_else(|_| hop.parse::<std::net::SocketAddr>().map(|hop| hop.ip())).ok();
    let mut client = peer.address;
    for hop in lists.flat_map(|list| list.rsplit(',')).map_while(|hop| read(hop.trim())) {
        client = hop;
        if !is_trusted(&hop) {
            break;
        }
    }
    client.to_string().try_into().unwrap_or_else(|_| peer.header.clone())
}

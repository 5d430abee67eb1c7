//! One operation on its way to an agent, and who it comes from.

use std::{any::Any, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use super::{KeepAlive, Observers, Placement, Profile};
use crate::{
    protocol::{
        Dialect, Operation, Wire,
        json::Json,
        model::{Id, Ids, Request},
        read::Marks,
    },
    store::{Digest, digest},
    telemetry::trace::Span,
};

/// The identity in a token.
pub struct Caller {
    pub id: Digest,
    /// The issuer and the subject, joined unambiguously, in ASCII.
    pub name: Arc<str>,
    pub header: HeaderValue,
}

impl Caller {
    pub fn named(name: &str) -> Arc<Self> {
        let header = HeaderValue::try_from(name).unwrap_or(HeaderValue::from_static(""));
        Arc::new(Self { id: digest(&[name.as_bytes()]), name: name.into(), header })
    }
}

/// The client's request that a call serves.
pub struct Origin {
    pub caller: Arc<Caller>,
    /// As the client sent them. Each agent takes only those that it may see.
    pub headers: HeaderMap,
    pub request_id: HeaderValue,
    pub forwarded_for: Option<HeaderValue>,
    pub span: Span,
    pub guard: Arc<RequestGuard>,
}

impl Origin {
    /// Work for a caller who is not there, and whose token was never stored.
    pub fn background(caller: Arc<Caller>) -> Arc<Self> {
        Arc::new(Self {
            caller,
            headers: HeaderMap::new(),
            request_id: HeaderValue::from_static("background"),
            forwarded_for: None,
            span: Span::default(),
            guard: Arc::default(),
        })
    }
}

/// What lasts until both the response and any held task that it started have ended.
#[derive(Default)]
pub struct RequestGuard {
    pub keep_alive: KeepAlive,
    /// The caller's in-flight slot and the request's share of the memory, which are given back when this is dropped.
    pub _resources: Option<Box<dyn Any + Send + Sync>>,
}

/// The client's wire format and bytes. A call of the gateway's own has none, and a layer takes it out of a call to get
/// an answer without the agent's bytes.
#[derive(Clone)]
pub struct Client {
    pub wire: Wire,
    pub id: Json,
    /// The request as it came, until something in it has to change.
    pub body: Option<Bytes>,
    pub marks: Marks,
}

#[derive(Clone)]
pub struct Call {
    request: Box<Request>,
    pub origin: Arc<Origin>,
    pub profile: Arc<Profile>,
    pub client: Option<Client>,
    pub placement: Placement,
    /// The value of the agent's `session_header`.
    pub session: Option<Id>,
    /// Every event must be a frame of its own, even where the stream passes untouched. A layer that edits events sets
    /// this. Otherwise only enough of such a stream is read to know its task and its latest state.
    pub reads_every_event: bool,
    pub observers: Observers,
}

impl Call {
    pub fn new(request: Box<Request>, origin: Arc<Origin>, profile: Arc<Profile>, client: Option<Client>) -> Self {
        let observers = Observers::new(origin.caller.id);
        Self {
            request,
            origin,
            profile,
            client,
            placement: Placement::Any,
            session: None,
            reads_every_event: false,
            observers,
        }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The only way to change the request, so that its original bytes never go on after it has changed.
    pub fn edit(&mut self) -> &mut Request {
        if let Some(client) = &mut self.client {
            client.body = None;
        }
        &mut self.request
    }

    /// Keeps only what reading the answer needs, so that a large request is not in memory while the agent works.
    pub fn shed_content(&mut self) {
        let Request { operation, history_length, ref ids, .. } = *self.request;
        let mut kept = Request { operation, history_length, ..Request::default() };
        kept.ids.fill_from(ids);
        *self.edit() = kept;
    }

    pub fn operation(&self) -> Operation {
        self.request.operation
    }

    pub fn ids(&self) -> &Ids {
        &self.request.ids
    }

    pub fn caller(&self) -> &Digest {
        &self.origin.caller.id
    }

    pub fn client_dialect(&self) -> Option<Dialect> {
        self.client.as_ref().map(|client| client.wire.dialect)
    }

    /// Whether the client and the agent talk alike.
    pub fn is_same_wire(&self) -> bool {
        self.client.as_ref().is_some_and(|client| client.wire == self.profile.wire)
    }

    /// Whether the client will answer a question by naming only its context, and not the task that asked.
    pub fn continues_by_context(&self) -> bool {
        self.client.as_ref().is_some_and(|client| client.marks.abbreviated)
    }

    /// A call of the gateway's own, for the same caller, to the same replica and with the same observers.
    pub fn related(&self, operation: Operation, task: Option<Id>) -> Self {
        let call =
            Self::new(Box::new(Request::about(operation, task)), self.origin.clone(), self.profile.clone(), None);
        Self { placement: self.placement, session: self.session.clone(), observers: self.observers.clone(), ..call }
    }
}

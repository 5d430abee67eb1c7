//! One operation on its way to an agent, and who it comes from.

use std::{any::Any, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue};
use smallvec::SmallVec;

use super::{Profile, Pulse};
use crate::{
    protocol::{
        Dialect, Operation, Wire,
        json::Json,
        model::{Id, Ids, Request, Status},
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
    pub presence: Arc<Presence>,
}

impl Origin {
    /// Work for a caller who is not there, and whose token was never stored.
    pub fn background(caller: Arc<Caller>) -> Arc<Self> {
        let request_id = HeaderValue::from_static("background");
        let (headers, span, presence) = Default::default();
        Arc::new(Self { caller, headers, request_id, forwarded_for: None, span, presence })
    }
}

/// What lasts until both the response and any held task that it started have ended.
#[derive(Default)]
pub struct Presence {
    pub pulse: Pulse,
    /// The caller's in-flight slot, and the request's share of the memory.
    pub taken: Option<Box<dyn Any + Send + Sync>>,
}

/// The client, where the answer goes straight to it and so may keep its bytes.
#[derive(Clone)]
pub struct Client {
    pub wire: Wire,
    pub id: Json,
    /// The request as it came, until something in it has to change.
    pub body: Option<Bytes>,
    pub marks: Marks,
}

/// Names a replica across restarts and reloads.
pub type ReplicaId = std::num::NonZero<u64>;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Placement {
    #[default]
    Any,
    /// Nothing is there yet, but other calls in the context go there too.
    Preferred(ReplicaId),
    /// The task or context is there.
    Pinned(ReplicaId),
}

impl Placement {
    pub fn on(replica: Option<ReplicaId>) -> Self {
        replica.map_or(Self::Any, Self::Pinned)
    }
}

/// Is told of a task as soon as it has an id, even if the client has left by the time of the answer.
pub trait Witness: Send + Sync {
    fn saw<'a>(&'a self, ids: &'a Ids, status: &'a Status, replica: Option<ReplicaId>) -> BoxFuture<'a, ()>;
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
    /// Every event must be read, even where the stream passes untouched.
    pub reads_every_event: bool,
    pub witnesses: SmallVec<[Arc<dyn Witness>; 1]>,
}

impl Call {
    pub fn new(request: Box<Request>, origin: Arc<Origin>, profile: Arc<Profile>, client: Option<Client>) -> Self {
        let (placement, session, reads_every_event, witnesses) = Default::default();
        Self { request, origin, profile, client, placement, session, reads_every_event, witnesses }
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
    pub fn is_direct(&self) -> bool {
        self.client.as_ref().is_some_and(|client| client.wire == self.profile.wire)
    }

    /// A call of the gateway's own, for the same caller and to the same replica.
    pub fn related(&self, operation: Operation, task: Option<Id>) -> Self {
        let call =
            Self::new(Box::new(Request::about(operation, task)), self.origin.clone(), self.profile.clone(), None);
        Self { placement: self.placement, session: self.session.clone(), ..call }
    }

    pub async fn tell_witnesses(&self, ids: &Ids, status: &Status, replica: Option<ReplicaId>) {
        for witness in &self.witnesses {
            witness.saw(ids, status, replica).await;
        }
    }
}

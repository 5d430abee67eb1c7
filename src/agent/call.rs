//! One operation on its way to an agent, and who it comes from.

use std::{any::Any, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use super::{KeepAlive, Observers, Placement, Profile};
use crate::{
    protocol::{
        Dialect, Operation, Wire,
        json::{self, Document, Json, Key},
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
#[derive(Clone)]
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

/// How much of an answer has to be read, even where its bytes pass untouched. A layer that edits frames raises this.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    /// Only enough of a stream to know its task and its latest state.
    #[default]
    Skim,
    /// Each event is a frame of its own.
    EveryEvent,
    /// The same, and a reply that cannot be read is an error.
    Strict,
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
    pub reading: Reading,
    /// Its context stands for a name of the client's.
    pub has_named_context: bool,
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
            reading: Reading::default(),
            has_named_context: false,
            observers,
        }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The request, to be changed. Its original bytes then never go on.
    pub fn edit(&mut self) -> &mut Request {
        if let Some(client) = &mut self.client {
            client.body = None;
        }
        &mut self.request
    }

    /// Puts `new` in place of the context that the request names, if it names one, and keeps every other byte.
    pub fn rename_context(&mut self, new: &Id) {
        let Some(old) = self.request.ids.context.take_if(|old| old != new) else { return };
        self.request.ids.context = Some(new.clone());
        let renamed = |json: Bytes| {
            let document = Document::parse(json.clone(), usize::MAX).ok()?;
            json::splice(&json, &document.replacements(&Key::OF_CONTEXT, &old, new))
        };
        if let Some(client) = &mut self.client {
            client.body = client.body.take().and_then(renamed);
        }
        if let Some((_, params)) = self.request.extension.as_deref_mut() {
            *params = params.take().and_then(|params| Json::parse(renamed(params.as_str().to_owned().into())?).ok());
        }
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

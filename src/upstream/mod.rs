//! A remote agent: its replicas, its credential, its card, and calls to it in its own dialect and binding.

mod attempt;
mod credential;
mod discovery;
mod feed;
mod headers;
mod refusal;
mod replicas;
mod reply;
mod settings;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Method, Response};
use tower::retry::budget::TpsBudget;

pub use attempt::Occupancy;
pub use discovery::card_locations;
pub use replicas::Replica;
pub use settings::Settings;

use crate::{
    agent::{Agent, Answer, Call, Origin, Pending, Placement, ReplicaId},
    config::{Problem, Streams},
    limits::Capacity,
    net::{self, Overflow, Trust},
    protocol::{
        Binding, Error, Operation,
        binding::{Prepared, rest},
        json::Json,
    },
};
use attempt::Attempt;
use credential::Credential;
use discovery::Discovery;
use replicas::Replicas;

pub struct Remote {
    pub settings: Settings,
    pub capacity: Capacity,
    replicas: Replicas,
    credential: Credential,
    discovery: Discovery,
    fixed: headers::FixedHeaders,
    retries: TpsBudget,
    this: std::sync::Weak<Self>,
}

impl Remote {
    /// Contacts nothing until it is started. `previous` is the agent that it replaces, whose card it inherits.
    pub fn new(settings: Settings, capacity: &Capacity, previous: Option<&Self>) -> Result<Arc<Self>, Problem> {
        let config = &settings.agent;
        let at = |key: &str, why| Problem::at(&["agents", &settings.name, key], why);
        let mut trust = Trust::new(config.ca_file.as_ref()).map_err(|why| at("ca_file", why))?;
        if let (Some(cert), Some(key)) = (&config.client_cert, &config.client_key) {
            trust = trust.presenting(
                net::tls::identity(&cert.0, &key.0).map_err(|(which, why)| at(&format!("client_{which}"), why))?,
            );
        }
        let credential = Credential::new(config.credential.as_ref()).map_err(|why| at("credential", why))?;
        let discovery = Discovery::new(&settings, trust.clone(), previous).map_err(|(key, why)| at(key, why))?;
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            capacity: if settings.is_one_of_several { capacity.half() } else { capacity.clone() },
            replicas: Replicas::new(&settings, trust),
            credential,
            discovery,
            fixed: Default::default(),
            retries: TpsBudget::default(),
            settings,
        }))
    }

    pub fn replicas(&self) -> Arc<Vec<Arc<Replica>>> {
        self.replicas.all()
    }

    /// Where a new conversation would go now.
    pub fn next_replica(&self) -> Option<ReplicaId> {
        self.replicas.choose(Placement::Any, &[]).map(|replica| replica.id)
    }

    /// Gets the agent's credential, where that has to be fetched.
    pub async fn check_credential(&self) -> Result<(), String> {
        self.credential.header(None).await.map(drop).map_err(|error| error.to_string())
    }

    /// Fetches a path at the agent's origin, with its credential.
    pub async fn download(
        &self,
        origin: &Origin,
        placement: Placement,
        path: &str,
        mut headers: HeaderMap,
    ) -> Result<(Response<net::Body>, Occupancy), Error> {
        self.add_gateway(&mut headers);
        headers::add_origin(origin, &mut headers);
        let prepared = Prepared { method: Method::GET, suffix: path.to_owned(), body: Bytes::new() };
        let attempt = Attempt { origin, placement, prepared, headers, from_root: true, is_repeatable: true };
        within(self.settings.limits.timeout, self.send(attempt)).await
    }

    async fn call(&self, call: &mut Call) -> Result<Answer, Error> {
        let operation = call.operation();
        let limits = &self.settings.limits;
        let span = call.origin.span.call(operation.label(), &self.settings.name);
        let keeps_bytes = self.keeps_bytes(call);
        if operation.streams() && !keeps_bytes && call.client.is_some() {
            call.origin.guard.keep_alive.start();
        }
        let exchange = async {
            let mut headers = self.request_headers(call);
            span.inject(&mut headers);
            let prepared = self.prepare(call).map_err(Error::unsent)?;
            let origin = &*call.origin;
            let placement = call.placement;
            let is_repeatable = operation.is_repeatable();
            let attempt = Attempt { origin, placement, prepared, headers, from_root: false, is_repeatable };
            let (response, occupancy) = self.send(attempt).await?;
            self.read(call, keeps_bytes, response, occupancy, &span).await
        };
        let time = if operation.streams() { limits.stream_idle } else { limits.timeout };
        within(time, exchange).await.inspect_err(|error| span.fail(error))
    }

    /// Whether the answer's frames are to hold the agent's bytes, so that the client gets those.
    pub fn keeps_bytes(&self, call: &Call) -> bool {
        let Some(client) = &call.client else { return false };
        let untouched = self.settings.agent.streams == Streams::Untouched && call.operation().streams();
        let has_bytes_to_keep = client.wire.binding != Binding::Grpc && call.profile.wire.binding != Binding::Grpc;
        has_bytes_to_keep && (call.is_same_wire() || untouched || call.operation() == Operation::Extension)
    }
}

impl Agent for Remote {
    fn perform(self: Arc<Self>, mut call: Call) -> Pending {
        self.adapt_request(&mut call);
        Box::pin(async move { self.call(&mut call).await })
    }
}

impl Remote {
    /// Makes the changes without which the agent would refuse the request or misread it.
    fn adapt_request(&self, call: &mut Call) {
        let wire = call.profile.wire;
        let dialect = call.profile.description;
        let tenant = call.profile.card.tenant(wire.binding).filter(|tenant| !tenant.is_empty()).map(Into::into);
        if call.request().tenant != tenant {
            call.edit().tenant = tenant;
        }
        let marks = call.client.as_ref().map(|client| client.marks).unwrap_or_default();
        if (marks.incomplete && !dialect.agents.take_incomplete_messages) || marks.contradict(wire.dialect) {
            // Writing it afresh fills in what is missing, in the right spelling.
            call.edit();
        }
        // A client of another dialect counts on a send waiting, which this agent must be told.
        let is_translated_send = call.operation() == Operation::Send && call.client_dialect() != Some(wire.dialect);
        if !dialect.agents.wait_by_default && is_translated_send && call.request().return_immediately.is_none() {
            call.edit().return_immediately = Some(false);
        }
    }

    /// Makes the HTTP request, from the client's bytes if it can, and then frees the call's copy.
    fn prepare(&self, call: &mut Call) -> Result<Prepared, Error> {
        let wire = call.profile.wire;
        let request = call.request();
        let original = call.client.as_ref().filter(|_| call.is_same_wire()).and_then(|client| client.body.clone());
        let no_id = Json::NULL;
        let id = call.client.as_ref().map_or(&no_id, |client| &client.id);
        let (mut prepared, is_written) = match (wire.binding, original) {
            (Binding::JsonRpc, Some(body)) => (Prepared::post(body), false),
            (Binding::Rest, Some(body)) if request.operation.sends_message() => {
                (Prepared { body, ..rest::address(request)? }, false)
            }
            _ => (wire.write_request(request, id)?, true),
        };
        call.shed_content();
        if is_written {
            prepared.body = self.capacity.memory.hold(prepared.body).map_err(|_| Overflow)?;
        }
        Ok(prepared)
    }
}

fn within<T>(time: Duration, work: impl Future<Output = Result<T, Error>>) -> impl Future<Output = Result<T, Error>> {
    tokio::time::timeout(time, work).map(move |done| done.unwrap_or_else(|_| Err(Error::timed_out(time))))
}

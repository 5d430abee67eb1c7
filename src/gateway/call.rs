//! The path of an A2A call.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Response};
use hyper::body::Incoming;

use super::{Body, Exchange, Gateway, Route, read, respond, routing::Entrance};
use crate::{
    agent::{Call, Client},
    auth::Grant,
    limits::Slot,
    protocol::{
        Error, Operation, Reason, Scope,
        binding::{self, Received, grpc, json_rpc, rest},
    },
    telemetry::metrics::Activity,
};

impl Gateway {
    pub(super) async fn call(
        &self,
        exchange: &mut Exchange,
        route: Option<&Arc<Route>>,
        entrance: Entrance<'_>,
        body: &mut Incoming,
    ) -> Result<Response<Body>, Error> {
        exchange.enter(route, entrance);
        let grant = self.authenticate(exchange).await?;
        // Before the body is read, so that a refused caller costs no memory.
        let mut slot = self.admit(exchange, &grant, route).await?;
        read::check_content_type(&exchange.head, entrance.binding())?;
        let (limit, memory) =
            route.map_or((self.limits.body, &self.memory), |route| (route.limits.body, &route.memory));
        let bytes = read::body(body, limit, memory).await?;
        let Received { request, marks } = read_request(exchange, route, entrance, bytes.clone())?;
        let route = match route {
            Some(route) => route,
            None => {
                Box::pin(self.enter_tenant(exchange, &grant, request.tenant.as_deref(), bytes.len(), &mut slot)).await?
            }
        };
        grant.require(request.operation.scope())?;
        if request.push.is_some() {
            grant.require(Scope::Push)?;
        }
        let charge = route.memory.charge(request.overhead())?;
        let client =
            Client { wire: exchange.envelope.wire, id: exchange.envelope.id.clone(), body: Some(bytes), marks };
        let call =
            Call::new(request, exchange.origin(&grant, (slot, charge)), route.backend.profile().await?, Some(client));
        let pending = match call.operation() {
            Operation::ExtendedCard => route.clone().extended_card(call),
            _ => route.backend.agent.clone().perform(call),
        };
        respond::answer(pending, &exchange.envelope, &exchange.record, route).await
    }

    pub(super) async fn authenticate(&self, exchange: &mut Exchange) -> Result<Arc<Grant>, Error> {
        let grant = self.issuers.authenticate(&exchange.head.headers).await?;
        exchange.record.caller = Some(grant.caller.clone());
        Ok(grant)
    }

    /// Counts the call against its caller's limits, and checks that they may use the agent at all.
    pub(super) async fn admit(
        &self,
        exchange: &Exchange,
        grant: &Grant,
        route: Option<&Arc<Route>>,
    ) -> Result<Slot, Error> {
        let (admission, limits) =
            route.map_or((&self.admission, &self.limits), |route| (&route.admission, &route.limits));
        let slot = admission.admit(&grant.caller.id, limits, &*self.store, exchange.record.began).await?;
        route.map_or(Ok(()), |route| route.authorize(grant)).map(|()| slot)
    }

    /// At the root, a gRPC call names its agent only in its body, and that agent's own limits apply from here on.
    async fn enter_tenant(
        &self,
        exchange: &mut Exchange,
        grant: &Grant,
        tenant: Option<&str>,
        size: usize,
        slot: &mut Slot,
    ) -> Result<&Arc<Route>, Error> {
        let route = self.routes.of_tenant(&exchange.head, tenant)?;
        exchange.record.metrics = route.metrics.clone();
        if !Arc::ptr_eq(&route.admission, &self.admission) {
            *slot = self.admit(exchange, grant, Some(route)).await?;
        }
        route.authorize(grant)?;
        if size > route.limits.body { Err(read::too_large(route.limits.body)) } else { Ok(route) }
    }
}

fn read_request(
    exchange: &mut Exchange,
    route: Option<&Arc<Route>>,
    entrance: Entrance,
    body: Bytes,
) -> Result<Received, Error> {
    let Exchange { head, envelope, record, .. } = exchange;
    let version = read::version(head);
    let received = match entrance {
        Entrance::JsonRpc { pinned } => {
            let extension_methods = route.map_or(&[][..], |route| &route.extension_methods);
            json_rpc::read_request(
                body,
                &json_rpc::Hints { version: version.as_deref(), pinned, extension_methods },
                envelope,
            )
        }
        _ if binding::stated_version(version.as_deref())?.is_some_and(|stated| stated != envelope.wire.dialect) => {
            Err(Error::new(Reason::Version, "This binding is served only in A2A-Version 1.0"))
        }
        Entrance::Rest(path) => rest::read_request(&head.method, path, head.uri.query(), body, envelope),
        Entrance::Grpc(_) if head.method != Method::POST => Err(Error::only_method(Method::POST)),
        Entrance::Grpc(method) => grpc::read_request(method, &body, envelope),
    };
    if let Some(operation) = envelope.operation {
        record.activity = Activity::Call(operation);
        record.dialect = Some(envelope.wire.dialect);
    }
    received
}

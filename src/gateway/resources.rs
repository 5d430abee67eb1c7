//! Serves an agent's files and UI resources.

use std::sync::Arc;

use http::Response;

use super::{Body, Exchange, Gateway, Route, routing::Resource};
use crate::{
    files,
    protocol::{Error, Scope, binding::rest::decode_segment},
    telemetry::metrics::Activity,
    upstream::Remote,
};

impl Gateway {
    pub(super) async fn resource(
        &self,
        exchange: &mut Exchange,
        route: &Arc<Route>,
        resource: Resource<'_>,
    ) -> Result<Response<Body>, Error> {
        exchange.record.metrics = route.metrics.clone();
        exchange.record.activity = Activity::File;
        let grant = self.authenticate(exchange).await?;
        let slot = self.admit(exchange, &grant, Some(route)).await?;
        grant.require(Scope::Read)?;
        let origin = exchange.origin(&grant, slot);
        let has_resources = |remote: &&Arc<Remote>| {
            route.files.is_some() || remote.dialect().is_some_and(|dialect| dialect.agents.context_resources.is_some())
        };
        let download = match (resource, &route.files, route.remote.as_ref().filter(has_resources)) {
            (Resource::File(id), Some(relay), _) => relay.download(&origin, id).await?,
            (Resource::InContext { path, context, id }, _, Some(remote)) => {
                let decode = |segment| decode_segment(segment).map_err(|_| files::no_such_file());
                files::context_resource(remote, &route.ledger, &origin, path, &decode(context)?, &decode(id)?).await?
            }
            _ => return Err(files::no_such_file()),
        };
        let length = download.headers().get(http::header::CONTENT_LENGTH);
        exchange.record.length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        Ok(download.map(Body::download))
    }
}

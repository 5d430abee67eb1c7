//! What passes between agents and clients outside a call: files, UI resources and notifications.

use std::sync::Arc;

use http::Response;
use hyper::body::Incoming;

use super::{Body, Exchange, Gateway, Route, read, respond, routing::Resource};
use crate::{
    files,
    protocol::{
        Dialect, Error, Reason, Scope,
        binding::{self, rest::decode_segment},
        read::Reader,
    },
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
        (exchange.record.metrics, exchange.record.activity) = (route.metrics.clone(), Activity::File);
        let grant = self.authenticate(exchange).await?;
        let slot = self.admit(exchange, &grant, Some(route)).await?;
        grant.require(Scope::Read)?;
        let origin = exchange.origin(&grant, slot);
        let has_ui = |remote: &&Arc<Remote>| remote.settings.agent.is_agentic_star() || route.files.is_some();
        let download = match (resource, &route.files, route.remote.as_ref().filter(has_ui)) {
            (Resource::File(id), Some(relay), _) => relay.download(&origin, id).await?,
            (Resource::Ui { context, id }, _, Some(remote)) => {
                let decode = |segment| decode_segment(segment).map_err(|_| files::no_such_file());
                files::ui_resource(remote, &route.ledger, &origin, &decode(context)?, &decode(id)?).await?
            }
            _ => return Err(files::no_such_file()),
        };
        let length = download.headers().get(http::header::CONTENT_LENGTH);
        exchange.record.length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        Ok(download.map(Body::download))
    }

    /// Takes an agent's notification. The URL is its only credential, so that is checked before the body is read.
    pub(super) async fn hook(
        &self,
        exchange: &mut Exchange,
        secret: &str,
        body: Incoming,
    ) -> Result<Response<Body>, Error> {
        exchange.record.activity = Activity::Webhook;
        let hook = self.relay.find(secret).await?;
        let known = hook.as_ref().and_then(|hook| Some((hook, self.routes.by_name.get(&hook.agent)?)));
        let (hook, route) = known.ok_or_else(|| Error::new(Reason::NotFound, "There is no such webhook"))?;
        exchange.record.metrics = route.metrics.clone();
        let bytes = read::body(body, route.limits.response, &route.memory).await?;
        let unreadable =
            |why: String| Error::new(Reason::BadNotification, format!("The notification cannot be read: {why}"));
        let document = binding::parse_reply(bytes.clone()).map_err(|_| unreadable("it is not JSON".to_owned()))?;
        let mut reader = Reader::of_agent(Dialect::V1);
        let mut event = reader.event(document.root()).map_err(|flaw| unreadable(flaw.to_string()))?;
        let has_links = match &route.files {
            Some(relay) => relay.replace_links(&hook.caller, None, &mut event).await,
            None => false,
        };
        let is_clients_own = !has_links && !reader.marks.contradict(hook.dialect);
        self.relay.accept(hook, event, is_clients_own.then_some(bytes)).await?;
        Ok(respond::json("{}".into()))
    }
}

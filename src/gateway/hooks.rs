//! Takes the notifications that agents post to the gateway's webhooks.

use http::Response;
use hyper::body::Incoming;

use super::{Body, Exchange, Gateway, read, respond};
use crate::{
    protocol::{Error, Reason},
    telemetry::metrics::Activity,
};

impl Gateway {
    /// Takes an agent's notification. The URL is its only credential, so that is checked before the body is read.
    pub(super) async fn hook(
        &self,
        exchange: &mut Exchange,
        secret: &str,
        body: &mut Incoming,
    ) -> Result<Response<Body>, Error> {
        exchange.record.activity = Activity::Webhook;
        let hook = self.webhooks.find(secret).await?;
        let known = hook.as_ref().and_then(|hook| Some((hook, self.routes.by_name.get(&hook.agent)?)));
        let (hook, route) = known.ok_or_else(|| Error::new(Reason::NotFound, "There is no such webhook"))?;
        exchange.record.metrics = route.metrics.clone();
        let bytes = read::body(body, route.limits.response, &route.memory).await?;
        self.webhooks.accept(hook, bytes, route.backend.observers(hook.caller)).await?;
        Ok(respond::json("{}".into()))
    }
}

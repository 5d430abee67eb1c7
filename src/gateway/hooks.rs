//! Takes the notifications that agents post to the gateway's webhooks.

use http::Response;
use hyper::body::Incoming;

use super::{Body, Exchange, Gateway, read, respond};
use crate::{
    protocol::{Dialect, Error, Reason, binding, read::Reader},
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
        // A blocking send's notifications come before its reply, and the client may act on the id in them.
        if let (Some(task), context) = event.ids()
            && route.ledger.recorded(&hook.caller, task).await?.is_none()
            && route.ledger.record_if_unclaimed(&hook.caller, task, context).await?
        {
            self.relay.attach(hook, task, None).await?;
        }
        let is_clients_own = !has_links && !reader.marks.contradict(hook.dialect);
        self.relay.accept(hook, event, is_clients_own.then_some(bytes)).await?;
        Ok(respond::json("{}".into()))
    }
}

//! Serves the list of the agents that a caller may use.

use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderValue, Response, header};

use super::{Body, Exchange, Gateway, respond};
use crate::{
    protocol::{Dialect, Error, card::Card, json::Out},
    telemetry::metrics::Activity,
};

/// How long the list waits for an agent's first card.
const LISTING_WAIT: Duration = Duration::from_secs(2);

impl Gateway {
    pub(super) async fn directory(&self, exchange: &mut Exchange) -> Result<Response<Body>, Error> {
        exchange.record.activity = Activity::Directory;
        let grant = self.authenticate(exchange).await?;
        let _slot = self.admit(exchange, &grant, None).await?;
        let usable = self.routes.by_name.values().filter(|route| route.authorize(&grant).is_ok());
        let entries = join_all(usable.map(async |route| {
            let name = &route.backend.name;
            match tokio::time::timeout(LISTING_WAIT, route.backend.about.discover()).await {
                Ok(Ok(profile)) => route.listing(profile),
                _ => Card::minimal(name, Dialect::V1).listing_json(name, &route.front),
            }
        }));
        let entries = entries.await;
        let mut body = Vec::new();
        Out(&mut body).object(|out| out.key("agents").array(entries, |out, entry| out.raw(&entry)));
        let mut response = respond::json(body.into());
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
        Ok(response)
    }
}

//! One request, start to end. The steps of a call, in their order, are in [`call`].

mod call;
mod card_cache;
mod cards;
mod cors;
mod directory;
mod exchange;
mod hooks;
mod read;
mod record;
mod resources;
mod respond;
mod route;
mod routing;

use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use tower::{Layer, ServiceExt};

pub use cors::cors;
pub use respond::Body;
pub use route::Route;
pub use routing::Routes;

use crate::{
    auth::Issuers,
    config::Limits,
    limits::Admission,
    net::Budget,
    protocol::{Error, card::Signer},
    push::Webhooks,
    server::Peer,
    store::Store,
    telemetry::metrics::AgentMetrics,
};
use exchange::Exchange;
use routing::Target;

/// Everything that serves requests under one configuration. A request keeps the one that it began under.
pub struct Gateway {
    pub routes: Routes,
    pub issuers: Issuers,
    /// What holds for a request until it is known which agent it is for.
    pub limits: Limits,
    pub admission: Arc<Admission>,
    pub memory: Arc<Budget>,
    pub metrics: Arc<AgentMetrics>,
    pub store: Arc<dyn Store>,
    pub webhooks: Arc<Webhooks>,
    pub signer: Option<Arc<Signer>>,
    pub cors: Option<tower_http::cors::CorsLayer>,
    pub trusted_proxies: Vec<ipnet::IpNet>,
    pub logs_access: bool,
}

impl Gateway {
    pub async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        let Some(cors) = &self.cors else { return self.serve(request, peer).await };
        let serve =
            tower::service_fn(|request| async { Ok::<_, std::convert::Infallible>(self.serve(request, peer).await) });
        // The layer answers a preflight itself, and that is a request to be counted and logged like any other.
        let preflight = (request.method() == http::Method::OPTIONS).then(|| {
            let mut head = Request::new(()).into_parts().0;
            head.headers = request.headers().clone();
            Box::new(Exchange::begin(self, head, peer))
        });
        let Ok(response) = Box::pin(cors.layer(serve).oneshot(request)).await;
        match preflight {
            Some(exchange) => exchange.finish(Ok(response)),
            None => response,
        }
    }

    async fn serve(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        let (head, mut body) = request.into_parts();
        let mut exchange = Exchange::begin(self, head, peer);
        let response = self.dispatch(&mut exchange, &mut body).await;
        read::discard_rest(body, exchange.head.version);
        exchange.finish(response)
    }

    /// All but calls are rare, and boxed so that each connection does not carry room for them.
    async fn dispatch(&self, exchange: &mut Exchange, body: &mut Incoming) -> Result<Response<Body>, Error> {
        let uri = exchange.head.uri.clone();
        match self.routes.resolve(&exchange.head, uri.path())? {
            Target::Call(route, entrance) => self.call(exchange, route, entrance, body).await,
            Target::Card(route, pinned) => Box::pin(self.card(exchange, route, pinned)).await,
            Target::Directory => Box::pin(self.directory(exchange)).await,
            Target::SigningKeys => self.signing_keys(exchange),
            Target::Resource(route, resource) => Box::pin(self.resource(exchange, route, resource)).await,
            Target::Hook(secret) => Box::pin(self.hook(exchange, secret, body)).await,
        }
    }
}

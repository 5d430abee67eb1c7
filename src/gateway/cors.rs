//! Lets the configured origins' pages call the gateway.

use std::time::Duration;

use http::{HeaderName, Method};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::config::CorsOrigin;

const EXPOSED: [&str; 8] = [
    "x-request-id",
    "retry-after",
    "www-authenticate",
    "a2a-extensions",
    "x-a2a-extensions",
    "etag",
    "content-range",
    "content-disposition",
];

pub fn cors(origins: &[CorsOrigin]) -> Option<CorsLayer> {
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin.0 == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.iter().map(|origin| origin.0.clone())),
    };
    // Any header may be sent, since only those on the allow list go further than the gateway.
    let layer = CorsLayer::new().allow_origin(allowed).allow_headers(AllowHeaders::mirror_request());
    let layer = layer.allow_methods([Method::GET, Method::POST, Method::DELETE]).max_age(Duration::from_secs(600));
    Some(layer.expose_headers(EXPOSED.map(HeaderName::from_static)))
}

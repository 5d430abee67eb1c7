//! The admin listener: metrics, health and the status page. None of it is served to clients.

mod page;
mod status;
mod traffic;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use prometheus::TextEncoder;

use crate::{
    config::Config,
    gateway::Gateway,
    server::{Handler, Peer},
    telemetry::metrics::METRICS,
};

/// The process that is being watched.
pub trait Subject: Send + Sync {
    fn gateway(&self) -> Arc<Gateway>;

    fn config(&self) -> Arc<Config>;

    /// It does not depend on any agent being up, or on the store.
    fn is_ready(&self) -> bool;

    /// Sets the gauges that nothing keeps up to date between scrapes.
    fn sample_gauges(&self);
}

pub struct Admin(pub Arc<dyn Subject>);

type Reply = Response<Full<Bytes>>;

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn text(status: StatusCode, body: &'static str) -> Reply {
    reply(status, "text/plain; charset=utf-8", body)
}

impl Handler for Admin {
    type Body = Full<Bytes>;

    async fn handle(&self, request: Request<Incoming>, _: &Peer) -> Reply {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "only GET\n");
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        match request.uri().path().trim_end_matches('/') {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" if self.0.is_ready() => text(StatusCode::OK, "ready\n"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            "/metrics" => self.metrics().await,
            path => self.status_page(path, &request).await,
        }
    }
}

impl Admin {
    /// With many agents a scrape takes milliseconds, which no request should wait behind.
    async fn metrics(&self) -> Reply {
        self.0.sample_gauges();
        match tokio::task::spawn_blocking(|| TextEncoder::new().encode_to_string(&METRICS.gather())).await {
            Ok(Ok(metrics)) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics),
            _ => text(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be written\n"),
        }
    }

    async fn status_page(&self, path: &str, request: &Request<Incoming>) -> Reply {
        if !page::is_for_own_host(request, &self.0.config().admin.hosts) {
            return text(StatusCode::FORBIDDEN, "the status page answers to localhost, IP addresses and admin.hosts\n");
        }
        page::locked_down(match page::asset(path) {
            Some((content_type, asset)) => reply(StatusCode::OK, content_type, asset),
            None if path == "/status.json" => self.status().await,
            None => text(StatusCode::NOT_FOUND, "not found\n"),
        })
    }

    async fn status(&self) -> Reply {
        let subject = self.0.clone();
        match tokio::task::spawn_blocking(move || status::of(&*subject).to_string()).await {
            Ok(status) => reply(StatusCode::OK, "application/json", status),
            Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "the status cannot be written\n"),
        }
    }
}

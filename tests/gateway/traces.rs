//! Spans reach an OTLP receiver, and `traceparent` reaches the agents.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    trace::v1::{Span, span::SpanKind, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// Not a [`Mock`], whose bodies are text.
#[derive(Clone)]
struct Collector {
    url: String,
    exports: Arc<Mutex<Vec<http::Request<Bytes>>>>,
}

impl Collector {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector = Self { url: format!("http://{}", listener.local_addr().unwrap()), exports: Arc::default() };
        let serving = collector.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let collector = serving.clone();
                let service = service_fn(move |request| collector.clone().receive(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        collector
    }

    async fn receive(self, request: http::Request<Incoming>) -> Result<http::Response<Empty<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        self.exports.lock().push(http::Request::from_parts(head, body));
        Ok(http::Response::default())
    }

    fn setup(&self, config: String) -> Setup {
        Setup::new(config).env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
    }

    /// A gateway exports what it has queued before it ends.
    async fn spans_of(&self, mut gateway: Gateway) -> Vec<Span> {
        gateway.signal(Signal::TERM);
        assert!(gateway.exited().await.success());
        let exports = self.exports.lock();
        let exports = exports.iter().map(|export| ExportTraceServiceRequest::decode(export.body().clone()).unwrap());
        exports.flat_map(|it| it.resource_spans).flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
    }
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn traced_call(gateway: &Gateway, agent: &str, flags: &str) -> Answer {
    let call = gateway.client().rpc(agent, &V1.send("private words"));
    call.header("traceparent", format!("00-{TRACE}-{PARENT}-{flags}")).header("tracestate", "mine=1").send().await
}

#[tokio::test]
async fn a_fan_out_is_one_trace_that_the_agents_carry_on() {
    let (collector, a, b) = (Collector::start().await, Mock::completing().await, Mock::completing().await);
    let config = a.config("a", "1.0") + &b.config("b", "1.0") + "[groups.both]\nmembers = ['a', 'b']";
    let setup = collector.setup(config).env("OTEL_SERVICE_NAME", "front-door");
    let gateway = setup.env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue").start().await;
    assert_eq!(traced_call(&gateway, "both", "01").await.codes(), (200, 0));

    let spans = collector.spans_of(gateway).await;
    assert_eq!(spans.len(), 3, "{spans:?}");
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));
    let request = spans.iter().find(|span| span.kind() == SpanKind::Server).unwrap();
    assert!(request.name.ends_with(" both") && hex(&request.parent_span_id) == PARENT, "{request:?}");
    for (name, agent) in [(" a", a), (" b", b)] {
        let call = spans.iter().find(|span| span.name.ends_with(name)).unwrap();
        assert_eq!((call.kind(), &call.parent_span_id), (SpanKind::Client, &request.span_id));
        assert_eq!(agent.last_call().header("traceparent"), format!("00-{TRACE}-{}-01", hex(&call.span_id)));
        assert_eq!(agent.last_call().header("tracestate"), "mine=1");
    }
    for export in collector.exports.lock().iter() {
        assert_eq!((export.uri().path(), export.headers()["x-team"].as_bytes()), ("/v1/traces", &b"blue"[..]));
        let body = String::from_utf8_lossy(export.body());
        assert_contains(&body, "front-door");
        assert_lacks(&body, "private words");
    }
}

#[tokio::test]
async fn a_failed_call_marks_both_of_its_spans() {
    let (collector, down) = (Collector::start().await, ClosedPort::new());
    let gateway = collector.setup(format!("agents.a = {{ url = '{}', dialect = '1.0' }}", down.url())).start().await;
    assert_eq!(traced_call(&gateway, "a", "01").await.status, 502);
    let codes: Vec<_> = collector.spans_of(gateway).await.into_iter().map(|span| span.status.unwrap().code()).collect();
    assert_eq!(codes, [StatusCode::Error; 2]);
}

#[tokio::test]
async fn nothing_is_exported_when_it_is_off_or_not_sampled_and_the_trace_still_goes_on() {
    let cases = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", "01"),
        ("OTEL_SDK_DISABLED", "true", "01"),
        ("OTEL_TRACES_SAMPLER", "always_off", "01"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_on", "00"),
    ];
    for (name, value, flags) in cases {
        let (collector, agent) = (Collector::start().await, Mock::completing().await);
        let gateway = collector.setup(agent.config("a", "1.0")).env(name, value).start().await;
        traced_call(&gateway, "a", flags).await;
        assert_contains(&agent.last_call().header("traceparent"), TRACE);
        assert_eq!(collector.spans_of(gateway).await, [], "{name}={value}");
    }
}

#[tokio::test]
async fn a_collector_that_is_down_is_logged_and_fails_no_call() {
    let (agent, down) = (Mock::completing().await, ClosedPort::new());
    let setup = Setup::new(agent.config("a", "1.0")).env("OTEL_EXPORTER_OTLP_ENDPOINT", &down.url());
    let gateway = setup.env("OTEL_BSP_SCHEDULE_DELAY", "50").start().await;
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    eventually("it is logged", async || gateway.logged("trace_export_failed") > 0).await;
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
}

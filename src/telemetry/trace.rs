//! OpenTelemetry spans over OTLP/HTTP. Off, and free, until `OTEL_EXPORTER_OTLP_ENDPOINT` is set.

use std::sync::OnceLock;

use bytes::Bytes;
use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector, HttpClient, HttpError};
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

use crate::{config, net, protocol::Error};

static TRACING: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// The value of an `OTEL_EXPORTER_OTLP_*` variable, in its form for traces or else its general one.
fn exporter_variable(name: &str) -> Option<String> {
    let read = |signal| std::env::var(format!("OTEL_EXPORTER_OTLP_{signal}{name}")).ok().filter(|set| !set.is_empty());
    read("TRACES_").or_else(|| read(""))
}

/// Starts exporting, if the environment asks for it. Must be called on the runtime.
pub fn start() -> Result<(), String> {
    let is = |name, value| std::env::var(name).is_ok_and(|set| set.eq_ignore_ascii_case(value));
    if exporter_variable("ENDPOINT").is_none() || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none")
    {
        return Ok(());
    }
    if let Some(protocol) = exporter_variable("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}; expected http/protobuf, usually on port 4318"));
    }
    let roots = exporter_variable("CERTIFICATE").map(std::fs::read).transpose();
    let roots = roots.map_err(|error| format!("cannot read OTEL_EXPORTER_OTLP_CERTIFICATE: {error}"))?;
    let trust = net::Trust::new(roots.map(config::File).as_ref())?;
    let client = Exporter { runtime: tokio::runtime::Handle::current(), trust };
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(client).build();
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = std::env::var("OTEL_RESOURCE_ATTRIBUTES").is_ok_and(|set| set.contains("service.name="));
    if std::env::var_os("OTEL_SERVICE_NAME").is_none() && !is_named {
        resource = resource.with_service_name("a2a-gateway");
    }
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.map_err(|error| format!("traces cannot be exported: {error}"))?)
        .with_resource(resource.build())
        .build();
    let tracer = provider.tracer("a2a-gateway");
    TRACING.get_or_init(|| (provider, tracer));
    Ok(())
}

/// Exports the spans that are still queued.
pub async fn stop() {
    if let Some((provider, _)) = TRACING.get() {
        let _ = tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(std::time::Duration::from_secs(2))).await;
    }
}

/// Clones are the same span.
#[derive(Clone, Default)]
pub struct Span(Option<Box<Context>>);

impl Span {
    pub fn of_request(headers: &HeaderMap) -> Self {
        Self::start("request", SpanKind::Server, || TraceContextPropagator::new().extract(&HeaderExtractor(headers)))
    }

    /// A span for a call to an agent. It ends when it is dropped.
    pub fn call(&self, operation: &str, agent: &str) -> Self {
        let Some(parent) = &self.0 else { return Self(None) };
        let span = Self::start(format!("{operation} {agent}"), SpanKind::Client, || (**parent).clone());
        span.describe(&[("a2a.agent", agent), ("a2a.operation", operation)]);
        span
    }

    fn start(
        name: impl Into<std::borrow::Cow<'static, str>>,
        kind: SpanKind,
        parent: impl FnOnce() -> Context,
    ) -> Self {
        Self(TRACING.get().map(|(_, tracer)| {
            let parent = parent();
            Box::new(parent.with_span(tracer.span_builder(name).with_kind(kind).start_with_context(tracer, &parent)))
        }))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn describe(&self, attributes: &[(&'static str, &str)]) {
        if let Some(context) = &self.0 {
            context.span().set_attributes(attributes.iter().map(|&(key, value)| KeyValue::new(key, value.to_owned())));
        }
    }

    pub fn fail(&self, error: &Error) {
        self.describe(&[("error.type", error.reason.name())]);
        self.0.iter().for_each(|context| context.span().set_status(Status::error(error.reason.name())));
    }

    /// Names this span as the parent, in place of the client's.
    pub fn inject(&self, headers: &mut HeaderMap) {
        if let Some(context) = &self.0 {
            TraceContextPropagator::new().inject_context(context, &mut HeaderInjector(headers));
        }
    }

    pub fn trace_id(&self) -> Option<String> {
        self.0.as_ref().map(|context| context.span().span_context().trace_id().to_string())
    }

    /// Ends a request's span under its final name, although held work may still hang calls below it.
    pub fn end(&self, name: String, status: u16) {
        if let Some(context) = &self.0 {
            context.span().update_name(name);
            context.span().set_attribute(KeyValue::new("http.response.status_code", i64::from(status)));
            context.span().end();
        }
    }
}

/// The SDK exports from a thread of its own, which has no runtime.
struct Exporter {
    runtime: tokio::runtime::Handle,
    trust: net::Trust,
}

impl std::fmt::Debug for Exporter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Exporter")
    }
}

#[async_trait::async_trait]
impl HttpClient for Exporter {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let url = url::Url::parse(&request.uri().to_string())?;
        let endpoint = net::Endpoint::new(&url, &self.trust);
        let response = self.runtime.spawn(async move { net::fetch(endpoint, &url, request).await }).await?;
        let failure = match &response {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        };
        failure.iter().for_each(|cause| tracing::warn!(event = "trace_export_failed", %cause));
        response
    }
}

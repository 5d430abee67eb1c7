//! Writes a request's metrics, log line and span when it is dropped, which is when the response's body ends, however
//! the request ended. Until then it also keeps the request's guard.

use std::{sync::Arc, time::Instant};

use http::HeaderValue;

use crate::{
    agent::{Caller, RequestGuard},
    protocol::{Binding, Dialect, Error, Reason},
    telemetry::{
        failures::{self, Failure},
        log,
        metrics::{Activity, AgentMetrics, Ending, METRICS, dialect_label},
        trace::Span,
    },
};

/// Logged where the client left before there was a response, as nginx does.
const CLIENT_LEFT: u16 = 499;

pub struct Record {
    pub began: Instant,
    pub request_id: HeaderValue,
    pub client: HeaderValue,
    pub span: Span,
    pub metrics: Arc<AgentMetrics>,
    pub activity: Activity,
    pub dialect: Option<Dialect>,
    pub binding: Option<Binding>,
    pub caller: Option<Arc<Caller>>,
    pub guard: Option<Arc<RequestGuard>>,
    pub status: u16,
    pub error: Option<Error>,
    pub is_complete: bool,
    /// A declared length: hyper stops reading a body once it has sent that much.
    pub length: Option<u64>,
    bytes: u64,
    is_stream: bool,
    logs_access: bool,
}

impl Record {
    pub fn begin(
        metrics: Arc<AgentMetrics>,
        request_id: HeaderValue,
        client: HeaderValue,
        span: Span,
        logs_access: bool,
    ) -> Box<Self> {
        Box::new(Self {
            began: Instant::now(),
            request_id,
            client,
            span,
            metrics,
            activity: Activity::Unknown,
            dialect: None,
            binding: None,
            caller: None,
            guard: None,
            status: CLIENT_LEFT,
            error: None,
            is_complete: false,
            length: None,
            bytes: 0,
            is_stream: false,
            logs_access,
        })
    }

    pub fn open_stream(&mut self) {
        self.is_stream = true;
        self.metrics.open_streams.inc();
    }

    pub fn first_event(&self) {
        self.metrics.first_event(self.activity, self.began.elapsed().as_secs_f64());
    }

    pub fn sent(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        if self.is_stream {
            self.metrics.stream_bytes.inc_by(bytes as u64);
        }
    }

    fn ending(&self) -> Ending {
        match &self.error {
            Some(error) if error.agent.is_some() => Ending::AgentError,
            Some(error) if error.reason.json_rpc_status() >= 500 => Ending::Failed,
            Some(_) => Ending::Rejected,
            None if self.is_complete || self.length == Some(self.bytes) => Ending::Success,
            None => Ending::Abandoned,
        }
    }

    fn request_id(&self) -> &str {
        self.request_id.to_str().unwrap_or_default()
    }

    /// An error's own message can quote a request or an agent, so only its reason and cause are written.
    fn log(&self, ending: Ending, micros: u64) {
        log::ACCESS.line(|out| {
            out.key("request_id").string(self.request_id());
            out.key("client").string(self.client.to_str().unwrap_or_default());
            out.optional_string("caller", self.caller.as_ref().map(|caller| &*caller.name));
            out.key("agent").word(&self.metrics.agent);
            out.key("operation").word(self.activity.label());
            out.key("client_dialect").word(dialect_label(self.dialect));
            out.optional_string("binding", self.binding.map(Binding::name));
            out.key("status").number(self.status);
            out.key("outcome").word(ending.label());
            out.optional_string("reason", self.error.as_ref().map(|error| error.reason.name()));
            out.optional_string("cause", self.error.as_ref().and_then(|error| error.cause.as_deref()));
            out.key("duration_us").number(micros);
            out.key("bytes").number(self.bytes);
            out.optional_string("trace_id", self.span.trace_id().as_deref());
        });
    }

    fn note_failure(&self, error: &Error) {
        failures::record(Failure {
            time: format!("{:.0}", jiff::Timestamp::now()),
            request_id: self.request_id().to_owned(),
            agent: self.metrics.agent.to_string(),
            operation: self.activity.label(),
            reason: error.reason.name(),
            cause: if error.agent.is_some() { "The agent gave this error".to_owned() } else { error.to_string() },
        });
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let ending = self.ending();
        let time = self.began.elapsed();
        self.metrics.request(self.activity, self.dialect, ending, time.as_secs_f64());
        if self.is_stream {
            self.metrics.open_streams.dec();
        }
        if let Some(error) = &self.error {
            if ending != Ending::AgentError {
                METRICS.reject(error.reason);
            }
            if ending == Ending::Failed || error.reason == Reason::Internal {
                self.span.fail(error);
                self.note_failure(error);
            }
        }
        if self.logs_access {
            self.log(ending, time.as_micros() as u64);
        }
        if self.span.is_on() {
            let agent = &*self.metrics.agent;
            let operation = self.activity.label();
            self.span.describe(&[("a2a.agent", agent), ("a2a.operation", operation), ("a2a.outcome", ending.label())]);
            self.span.describe(&[
                ("a2a.client_dialect", dialect_label(self.dialect)),
                ("a2a.request_id", self.request_id()),
            ]);
            self.span.end(format!("{operation} {agent}").trim_end().to_owned(), self.status);
        }
    }
}

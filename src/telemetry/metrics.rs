//! Prometheus metrics. Label values come from the configuration or a fixed list, never from a request.

use std::sync::{Arc, LazyLock, OnceLock};

use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector, proto::MetricFamily,
};

use crate::protocol::{Dialect, Operation, Reason, model::State};

const SECONDS: [f64; 17] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    request_duration: HistogramVec,
    first_event: HistogramVec,
    rejections: IntCounterVec,
    open_streams: IntGaugeVec,
    stream_bytes: IntCounterVec,
    task_outcomes: IntCounterVec,
    pub upstream_healthy: IntGaugeVec,
    pub upstream_retries: IntCounterVec,
    pub fanout_members: IntCounterVec,
    pub held_tasks: IntGauge,
    pub store_errors: IntCounter,
    pub store_damage: IntCounter,
    pub store_may_evict: IntGauge,
    pub store_size: IntGauge,
    pub store_up: IntGauge,
    pub webhooks: IntCounterVec,
    pub key_refreshes: IntCounterVec,
    pub reloads: IntCounterVec,
    pub last_reload: Gauge,
    pub last_reload_successful: IntGauge,
    pub certificate_expiry: IntGauge,
    pub open_connections: IntGauge,
    pub connection_errors: IntCounterVec,
    pub buffered_bytes: IntGauge,
    pub log_lines_dropped: IntCounter,
}

#[expect(clippy::expect_used, reason = "the names are fixed, so any test that starts the gateway would find a bad one")]
fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("a valid metric");
    registry.register(Box::new(collector.clone())).expect("a metric with a name of its own");
    collector
}

impl Metrics {
    fn new() -> Self {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("a2a_gateway");
        let counters = |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauges = |name, help, labels: &[&str]| register(&registry, IntGaugeVec::new(opts(name, help), labels));
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help)));
        let timings = |name, help| {
            let opts = HistogramOpts::from(opts(name, help)).buckets(SECONDS.into());
            register(&registry, HistogramVec::new(opts, &["agent", "operation"]))
        };
        gauges("build_info", "The running version.", &["version"])
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let last_reload = opts("last_reload_timestamp_seconds", "When the configuration was last loaded.");
        Self {
            requests: counters(
                "requests_total",
                "Requests, when their body ends.",
                &["agent", "operation", "client_dialect", "outcome"],
            ),
            request_duration: timings("request_duration_seconds", "From a request's head to the end of its response."),
            first_event: timings("first_event_seconds", "From a request's head to its stream's first event."),
            rejections: counters("rejections_total", "Errors of the gateway's own.", &["reason"]),
            open_streams: gauges("open_streams", "Streams that are open to clients.", &["agent"]),
            stream_bytes: counters("stream_bytes_total", "Bytes of streams sent to clients.", &["agent"]),
            task_outcomes: counters("task_outcomes_total", "Tasks seen to settle.", &["agent", "state"]),
            upstream_healthy: gauges("upstream_healthy", "Whether a replica is in rotation.", &["agent", "replica"]),
            upstream_retries: counters(
                "upstream_retries_total",
                "Calls tried again after this replica failed.",
                &["agent", "replica"],
            ),
            // The library hashes label values without a separator, so `ab`, `c` would collide with `a`, `bc`. Hence
            // `outcome` stands between the two names.
            fanout_members: counters(
                "fanout_members_total",
                "How members' parts in a group's task ended.",
                &["group", "outcome", "member"],
            ),
            held_tasks: gauge("held_tasks", "Held and group tasks that run on this instance."),
            store_errors: counter("store_errors_total", "Store calls that failed."),
            store_damage: counter(
                "store_damage_total",
                "Times that the store was found damaged, or to have lost writes.",
            ),
            store_may_evict: gauge("store_may_evict", "Whether Redis is set to evict keys."),
            store_size: gauge("store_size_bytes", "What the embedded store's rows take."),
            store_up: gauge("store_up", "Whether the store can take a new task."),
            webhooks: counters("webhook_notifications_total", "What happened to notifications.", &["outcome"]),
            key_refreshes: counters("key_refreshes_total", "Fetches of an issuer's keys.", &["issuer", "outcome"]),
            reloads: counters("reloads_total", "Reloads of the configuration.", &["outcome"]),
            last_reload: register(&registry, Gauge::with_opts(last_reload)),
            last_reload_successful: gauge("last_reload_successful", "Whether the files on disk are the ones in force."),
            certificate_expiry: gauge(
                "certificate_expiry_timestamp_seconds",
                "When the certificate expires; 0 without TLS.",
            ),
            open_connections: gauge("open_connections", "Connections from clients."),
            connection_errors: counters("connection_errors_total", "Connections that ended badly.", &["kind"]),
            buffered_bytes: gauge("buffered_bytes", "What bodies take of the memory budget."),
            log_lines_dropped: counter("log_lines_dropped_total", "Lines lost because the log was not read."),
            registry,
        }
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    pub fn reject(&self, reason: Reason) {
        self.rejections.with_label_values(&[reason.name().to_ascii_lowercase()]).inc();
    }
}

/// What a request was for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activity {
    /// It was refused before that was known.
    Unknown,
    Card,
    Directory,
    File,
    Webhook,
    Call(Operation),
}

impl Activity {
    const COUNT: usize = 5 + Operation::COUNT;

    fn entry(self) -> (usize, &'static str) {
        match self {
            Self::Unknown => (0, "unknown"),
            Self::Card => (1, "card"),
            Self::Directory => (2, "directory"),
            Self::File => (3, "file"),
            Self::Webhook => (4, "webhook"),
            Self::Call(operation) => (5 + operation as usize, operation.label()),
        }
    }

    pub fn label(self) -> &'static str {
        self.entry().1
    }
}

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Success,
    /// The agent answered with an error.
    AgentError,
    /// The gateway refused the request.
    Rejected,
    /// The agent could not be reached or understood, or broke off; or the gateway could not serve.
    Failed,
    /// The client left first.
    Abandoned,
}

impl Ending {
    const COUNT: usize = Self::Abandoned as usize + 1;

    pub fn label(self) -> &'static str {
        ["success", "agent_error", "rejected", "failed", "abandoned"][self as usize]
    }
}

pub fn dialect_label(dialect: Option<Dialect>) -> &'static str {
    dialect.map_or("unknown", Dialect::name)
}

/// One agent's series, each looked up once, on first use.
pub struct AgentMetrics {
    pub agent: Arc<str>,
    activities: [OnceLock<Box<ActivitySeries>>; Activity::COUNT],
    task_outcomes: [OnceLock<IntCounter>; State::ALL.len()],
    pub open_streams: IntGauge,
    pub stream_bytes: IntCounter,
}

#[derive(Default)]
struct ActivitySeries {
    requests: [[OnceLock<IntCounter>; Ending::COUNT]; Dialect::ALL.len() + 1],
    duration: OnceLock<Histogram>,
    first_event: OnceLock<Histogram>,
}

impl AgentMetrics {
    /// Requests that reach no agent count under an empty name.
    pub fn new(agent: &str) -> Arc<Self> {
        let open_streams = METRICS.open_streams.with_label_values(&[agent]);
        let stream_bytes = METRICS.stream_bytes.with_label_values(&[agent]);
        Arc::new(Self {
            agent: agent.into(),
            activities: Default::default(),
            task_outcomes: Default::default(),
            open_streams,
            stream_bytes,
        })
    }

    fn series(&self, activity: Activity) -> &ActivitySeries {
        self.activities[activity.entry().0].get_or_init(Box::default)
    }

    pub fn request(&self, activity: Activity, dialect: Option<Dialect>, ending: Ending, seconds: f64) {
        let series = self.series(activity);
        let labels = [&*self.agent, activity.label(), dialect_label(dialect), ending.label()];
        let requests =
            &series.requests[dialect.map_or(Dialect::ALL.len(), |dialect| dialect as usize)][ending as usize];
        requests.get_or_init(|| METRICS.requests.with_label_values(&labels)).inc();
        series.duration.get_or_init(|| METRICS.request_duration.with_label_values(&labels[..2])).observe(seconds);
    }

    pub fn first_event(&self, activity: Activity, seconds: f64) {
        let series = || METRICS.first_event.with_label_values(&[&*self.agent, activity.label()]);
        self.series(activity).first_event.get_or_init(series).observe(seconds);
    }

    pub fn task_settled(&self, state: State) {
        let labels = [&*self.agent, state.name()];
        self.task_outcomes[state as usize].get_or_init(|| METRICS.task_outcomes.with_label_values(&labels)).inc();
    }
}

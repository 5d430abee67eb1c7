//! The two logs: requests on standard output, and `tracing` events on standard error.
//!
//! ```text
//! tracing::warn!(event = "reload_failed", %cause);
//! // {"time":"2027-01-04T12:00:00.000Z","level":"warn","event":"reload_failed","cause":"..."}
//! ```

use std::{
    fmt::Debug,
    io::Write,
    sync::OnceLock,
    time::{Duration, Instant},
};

use tracing::{
    Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, Registry, filter::Targets, layer::Context, prelude::*, reload};

use super::sink::Sink;
use crate::{config::LogLevel, protocol::json::Out};

pub static ACCESS: Sink = Sink::new(|lines| std::io::stdout().lock().write_all(lines));
static EVENTS: Sink = Sink::new(|lines| std::io::stderr().lock().write_all(lines));

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn start() {
    FILTER.get_or_init(|| {
        let (filter, handle) = reload::Layer::new(own_events(LogLevel::default()));
        tracing_subscriber::registry().with(filter).with(JsonLines).init();
        handle
    });
}

pub fn set_level(level: LogLevel) {
    if let Some(filter) = FILTER.get() {
        // It fails only if the subscriber is gone, and that lasts as long as the process.
        let _ = filter.reload(own_events(level));
    }
}

/// Libraries' events are left out at every level: they can quote headers, and so tokens.
fn own_events(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

/// Waits a moment for queued lines to be written, before the process ends.
pub fn flush() {
    let deadline = Instant::now() + Duration::from_secs(1);
    EVENTS.flush(deadline);
    ACCESS.flush(deadline);
}

struct JsonLines;

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        EVENTS.line(|out| {
            out.key("level").word(&event.metadata().level().as_str().to_ascii_lowercase());
            event.record(&mut Members(out));
        });
    }
}

/// Writes each field of an event as a string.
struct Members<'a, 'out>(&'a mut Out<'out>);

impl Visit for Members<'_, '_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.key(field.name()).string(value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

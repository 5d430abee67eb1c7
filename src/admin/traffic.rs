//! The request metrics, summed for each agent. They count from the start: the page makes rates of them.

use std::collections::{BTreeMap, HashMap};

use prometheus::proto::{Metric, MetricFamily};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Traffic<'a> {
    outcomes: BTreeMap<&'a str, u64>,
    client_dialects: BTreeMap<&'a str, u64>,
    /// How many answers began within each of the bounds, and last how many there were in all.
    latency: Vec<u64>,
}

#[derive(Default)]
pub struct Summary<'a> {
    pub total: Traffic<'a>,
    pub by_agent: HashMap<&'a str, Traffic<'a>>,
    /// In seconds.
    pub latency_bounds: Vec<f64>,
}

impl<'a> Summary<'a> {
    pub fn of(families: &'a [MetricFamily]) -> Self {
        let series = |name: &'static str| {
            let family = families.iter().find(|family| family.name().strip_prefix("a2a_gateway_") == Some(name));
            family.map(MetricFamily::get_metric).unwrap_or_default()
        };
        let mut summary = Self::default();
        for metric in series("requests_total") {
            let count = metric.get_counter().get_value() as u64;
            for traffic in summary.affected_by(metric) {
                *traffic.outcomes.entry(label(metric, "outcome")).or_default() += count;
                *traffic.client_dialects.entry(label(metric, "client_dialect")).or_default() += count;
            }
        }
        // A stream lasts as long as its task, so its time to the first event replaces its duration.
        let timings = series("request_duration_seconds").iter().chain(series("first_event_seconds"));
        let timings: HashMap<_, _> = timings.map(|it| ((label(it, "agent"), label(it, "operation")), it)).collect();
        timings.into_values().for_each(|metric| summary.add_timing(metric));
        summary
    }

    fn add_timing(&mut self, metric: &'a Metric) {
        let histogram = metric.get_histogram();
        let buckets = histogram.get_bucket();
        if self.latency_bounds.is_empty() {
            self.latency_bounds = buckets.iter().map(|bucket| bucket.upper_bound()).collect();
        }
        for traffic in self.affected_by(metric) {
            let counts = buckets.iter().map(|bucket| bucket.cumulative_count()).chain([histogram.get_sample_count()]);
            traffic.latency.resize(buckets.len() + 1, 0);
            traffic.latency.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
    }

    fn affected_by(&mut self, metric: &'a Metric) -> [&mut Traffic<'a>; 2] {
        [&mut self.total, self.by_agent.entry(label(metric, "agent")).or_default()]
    }
}

fn label<'a>(metric: &'a Metric, name: &str) -> &'a str {
    metric.get_label().iter().find(|pair| pair.name() == name).map_or("", |pair| pair.value())
}

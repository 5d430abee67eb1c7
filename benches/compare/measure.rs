//! One run against one process, and the medians of several.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    load::{Clients, Endpoint, Limit, Workload},
    process::Process,
};

/// Lets the proxy finish what the last replies left it to do, so that this is counted.
const SETTLE: Duration = Duration::from_millis(20);

/// Times are in microseconds.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub cpu_per_call: f64,
    pub calls_per_second: f64,
    pub p50: f64,
    pub p99: f64,
    /// The median time from the agent to the client, if events were paced.
    pub event_delay: f64,
    pub resident_mib: f64,
}

impl Sample {
    /// Opens the connections and warms them up, then measures a run.
    pub async fn take(process: &Process, endpoint: &Endpoint, workload: &Workload, limit: Limit) -> Result<Self> {
        let mut clients = Clients::connect(endpoint, workload).await?;
        // A counted run is one whose calls must each be the first of their kind.
        if let Limit::Time(time) | Limit::Rate { time, .. } = limit {
            clients.run(Limit::Time(time / 10)).await?;
        }
        tokio::time::sleep(SETTLE).await;

        let (cpu_before, start) = (process.cpu_time()?, Instant::now());
        let timings = clients.run(limit).await?;
        let elapsed = start.elapsed();
        tokio::time::sleep(SETTLE).await;
        let cpu = process.cpu_time()? - cpu_before;

        let calls = timings.calls.len() as f64;
        let latencies = || timings.calls.iter().copied().map(micros);
        Ok(Self {
            cpu_per_call: micros(cpu) / calls,
            calls_per_second: calls / elapsed.as_secs_f64(),
            p50: median(latencies()),
            p99: quantile(latencies(), 0.99),
            event_delay: median(timings.events.iter().copied().map(micros)),
            resident_mib: process.resident_mib()?,
        })
    }

    /// The median of each figure.
    pub fn median(samples: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(samples.iter().map(figure));
        Self {
            cpu_per_call: of(|sample| sample.cpu_per_call),
            calls_per_second: of(|sample| sample.calls_per_second),
            p50: of(|sample| sample.p50),
            p99: of(|sample| sample.p99),
            event_delay: of(|sample| sample.event_delay),
            resident_mib: of(|sample| sample.resident_mib),
        }
    }
}

pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// Interpolates between neighbours. With no values it is NaN, which tables show as a dash.
fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let place = last as f64 * share;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

//! The gateway beside nginx and HAProxy. Within each round the contenders take turns at each workload.

mod report;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;

use crate::{
    lab::Lab,
    load::{Client, Endpoint, Limit, Workload, open_idle_streams},
    measure::Sample,
    proxy::{
        Proxy,
        gateway::{Config, Gateway},
        haproxy, nginx,
    },
};

const SMALL: &str = "Small call";
const DENSE: &str = "Call with 300 KB of dense JSON";
const BURSTS: &str = "SSE events in bursts";
const LONE_CALL: &str = "Lone call";
const LONE_EVENT: &str = "Lone event";
const OPEN_LOOP: &str = "5,000 calls a second";
const IDLE: &str = "Idle streams, memory and start";
const BURST_EVENTS: u64 = 200;

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    /// No proxy and no TLS: what the added latency is counted from.
    Direct,
    Nginx,
    Haproxy,
    Gateway,
    /// The same gateway, called by a 0.3 client.
    Translating,
    Logging,
}

impl Contender {
    const PROXIES: [Self; 3] = [Self::Nginx, Self::Haproxy, Self::Gateway];

    fn name(self) -> &'static str {
        match self {
            Self::Direct => "No proxy, no TLS",
            Self::Nginx => "nginx, TLS only",
            Self::Haproxy => "HAProxy, token rules",
            Self::Gateway => "a2a-gateway",
            Self::Translating => "a2a-gateway, translating",
            Self::Logging => "a2a-gateway, access log on",
        }
    }

    fn takes_part(self, lab: &Lab) -> bool {
        !lab.options.without_gateway || matches!(self, Self::Direct | Self::Nginx | Self::Haproxy)
    }

    /// The contender whose process this one is measured with.
    fn host(self) -> Self {
        match self {
            Self::Direct => Self::Nginx,
            Self::Translating => Self::Gateway,
            own => own,
        }
    }

    async fn start(self, lab: &Lab) -> Result<Proxy> {
        let mut config = Config::new(lab);
        config.access_log = self == Self::Logging;
        match self.host() {
            Self::Nginx => nginx::start(lab).await,
            Self::Haproxy => haproxy::start(lab).await,
            _ => Ok(Gateway::start(lab, &config).await?.proxy),
        }
    }
}

/// One contender at one workload.
struct Entry {
    name: &'static str,
    contender: Contender,
    workload: Workload,
    limit: Limit,
    samples: Vec<Sample>,
}

/// What a newly started proxy takes.
struct Footprint {
    contender: Contender,
    ready_ms: f64,
    idle_mib: f64,
    kib_per_stream: f64,
}

pub async fn run(lab: &Lab) -> Result<()> {
    let mut entries = entries(lab);
    ensure!(!entries.is_empty() || lab.options.wants(IDLE), "no workload has that name");
    // These run throughout, so that the store's background work is counted.
    let mut proxies = Vec::new();
    for contender in Contender::PROXIES.into_iter().chain([Contender::Logging]).filter(|one| one.takes_part(lab)) {
        let proxy = contender.start(lab).await?;
        if contender != Contender::Nginx {
            proxy.check_refusal(lab).await.context(contender.name())?;
        }
        proxies.push((contender, proxy));
    }

    let mut footprints = Vec::new();
    let direct = Endpoint::without_tls(lab.agent);
    for round in 1..=lab.options.rounds {
        for Entry { name, contender, workload, limit, samples } in &mut entries {
            let label = format!("Round {round}: {name}: {}", contender.name());
            eprintln!("{label}");
            let (_, proxy) = proxies.iter().find(|(host, _)| *host == contender.host()).context("not started")?;
            let endpoint = if *contender == Contender::Direct { &direct } else { &proxy.endpoint };
            let sample = Sample::take(&proxy.process, endpoint, workload, *limit).await;
            samples.push(sample.with_context(|| format!("{label}\n{}", proxy.process.stderr()))?);
        }
        for contender in Contender::PROXIES.into_iter().filter(|one| one.takes_part(lab) && lab.options.wants(IDLE)) {
            let label = format!("Round {round}: {IDLE}: {}", contender.name());
            eprintln!("{label}");
            footprints.push(footprint(lab, contender).await.context(label)?);
        }
    }
    report::print(lab, &entries, &footprints)
}

fn entries(lab: &Lab) -> Vec<Entry> {
    use Contender::{Direct, Logging, Translating};
    let (plain, time) = (Workload::plain(&lab.callers), lab.options.run_length());
    let lone_events = plain.over(1).streaming(20).paced(Duration::from_millis(1));
    let workloads: [(_, _, _, &[Contender]); 6] = [
        (SMALL, plain.clone(), Limit::Time(time), &[Translating, Logging]),
        (DENSE, plain.carrying(300_000), Limit::Time(time), &[Translating]),
        (BURSTS, plain.streaming(BURST_EVENTS), Limit::Time(time), &[Translating]),
        (LONE_CALL, plain.over(1), Limit::Rate { per_second: 500, time: time / 3 }, &[Direct]),
        (LONE_EVENT, lone_events, Limit::Time(time / 3), &[Direct]),
        (OPEN_LOOP, plain.clone(), Limit::Rate { per_second: 5000, time }, &[]),
    ];
    let mut entries = Vec::new();
    for (name, workload, limit, more) in workloads.into_iter().filter(|(name, ..)| lab.options.wants(name)) {
        for &contender in Contender::PROXIES.iter().chain(more).filter(|one| one.takes_part(lab)) {
            let workload = workload.by(if contender == Translating { Client::V03 } else { Client::V1 });
            entries.push(Entry { name, contender, workload, limit, samples: Vec::new() });
        }
    }
    entries
}

async fn footprint(lab: &Lab, contender: Contender) -> Result<Footprint> {
    const SETTLE: Duration = Duration::from_millis(300);
    let (proxy, workload) = (contender.start(lab).await?, Workload::plain(&lab.callers));
    tokio::time::sleep(SETTLE).await;
    let idle_mib = proxy.process.resident_mib()?;

    // What the first calls allocate once is no stream's cost.
    let before = Sample::take(&proxy.process, &proxy.endpoint, &workload.over(1), Limit::Calls(100)).await?;
    let mut streams = open_idle_streams(&proxy.endpoint, &workload, lab.options.streams).await?;
    tokio::time::sleep(SETTLE).await;
    let added_mib = proxy.process.resident_mib()? - before.resident_mib;
    for stream in &mut streams {
        tokio::task::yield_now().await;
        while let Some(piece) = stream.piece().now_or_never() {
            piece?.context("an idle stream ended")?;
        }
    }
    let kib_per_stream = added_mib * 1024.0 / streams.len() as f64;
    Ok(Footprint { contender, ready_ms: proxy.ready_after.as_secs_f64() * 1e3, idle_mib, kib_per_stream })
}

//! The tables of the `peers` suite.

use anyhow::Result;

use super::{
    BURST_EVENTS, BURSTS,
    Contender::{self, Direct, Gateway, Haproxy, Nginx, Translating},
    DENSE, Entry, Footprint, LONE_CALL, LONE_EVENT, OPEN_LOOP, SMALL,
};
use crate::{
    lab::Lab,
    measure::{Sample, median},
    proxy::version,
    table::{
        Table,
        Target::{AtLeast, AtMost},
        Targets, number, whole,
    },
};

/// The medians. Whatever was not run is NaN.
struct Results<'a> {
    entries: &'a [Entry],
    footprints: &'a [Footprint],
}

pub(super) fn print(lab: &Lab, entries: &[Entry], footprints: &[Footprint]) -> Result<()> {
    lab.print_title("Beside nginx and HAProxy")?;
    let (nginx, haproxy) = (version("nginx")?, version("haproxy")?);
    let (rounds, time) = (lab.options.rounds, lab.options.run_length());
    println!("nginx {nginx} and HAProxy {haproxy}. One core, TLS 1.3, HTTP/1.1, 64 connections, 100 RS256 callers.");
    println!("Medians of {rounds} runs of {time:?}.\n");
    let results = Results { entries, footprints };
    results.targets().print();
    results.costs().print();
    results.others(lab.options.streams).print();
    Ok(())
}

impl Results<'_> {
    fn sample(&self, name: &str, contender: Contender) -> Sample {
        let entry = self.entries.iter().find(|entry| entry.name == name && entry.contender == contender);
        Sample::median(entry.map_or(&[], |entry| &entry.samples))
    }

    fn footprint(&self, contender: Contender, figure: fn(&Footprint) -> f64) -> f64 {
        median(self.footprints.iter().filter(|footprint| footprint.contender == contender).map(figure))
    }

    fn added_to_call(&self, contender: Contender) -> f64 {
        self.sample(LONE_CALL, contender).p50 - self.sample(LONE_CALL, Direct).p50
    }

    fn added_to_event(&self, contender: Contender) -> f64 {
        self.sample(LONE_EVENT, contender).event_delay - self.sample(LONE_EVENT, Direct).event_delay
    }

    fn targets(&self) -> Targets {
        let mut targets = Targets::new();
        let ratios = [
            (SMALL, "same dialect", Gateway, Haproxy, 2.0),
            (SMALL, "translated", Translating, Haproxy, 1.8),
            (DENSE, "same dialect", Gateway, Nginx, 0.6),
            (DENSE, "translated", Translating, Nginx, 0.55),
            (BURSTS, "untouched", Gateway, Nginx, 1.5),
            (BURSTS, "translated", Translating, Nginx, 0.5),
        ];
        for (name, variant, ours, peer, least) in ratios {
            let ratio = self.sample(name, peer).cpu_per_call / self.sample(name, ours).cpu_per_call;
            let peer = if peer == Nginx { "nginx" } else { "HAProxy" };
            targets.add(&format!("{name}, {variant}: {peer}'s CPU ÷ ours"), ratio, AtLeast(least));
        }
        let stream = |contender| self.footprint(contender, |footprint| footprint.kib_per_stream);
        let p99 = |contender| self.sample(OPEN_LOOP, contender).p99;
        targets.add("Memory for each idle stream: nginx's ÷ ours", stream(Nginx) / stream(Gateway), AtLeast(1.15));
        targets.add("Memory when idle, MiB", self.footprint(Gateway, |footprint| footprint.idle_mib), AtMost(25.0));
        targets.add("Time to ready, ms", self.footprint(Gateway, |footprint| footprint.ready_ms), AtMost(100.0));
        targets.add("Added to a lone call, µs", self.added_to_call(Gateway), AtMost(200.0));
        targets.add("Added to a lone event, µs", self.added_to_event(Gateway), AtMost(200.0));
        targets.add("p99 at 5,000 calls a second: ours ÷ nginx's", p99(Gateway) / p99(Nginx), AtMost(2.0));
        targets
    }

    fn costs(&self) -> Table {
        let columns = ["Workload", "Proxy", "CPU, µs", "A second", "p50, ms", "p99, ms", "RSS, MiB"];
        let mut table = Table::new("Cost of each call or event", &columns);
        for entry in self.entries.iter().filter(|entry| ![LONE_CALL, LONE_EVENT].contains(&entry.name)) {
            let sample = Sample::median(&entry.samples);
            let units = if entry.name == BURSTS { BURST_EVENTS as f64 } else { 1.0 };
            let figures = [
                sample.cpu_per_call / units,
                sample.calls_per_second * units,
                sample.p50 / 1e3,
                sample.p99 / 1e3,
                sample.resident_mib,
            ];
            table.row([entry.name, entry.contender.name()].map(String::from).into_iter().chain(figures.map(number)));
        }
        table
    }

    fn others(&self, streams: usize) -> Table {
        let columns = [&["Figure"][..], &Contender::PROXIES.map(Contender::name)].concat();
        let mut table = Table::new("Memory, start and added latency", &columns);
        let stream = format!("Memory for each of {} idle streams, KiB", whole(streams as f64));
        let rows: [(&str, &dyn Fn(Contender) -> f64); 5] = [
            (&stream, &|proxy| self.footprint(proxy, |footprint| footprint.kib_per_stream)),
            ("Memory when idle, MiB", &|proxy| self.footprint(proxy, |footprint| footprint.idle_mib)),
            ("Time to ready, ms", &|proxy| self.footprint(proxy, |footprint| footprint.ready_ms)),
            ("Added to a lone call, TLS included, µs", &|proxy| self.added_to_call(proxy)),
            ("Added to a lone event, TLS included, µs", &|proxy| self.added_to_event(proxy)),
        ];
        for (name, figure) in rows.into_iter().filter(|(_, figure)| !figure(Nginx).is_nan()) {
            table.row([name.to_owned()].into_iter().chain(Contender::PROXIES.map(figure).map(number)));
        }
        table
    }
}

//! The embedded store when full, beside the same store when nearly empty. Tasks go in through the gateway.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use jsonwebtoken::Algorithm;

use crate::{
    lab::Lab,
    load::{Clients, Limit, Operation, PAGE_SIZE, Task, Workload, create_tasks},
    measure::{Sample, median},
    proxy::gateway::{Config, Gateway},
    table::{Table, Target::AtMost, Targets, number, whole},
};

/// Each is looked up once after a start, so that none is found in the gateway's memory.
const LOOKUPS: usize = 1000;
/// The store is filled in this many steps, and the tasks to look up are taken evenly from them all.
const STEPS: usize = 20;
const FIGURES: [&str; 8] = [
    "Start-up, ms",
    "Lookup: CPU, µs",
    "Lookup: p50, µs",
    "Page of 50 from 100 tasks: CPU, µs",
    "Page of 50 from 100 tasks: p50, µs",
    "New call: CPU, µs",
    "Peak RSS, MiB",
    "On disk, MiB",
];
type Figures = [f64; FIGURES.len()];

pub async fn run(lab: &Lab) -> Result<()> {
    let (config, sends) = (Config::new(lab), Workload::plain(&lab.callers));
    let gateway = Gateway::start(lab, &config).await?;
    let lister = Workload::plain(&lab.keys.tokens(Algorithm::RS256, "lister", 1)?).over(1);
    create_tasks(&gateway.proxy.endpoint, &lister, 2 * PAGE_SIZE).await?;
    let list = lister.doing(Operation::List, &[]);

    let known = create_tasks(&gateway.proxy.endpoint, &sends, LOOKUPS).await?;
    let (gateway, empty) = survey(lab, gateway, &known, &list).await?;

    let (process, endpoint) = (&gateway.proxy.process, &gateway.proxy.endpoint);
    let (mut known, step) = (Vec::new(), lab.options.tasks.div_ceil(STEPS));
    let mut clients = Clients::connect(endpoint, &sends).await?;
    let cpu_before = process.cpu_time()?;
    for done in 1..=STEPS {
        clients.run(Limit::Calls(step)).await?;
        known.extend(create_tasks(endpoint, &sends, LOOKUPS / STEPS).await?);
        eprintln!("{} tasks, {} MiB resident", whole((done * step) as f64), number(process.resident_mib()?));
    }
    let filling_cpu = crate::measure::micros(process.cpu_time()? - cpu_before) / (STEPS * step + LOOKUPS) as f64;
    let filling_peak = process.peak_resident_mib()?;
    drop(clients);
    fastrand::shuffle(&mut known);
    let (_, full) = survey(lab, gateway, &known, &list).await?;

    lab.print_title("The embedded store")?;
    let stored = format!("{} tasks", whole(lab.options.tasks as f64));
    let title = format!("Medians of {} starts, with the files in the page cache", lab.options.rounds);
    let mut table = Table::new(&title, &["Figure", "Nearly empty", &stored, "Ratio"]);
    for ((name, empty), full) in FIGURES.into_iter().zip(empty).zip(full) {
        table.row([name.to_owned(), number(empty), number(full), number(full / empty)]);
    }
    let [.., empty_call_cpu, _, _] = empty;
    let filling = [f64::NAN, filling_cpu, filling_cpu / empty_call_cpu].map(number);
    table.row(["New call, over the whole filling: CPU, µs".to_owned()].into_iter().chain(filling));
    table.print();
    let [.., full_peak, _] = full;
    let mut targets = Targets::new();
    targets.add("Peak RSS, filling included, MiB", filling_peak.max(full_peak), AtMost(150.0));
    targets.print();
    Ok(())
}

/// Restarts the gateway for each round, and returns the medians of `FIGURES`.
async fn survey(lab: &Lab, mut gateway: Gateway, known: &[Task], list: &Workload) -> Result<(Gateway, Figures)> {
    let sends = Workload::plain(&lab.callers);
    let lookups = sends.over(1).doing(Operation::Get, known);
    let mut rounds: Vec<Figures> = Vec::new();
    for _ in 0..lab.options.rounds {
        gateway = gateway.restart(lab, &Config::new(lab)).await?;
        let (process, endpoint) = (&gateway.proxy.process, &gateway.proxy.endpoint);
        let disk_mib = disk_bytes(&gateway.store_folder())? as f64 / f64::from(1 << 20);
        // The first use of a token is not the store's cost.
        create_tasks(endpoint, &sends, lab.callers.len()).await?;
        let lookup = Sample::take(process, endpoint, &lookups, Limit::Calls(known.len())).await?;
        let page = Sample::take(process, endpoint, list, Limit::Time(lab.options.run_length())).await?;
        // Counted, so that measuring does not fill the empty store.
        let call = Sample::take(process, endpoint, &sends, Limit::Calls(lab.options.tasks.clamp(100, 5000))).await?;
        rounds.push([
            gateway.proxy.ready_after.as_secs_f64() * 1e3,
            lookup.cpu_per_call,
            lookup.p50,
            page.cpu_per_call,
            page.p50,
            call.cpu_per_call,
            process.peak_resident_mib()?,
            disk_mib,
        ]);
    }
    Ok((gateway, std::array::from_fn(|figure| median(rounds.iter().map(|round| round[figure])))))
}

fn disk_bytes(folder: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // The store may remove a file while this looks.
        let Ok(metadata) = entry.metadata() else { continue };
        bytes += if metadata.is_dir() { disk_bytes(&entry.path())? } else { metadata.blocks() * 512 };
    }
    Ok(bytes)
}

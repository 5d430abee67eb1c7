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
/// These steps are all one caller's, who so has a tenth of the tasks.
const BUSY_CALLERS_STEPS: [usize; 2] = [5, 15];
const FIGURES: [&str; 10] = [
    "Start-up, ms",
    "Lookup: CPU, µs",
    "Lookup: p50, µs",
    "Page of 50 from 100 tasks: CPU, µs",
    "Page of 50 from 100 tasks: p50, µs",
    "Page of 50 from a tenth of all tasks: CPU, µs",
    "Page of 50 from a tenth of all tasks: p50, µs",
    "New call: CPU, µs",
    "Peak RSS, MiB",
    "On disk, MiB",
];
type Figures = [f64; FIGURES.len()];

pub async fn run(lab: &Lab) -> Result<()> {
    let (config, sends) = (Config::new(lab), Workload::plain(&lab.callers));
    let gateway = Gateway::start(lab, &config).await?;
    let [quiet_caller, busy_caller] = ["quiet", "busy"].map(|name| lab.keys.tokens(Algorithm::RS256, name, 1));
    let (quiet_sends, busy_sends) = (Workload::plain(&quiet_caller?), Workload::plain(&busy_caller?));
    for sends in [&quiet_sends, &busy_sends] {
        create_tasks(&gateway.proxy.endpoint, &sends.over(1), 2 * PAGE_SIZE).await?;
    }
    let lists = [&quiet_sends, &busy_sends].map(|sends| sends.over(1).doing(Operation::List, &[]));

    let known = create_tasks(&gateway.proxy.endpoint, &sends, LOOKUPS).await?;
    let (gateway, empty) = survey(lab, gateway, &known, &lists).await?;

    let (process, endpoint) = (&gateway.proxy.process, &gateway.proxy.endpoint);
    let (mut known, step) = (Vec::new(), lab.options.tasks.div_ceil(STEPS));
    let cpu_before = process.cpu_time()?;
    for done in 1..=STEPS {
        let filling = if BUSY_CALLERS_STEPS.contains(&done) { &busy_sends } else { &sends };
        Clients::connect(endpoint, filling).await?.run(Limit::Calls(step)).await?;
        known.extend(create_tasks(endpoint, &sends, LOOKUPS / STEPS).await?);
        eprintln!("{} tasks, {} MiB resident", whole((done * step) as f64), number(process.resident_mib()?));
    }
    let filling_cpu = crate::measure::micros(process.cpu_time()? - cpu_before) / (STEPS * step + LOOKUPS) as f64;
    let filling_peak = process.peak_resident_mib()?;
    fastrand::shuffle(&mut known);
    let (_, full) = survey(lab, gateway, &known, &lists).await?;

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
    let [full_start, .., busy_page_cpu, _, _, full_peak, _] = full;
    let [_, _, _, small_page_cpu, ..] = empty;
    let mut targets = Targets::new();
    targets.add("Start-up, ms", full_start, AtMost(2000.0));
    targets.add("CPU for the busy caller's page ÷ that for 100 tasks", busy_page_cpu / small_page_cpu, AtMost(2.0));
    targets.add("Peak RSS, filling included, MiB", filling_peak.max(full_peak), AtMost(150.0));
    targets.print();
    Ok(())
}

/// Restarts the gateway for each round, and returns the medians of `FIGURES`.
async fn survey(lab: &Lab, mut gateway: Gateway, known: &[Task], lists: &[Workload; 2]) -> Result<(Gateway, Figures)> {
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
        let time = || Limit::Time(lab.options.run_length());
        let page = Sample::take(process, endpoint, &lists[0], time()).await?;
        let busy_page = Sample::take(process, endpoint, &lists[1], time()).await?;
        // Counted, so that measuring does not fill the empty store.
        let call = Sample::take(process, endpoint, &sends, Limit::Calls(lab.options.tasks.clamp(100, 5000))).await?;
        rounds.push([
            gateway.proxy.ready_after.as_secs_f64() * 1e3,
            lookup.cpu_per_call,
            lookup.p50,
            page.cpu_per_call,
            page.p50,
            busy_page.cpu_per_call,
            busy_page.p50,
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

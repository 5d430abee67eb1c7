//! The gateway alone, at every other kind of work. Each run has a new process and an empty store.

mod cases;

use anyhow::{Context, Result, ensure};

use crate::{
    lab::Lab,
    load::{Clients, Endpoint, Limit, Operation, Workload, create_tasks},
    measure::{Sample, median},
    proxy::gateway::Gateway,
    table::{Table, Target::AtMost, Targets, number},
};
use cases::{BINDINGS, Case, GROUP_EVENTS, MEMBER_ALONE, Needs, PLAIN};

struct Row {
    case: Case,
    samples: Vec<Sample>,
    /// The median latency of a lone call in each round, in microseconds.
    lone_calls: Vec<f64>,
    failed: bool,
}

pub async fn run(lab: &Lab) -> Result<()> {
    let row = |case| Row { case, samples: Vec::new(), lone_calls: Vec::new(), failed: false };
    let mut rows: Vec<_> = cases::chosen(lab)?.into_iter().map(row).collect();
    for round in 1..=lab.options.rounds {
        for row in rows.iter_mut().filter(|row| !row.failed) {
            eprintln!("Round {round}: {}", row.case.name);
            // The other rows are still worth having.
            if let Err(error) = row.run(lab).await {
                eprintln!("Failed: {error:#}");
                row.failed = true;
                row.samples.clear();
                row.lone_calls.clear();
            }
        }
    }
    report(lab, &rows)?;
    let failed: Vec<_> = rows.iter().filter(|row| row.failed).map(|row| &row.case.name).collect();
    ensure!(failed.is_empty(), "these workloads failed: {failed:?}");
    Ok(())
}

impl Row {
    async fn run(&mut self, lab: &Lab) -> Result<()> {
        let mut config = self.case.config.clone();
        let redis = if self.case.needs == Needs::Redis { Some(lab.start_redis().await?) } else { None };
        if let Some((_, url)) = &redis {
            config.store.clone_from(url);
        }
        let gateway = Gateway::start(lab, &config).await?;
        let outcome = self.measure(lab, &gateway).await;
        outcome.with_context(|| gateway.proxy.process.stderr().lines().rev().take(5).collect::<Vec<_>>().join("\n"))
    }

    async fn measure(&mut self, lab: &Lab, gateway: &Gateway) -> Result<()> {
        let Case { workload, needs, tasks, .. } = &self.case;
        let (process, public) = (&gateway.proxy.process, &gateway.proxy.endpoint);
        let time = lab.options.run_length();

        // Every caller and agent is seen once first, which also gives a scrape its series.
        let callers = if *needs == Needs::FirstUse { &lab.callers } else { &workload.callers };
        let mut sends = Workload::plain(callers);
        if workload.agents.len() > 1 {
            sends.agents = workload.agents.clone();
        }
        Clients::connect(public, &sends).await?.run(Limit::Calls(callers.len().max(sends.agents.len()))).await?;

        let workload = workload.doing(workload.operation, &create_tasks(public, &sends, *tasks).await?);
        let endpoint = match needs {
            Needs::Http2 => Endpoint { tls: Some(lab.keys.client_config("h2")?), ..*public },
            _ if workload.operation == Operation::Scrape => gateway.admin.clone(),
            _ => public.clone(),
        };
        let limit = if *needs == Needs::FirstUse { Limit::Calls(workload.callers.len()) } else { Limit::Time(time) };
        self.samples.push(Sample::take(process, &endpoint, &workload, limit).await?);
        if *needs == Needs::Latency {
            let lone = Limit::Rate { per_second: 100, time: time / 2 };
            self.lone_calls.push(Sample::take(process, &endpoint, &workload.over(1), lone).await?.p50);
        }
        Ok(())
    }
}

fn report(lab: &Lab, rows: &[Row]) -> Result<()> {
    let named = |name: &str| rows.iter().find(|row| row.case.name == name);
    let cpu = |name: &str| named(name).map_or(f64::NAN, |row| Sample::median(&row.samples).cpu_per_call);
    let lone_ms = |name: &str| named(name).map_or(f64::NAN, |row| median(row.lone_calls.iter().copied()) / 1e3);
    let added_ms = |name: &str| lone_ms(name) - lone_ms(MEMBER_ALONE);

    let columns =
        ["Workload", "CPU, µs", "÷ plain", "CPU for each unit, µs", "A second", "p50, ms", "p99, ms", "RSS, MiB"];
    let mut costs = Table::new("Cost of each call", &columns);
    let mut latencies = Table::new("A lone call to a group", &["Workload", "p50, ms", "Added to a member's, ms"]);
    for Row { case: Case { name, unit, needs, .. }, samples, failed, .. } in rows {
        let Sample { cpu_per_call, calls_per_second, p50, p99, resident_mib, .. } = Sample::median(samples);
        let title = if *failed { format!("{name}: **failed**") } else { name.clone() };
        let each = unit.map(|(unit, count)| format!("{} / {unit}", number(cpu_per_call / count))).unwrap_or_default();
        let cost = [title, number(cpu_per_call), number(cpu_per_call / cpu(PLAIN)), each];
        costs.row(cost.into_iter().chain([calls_per_second, p50 / 1e3, p99 / 1e3, resident_mib].map(number)));
        if *needs == Needs::Latency {
            latencies.row([name.clone(), number(lone_ms(name)), number(added_ms(name))]);
        }
    }
    let mut targets = Targets::new();
    for (binding, json_rpc) in BINDINGS {
        targets.add(&format!("{binding}: CPU ÷ JSON-RPC's"), cpu(binding) / cpu(json_rpc), AtMost(1.5));
    }
    for strategy in ["all", "first"] {
        let name = format!("Group of 16, `{strategy}`, {GROUP_EVENTS} events each");
        targets.add(&format!("{name}: added latency, ms"), added_ms(&name), AtMost(2.0));
    }

    lab.print_title("Other workloads")?;
    println!("Medians of {} runs of {:?}.\n", lab.options.rounds, lab.options.run_length());
    targets.print();
    costs.print();
    latencies.print();
    Ok(())
}

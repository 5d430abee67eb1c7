//! Mixed traffic with thousands of open streams, while replicas are killed and the configuration is reloaded.

mod ledger;
mod traffic;

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::{
    agent::Kind,
    lab::{Lab, free_address},
    load::{Workload, create_tasks},
    measure::median,
    process::Process,
    proxy::gateway::{Config, Gateway},
    table::{Table, number, whole},
};
use ledger::Ledger;
use traffic::{GROUP, GROUP_MEMBERS, Traffic};

const REPLICAS: usize = 3;
const JOURNAL: &str = "sends";
const MEMORY_SAMPLES: u32 = 200;
/// Memory is flat if the last quarter of the run takes no more than this many times the second.
const MOST_GROWTH: f64 = 1.1;

struct Soak<'a> {
    lab: &'a Lab,
    gateway: Gateway,
    config: Config,
    ledger: Rc<RefCell<Ledger>>,
    length: Duration,
}

pub async fn run(lab: &Lab) -> Result<()> {
    let mut replicas = Vec::new();
    for _ in 0..REPLICAS {
        let address = free_address()?;
        replicas.push((address, lab.start_agent(address, Some(&lab.path(JOURNAL))).await?));
    }
    let config = Config::for_replicas(replicas.iter().map(|(address, _)| *address).collect());
    let config = config.with_group(GROUP, "all", GROUP_MEMBERS);
    let length = Duration::from_secs_f64(lab.options.minutes * 60.0);
    let soak = Soak { lab, gateway: Gateway::start(lab, &config).await?, config, ledger: Rc::default(), length };

    let outcome = tokio::try_join!(soak.call(), soak.disturb(&mut replicas), soak.watch_memory());
    let log = || soak.gateway.proxy.process.stderr().lines().rev().take(10).collect::<Vec<_>>().join("\n");
    let ((), (), memory) = outcome.with_context(|| format!("the soak failed. The gateway's last lines:\n{}", log()))?;
    soak.conclude(&memory)
}

impl Soak<'_> {
    async fn call(&self) -> Result<()> {
        let traffic = Traffic {
            endpoint: self.gateway.proxy.endpoint.clone(),
            ledger: self.ledger.clone(),
            end: Instant::now() + self.length,
            gap: (self.length / 100).clamp(Duration::from_millis(1), Duration::from_secs(5)),
        };
        let mut callers = traffic.start(self.lab);
        while let Some(ended) = callers.join_next().await {
            ended??;
        }
        Ok(())
    }

    /// In each cycle one replica is killed and brought back, and the configuration is reloaded.
    async fn disturb(&self, replicas: &mut Vec<(std::net::SocketAddr, Process)>) -> Result<()> {
        let cycles = (self.lab.options.minutes as u32).max(4);
        let cycle = self.length / cycles;
        for number in 1..=cycles {
            sleep(cycle / 2).await;
            let (address, replica) = replicas.remove(0);
            let id = replica.id();
            drop(replica);
            self.ledger.borrow_mut().kills.push((id, Instant::now()));
            sleep(cycle / 10).await;
            replicas.push((address, self.lab.start_agent(address, Some(&self.lab.path(JOURNAL))).await?));
            sleep(cycle / 5).await;
            self.reload(&format!("added-{number}")).await?;
            sleep(cycle / 5).await;

            let (ledger, memory) = (self.ledger.borrow(), self.gateway.proxy.process.resident_mib()?);
            let (complete, broken) = (ledger.complete.len(), ledger.broken);
            eprintln!("Cycle {number} of {cycles}: {complete} calls complete, {broken} broken, {memory:.1} MiB");
        }
        Ok(())
    }

    /// The new configuration has an agent that the last one lacked, so a call to it shows the reload.
    async fn reload(&self, agent: &str) -> Result<()> {
        self.gateway.reload(&self.config.clone().with_agent(agent, Kind::V1))?;
        let (workload, deadline) =
            (Workload::plain(&self.lab.callers).to(agent), Instant::now() + Duration::from_secs(10));
        loop {
            sleep(Duration::from_millis(50)).await;
            let sent = create_tasks(&self.gateway.proxy.endpoint, &workload, 1).await;
            if sent.is_ok() || Instant::now() > deadline {
                return sent.map(drop).context("the reload did not take effect");
            }
        }
    }

    async fn watch_memory(&self) -> Result<Vec<f64>> {
        let (mut samples, mut ticks) = (Vec::new(), tokio::time::interval(self.length / MEMORY_SAMPLES));
        for _ in 0..MEMORY_SAMPLES {
            ticks.tick().await;
            samples.push(self.gateway.proxy.process.resident_mib()?);
        }
        Ok(samples)
    }

    fn conclude(&self, memory: &[f64]) -> Result<()> {
        let ledger = self.ledger.borrow();
        let sends = ledger.check_sends(&std::fs::read_to_string(self.lab.path(JOURNAL))?)?;
        let quarters: Vec<_> = memory.chunks(memory.len() / 4).map(|part| median(part.iter().copied())).collect();

        self.lab.print_title("Soak")?;
        let Lab { options, .. } = self.lab;
        let title = format!("{} minutes with {} open streams", options.minutes, whole(options.streams as f64));
        let mut table = Table::new(&title, &["Figure", "Measured"]);
        let counts = [
            ("Replicas killed, and reloads", ledger.kills.len()),
            ("Calls and streams complete", ledger.complete.len()),
            ("Visibly broken by a kill", ledger.broken),
            ("Events received, each in order", ledger.events as usize),
            ("Sends that reached an agent, each once", sends),
        ];
        counts.into_iter().for_each(|(name, count)| table.row([name.to_owned(), whole(count as f64)]));
        let by_quarter: Vec<_> = quarters.iter().copied().map(number).collect();
        table.row(["Median RSS in each quarter, MiB".to_owned(), by_quarter.join(", ")]);
        table.row(["Peak RSS, MiB".to_owned(), number(self.gateway.proxy.process.peak_resident_mib()?)]);
        table.print();

        ensure!(!ledger.complete.is_empty(), "no call was complete");
        let growth = quarters[3] / quarters[1];
        ensure!(growth <= MOST_GROWTH, "memory is not flat: the last quarter took {growth:.2} times the second");
        Ok(())
    }
}

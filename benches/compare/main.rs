//! Measures the gateway from outside, beside nginx and HAProxy. Linux only.
//!
//! The load and the mock agent share one core, and the proxy has another to itself. Tables go to standard output
//! and progress to standard error. A wrong reply fails the run; a missed target is only reported.

mod agent;
mod http1;
mod keys;
mod lab;
mod load;
mod measure;
mod process;
mod proxy;
mod script;
mod suites;
mod table;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

use lab::Lab;

#[derive(Parser)]
#[command(about = "Measures the gateway (A2A_GATEWAY, or the one that cargo built) beside nginx and HAProxy")]
pub struct Options {
    #[arg(value_enum, default_value = "peers")]
    suite: Suite,
    /// Only the workloads whose name contains this (peers, wide)
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of one run [default: 2.5 for peers, otherwise 0.5]
    #[arg(long, value_parser = positive)]
    seconds: Option<f64>,
    /// How many tasks to store (store)
    #[arg(long, default_value_t = 1_000_000)]
    tasks: usize,
    /// How long to run (soak)
    #[arg(long, default_value_t = 30.0, value_parser = positive)]
    minutes: f64,
    /// How many streams to keep open (peers, soak)
    #[arg(long, default_value_t = 4000)]
    streams: usize,
    /// Measure nginx and HAProxy alone (peers)
    #[arg(long)]
    without_gateway: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
    /// Where the mock agent listens.
    #[arg(long, hide = true, default_value_t = 0)]
    port: u16,
    /// Where the mock agent notes each send.
    #[arg(long, hide = true)]
    journal: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Beside nginx and HAProxy, with the targets
    Peers,
    /// Every other kind of work, beside the plain call
    Wide,
    /// A full store beside an empty one
    Store,
    /// Mixed traffic while agents die and the configuration reloads
    Soak,
    #[value(hide = true)]
    Agent,
}

impl Options {
    fn wants(&self, workload: &str) -> bool {
        self.only.as_ref().is_none_or(|only| workload.to_lowercase().contains(&only.to_lowercase()))
    }

    fn run_length(&self) -> Duration {
        Duration::from_secs_f64(self.seconds.unwrap_or(if self.suite == Suite::Peers { 2.5 } else { 0.5 }))
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-3..1e6).contains(number)).ok_or("expected a positive number")
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too.
    if cfg!(debug_assertions) && !std::env::args().any(|argument| argument == "--bench" || argument == "agent") {
        eprintln!("Run this with `cargo bench --bench compare`.");
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Dropping the run ends its processes and removes its files.
        tokio::select! {
            outcome = run(Options::parse()) => outcome,
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    })
}

async fn run(options: Options) -> Result<()> {
    match options.suite {
        Suite::Peers => suites::peers::run(&Lab::new(options).await?).await,
        Suite::Wide => suites::wide::run(&Lab::new(options).await?).await,
        Suite::Store => suites::store::run(&Lab::new(options).await?).await,
        Suite::Soak => suites::soak::run(&Lab::new(options).await?).await,
        Suite::Agent => agent::serve(options.port, options.journal).await,
    }
}

//! The commands.

mod adopt;
mod check;
mod init;
mod store;
mod token;

use std::{io::Write, path::PathBuf, process::ExitCode};

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::{
    app::{self, App},
    config::Config,
    demo,
    net::BoxError,
    telemetry::log,
};

const GETTING_STARTED: &str = "\
Try it, with nothing to set up:
  a2a-gateway demo

Put it in front of your own agents:
  a2a-gateway init sales=http://localhost:8001 http://localhost:8002
  a2a-gateway serve
  curl --cacert cert.pem https://localhost:8443/agents \\
    -H \"Authorization: Bearer $(a2a-gateway token --subject me)\"

Each agent is then at https://localhost:8443/agents/NAME, in every dialect. Metrics, health and the
status page are at http://127.0.0.1:9090.";

/// A reverse proxy for A2A agents: TLS, tokens, limits, dialect translation, task isolation and fan-out.
#[derive(Parser)]
#[command(name = "a2a-gateway", version, after_help = GETTING_STARTED)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "gateway.toml", global = true)]
    config: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway on loopback in front of sample agents, and print curl commands to try
    Demo(demo::Options),
    /// Write a gateway.toml, a certificate and a signing secret for agents that are running
    Init(init::Options),
    /// Run the gateway
    ///
    /// SIGHUP, or a change to the configuration or a file that it names, reloads. SIGTERM lets open calls and
    /// held tasks finish, and a second one does not wait. Set OTEL_EXPORTER_OTLP_ENDPOINT to export traces.
    Serve(ConfigFile),
    /// Validate the configuration and all that it refers to
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// Also contact each issuer, each agent and the store. No message is sent to an agent
        #[arg(long)]
        connect: bool,
    },
    /// Print a token from an issuer that has a secret
    Token {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        options: token::Options,
    },
    /// Back up the store, fill it from a backup, or give it conversations that are older than the gateway
    ///
    /// These work whether or not a gateway is serving.
    Store(store::Options),
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    log::start();
    let outcome = run(Cli::parse().command);
    log::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), BoxError> {
    match command {
        Command::Demo(options) => block_on(app::runtime(None)?, demo::run(options)),
        Command::Init(options) => block_on(app::runtime(None)?, init::run(options)),
        Command::Serve(file) => {
            let (source, config) = app::load(&file.config)?;
            block_on(app::runtime(config.server.workers)?, async {
                App::start(source, config).await?.run().await;
                Ok(())
            })
        }
        Command::Check { file, connect } => block_on(app::runtime(None)?, check::run(&file.config, connect)),
        Command::Token { file, options } => print(token::mint(&app::load(&file.config)?.1, options)?),
        Command::Store(options) => block_on(app::runtime(None)?, store::run(options)),
        Command::Schema => print(serde_json::to_string_pretty(&schemars::schema_for!(Config))?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "a2a-gateway", &mut script);
            print(String::from_utf8(script)?.trim_end())
        }
    }
}

/// What is still running at the end is left to the process's exit, so that no stream is closed as if it were whole.
fn block_on<T>(runtime: tokio::runtime::Runtime, work: impl Future<Output = T>) -> T {
    let outcome = runtime.block_on(work);
    std::mem::forget(runtime);
    outcome
}

/// Unlike `println!`, does not panic when the reader has gone.
fn print(text: impl std::fmt::Display) -> Result<(), BoxError> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

//! `store export`, `store import` and `store adopt`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncReadExt, BufReader, BufWriter},
};

use super::{ConfigFile, adopt};
use crate::{
    app,
    net::BoxError,
    store::{Purpose, Store, backup},
};

const STEPS: u64 = 1000;
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write all that the store has to a file, which either kind of store can import
    Export {
        /// `-` is standard output
        file: PathBuf,
    },
    /// Add what an exported file has to the store. What the store already has stays as it is
    Import {
        /// `-` is standard input
        file: PathBuf,
    },
    /// Give callers the conversations that they had before the gateway
    ///
    /// The file is a CSV of agent, context, caller and optionally task, with or without a heading. A caller is
    /// written as in the access log: ISSUER|SUBJECT. If any line is wrong, nothing is adopted.
    Adopt {
        /// `-` is standard input
        file: PathBuf,
    },
}

pub async fn run(Options { file: config_file, command }: Options) -> Result<(), BoxError> {
    let (source, config) = app::load(&config_file.config)?;
    let open_store = || app::open_store(&config, source.folder(), Purpose::Command);
    let (Command::Export { file } | Command::Import { file } | Command::Adopt { file }) = &command;
    let about_file = |error: BoxError| format!("{}: {error}", file.display());
    let summary = match command {
        Command::Export { .. } => {
            // Opening it would make an empty one, and the backup of that would look like a good one.
            if let Some(folder) = config.store.folder().map(|own| source.folder().join(own)).filter(|it| !it.exists()) {
                return Err(format!("there is no store in {}", folder.display()).into());
            }
            format!("Exported {} rows", export(&*open_store().await?, file).await.map_err(about_file)?)
        }
        Command::Import { .. } => {
            let (input, bar) = read(file).await.map_err(about_file)?;
            let imported = backup::import(&*open_store().await?, bar.wrap_async_read(input)).await;
            bar.finish_and_clear();
            format!("Imported {} rows", imported.map_err(about_file)?)
        }
        Command::Adopt { .. } => {
            let mut bytes = Vec::new();
            read(file)
                .await
                .map_err(about_file)?
                .0
                .read_to_end(&mut bytes)
                .await
                .map_err(|it| about_file(it.into()))?;
            let lines = adopt::parse(&bytes, &config).map_err(about_file)?;
            let bar = progress_bar(lines.len() as u64);
            let adopted = adopt::apply(open_store().await?, &config, &lines, &bar).await;
            bar.finish_and_clear();
            adopted.map_err(about_file)?;
            format!("Adopted {} lines", lines.len())
        }
    };
    // Standard output may be carrying the export.
    Ok(writeln!(std::io::stderr(), "{summary}")?)
}

fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// It is drawn only on a terminal.
fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta:>4}");
    ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

async fn read(path: &Path) -> Result<(Box<dyn AsyncRead + Unpin>, ProgressBar), BoxError> {
    if is_standard_stream(path) {
        return Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, tokio::io::stdin())), ProgressBar::new_spinner()));
    }
    let file = File::open(path).await?;
    let bar = progress_bar(file.metadata().await?.len());
    Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, file)), bar))
}

async fn export(store: &dyn Store, path: &Path) -> Result<u64, BoxError> {
    let bar = progress_bar(STEPS).with_finish(indicatif::ProgressFinish::AndClear);
    let report = |progress: f32| bar.set_position((progress * STEPS as f32) as u64);
    if is_standard_stream(path) {
        return backup::export(store, BufWriter::with_capacity(BUFFER_BYTES, tokio::io::stdout()), report).await;
    }
    // A pipe or a device cannot be replaced by a draft.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return backup::export(store, BufWriter::with_capacity(BUFFER_BYTES, File::create(path).await?), report).await;
    }
    // Only its owner can read the draft, and an older backup stays until this one is whole.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().prefix(".a2a-gateway-export").tempfile_in(folder)?;
    let file = BufWriter::with_capacity(BUFFER_BYTES, File::from_std(draft.reopen()?));
    let rows = backup::export(store, file, report).await?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(rows)
}

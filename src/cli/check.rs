//! `check`, and with `--connect` a table of what answers.

use std::{path::Path, sync::Arc};

use futures_util::future::join_all;

use super::print;
use crate::{
    agent::Describe,
    app,
    auth::Issuer,
    config::{Config, Problem},
    net::BoxError,
    protocol::Binding,
    store::{Purpose, StoreError},
    upstream::Remote,
};

struct Row {
    /// Kind, name, whether it is reachable, its dialect, and notes.
    cells: [String; 5],
    is_fault: bool,
}

fn row(kind: &str, name: &str, dialect: &str, outcome: Result<String, String>) -> Row {
    let is_fault = outcome.is_err();
    // A card's text is the agent's, and must not steer the terminal.
    let note = outcome.unwrap_or_else(|fault| fault).replace(char::is_control, " ");
    Row { cells: [kind, name, if is_fault { "no" } else { "yes" }, dialect, &note].map(str::to_owned), is_fault }
}

pub async fn run(path: &Path, connect: bool) -> Result<(), BoxError> {
    let (source, config) = app::load(path)?;
    let parts = app::validate(&config).map_err(|problem| source.locate(&problem))?;
    if parts.tls.as_ref().is_some_and(|tls| tls.expires < jiff::Timestamp::now().as_second()) {
        return Err(source.locate(&Problem::at(&["server", "tls", "cert"], "it has expired")).into());
    }
    if connect {
        let (issuers, agents, store) = tokio::join!(
            join_all(parts.issuers.all.iter().map(issuer)),
            join_all(parts.remotes.iter().map(agent)),
            store(&config, source.folder()),
        );
        let rows: Vec<_> = issuers.into_iter().chain(agents.into_iter().flatten()).chain([store]).collect();
        print(table(&rows))?;
        match rows.iter().filter(|row| row.is_fault).count() {
            0 => {}
            faults => return Err(format!("{faults} of {} checks failed", rows.len()).into()),
        }
    }
    print(format!(
        "{} is valid: {} agents, {} groups, {} issuers",
        path.display(),
        config.agents.len(),
        config.groups.len(),
        config.auth.issuers.len()
    ))
}

async fn issuer(issuer: &Arc<Issuer>) -> Row {
    let keys = issuer.keys.refresh().await.and_then(|keys| match keys {
        0 => Err("it has no signing key that can be used".to_owned()),
        1 => Ok("1 key".to_owned()),
        keys => Ok(format!("{keys} keys")),
    });
    row("issuer", issuer.config.label(), "", keys)
}

async fn agent(remote: &Arc<Remote>) -> Vec<Row> {
    let fetched = remote.refresh().await;
    let profile = remote.profile();
    let card = match (&fetched, &profile) {
        (Ok(()), Some(profile)) => {
            let card = &profile.card;
            let wire = profile.wire;
            let mut faults = card.faults.clone();
            let offers = |binding: Binding| card.interfaces.iter().any(|it| it.binding == Some(binding));
            if card.dialect != wire.dialect && !card.interfaces.iter().any(|it| it.dialect == wire.dialect) {
                faults.push(format!("it says {}", card.dialect.name()));
            }
            if !card.interfaces.is_empty() && !offers(wire.binding) {
                faults.push(format!("it does not offer {}", wire.binding.name()));
            }
            Ok(if faults.is_empty() {
                "the card is in order".to_owned()
            } else {
                format!("card: {}", faults.join("; "))
            })
        }
        (Err(cause), Some(_)) => Ok(format!("no card ({cause}), so a minimal one is served")),
        (_, None) => Err(format!("no card, and no stated dialect: {}", fetched.err().unwrap_or_default())),
    };
    let dialect = remote.dialect().map_or("", |dialect| dialect.name);
    let name = &remote.settings.name;
    let replicas = remote.replicas();
    if replicas.is_empty() {
        return vec![row("agent", name, dialect, Err("its name has no address".to_owned()))];
    }
    let credential = remote.check_credential().await;
    let rows = replicas.iter().map(async |replica| {
        let outcome = replica.answers().await.and(credential.clone()).and(card.clone());
        row(
            "agent",
            &if replicas.len() > 1 { format!("{name} {}", replica.label) } else { name.to_string() },
            dialect,
            outcome,
        )
    });
    join_all(rows).await
}

async fn store(config: &Config, folder: &Path) -> Row {
    let own = config.store.folder().map(|own| folder.join(own));
    let outcome = match &own {
        Some(own) if !own.exists() => Ok(format!("{} is made at the first start", own.display())),
        _ => match app::open_store(config, folder, Purpose::Check).await {
            Ok(store) => store.check().await.map_err(|error| error.to_string()),
            // Checking a file beside the gateway that is serving it is no fault.
            Err(StoreError::InUse(_)) => Ok("in use by a running gateway".to_owned()),
            Err(older @ StoreError::NotUpgraded) => Ok(older.to_string()),
            Err(error) => Err(error.to_string()),
        },
    };
    row("store", if own.is_some() { "embedded" } else { "redis" }, "", outcome)
}

fn table(rows: &[Row]) -> String {
    let heading = ["KIND", "NAME", "REACHABLE", "DIALECT", "NOTES"].map(str::to_owned);
    let lines: Vec<_> = std::iter::once(&heading).chain(rows.iter().map(|row| &row.cells)).collect();
    let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0) + 2;
    let widths: Vec<_> = (0..heading.len()).map(width).collect();
    let line = |cells: &&[String; 5]| {
        cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    lines.iter().map(line).collect::<Vec<_>>().join("\n")
}

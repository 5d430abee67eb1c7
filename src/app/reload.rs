//! Takes up a changed configuration. A bad one leaves the old generation running.

use std::{collections::HashMap, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use super::{App, Generation};
use crate::{
    config::{Config, ConfigError, Source},
    telemetry::metrics::METRICS,
};

const POLL_GAP: Duration = Duration::from_secs(1);
/// A certificate and its key are rarely replaced in one step.
const SETTLE_TIME: Duration = Duration::from_millis(200);

type Stamp = Option<(u64, u64, i64, i64)>;

/// Notices a change to any of the files. It looks through links, so it sees Kubernetes swap one, and it works
/// on file systems that send no notifications.
pub struct Watch(HashMap<PathBuf, Stamp>);

fn stamp(path: &PathBuf) -> (PathBuf, Stamp) {
    (path.clone(), std::fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec())))
}

impl Watch {
    pub fn new(source: &Source) -> Self {
        Self(source.files().map(stamp).collect())
    }

    /// The files that were watched before a load keep their stamps from before it, so no change is missed.
    pub fn add_new_files(&mut self, source: &Source) {
        self.0 = source
            .files()
            .map(|path| self.0.get(path).map_or_else(|| stamp(path), |old| (path.clone(), *old)))
            .collect();
    }

    pub async fn changed(&self, source: &Source) {
        while Self::new(source).0 == self.0 {
            tokio::time::sleep(POLL_GAP).await;
        }
        tokio::time::sleep(SETTLE_TIME).await;
    }
}

impl App {
    pub(super) fn reload(&mut self) {
        let old = self.process.generation.load_full();
        let outcome = match self.rebuild(&old) {
            Ok(new) => {
                retire_replicas(&old, &new);
                if let keys @ [_, ..] = &needing_restart(&old.config, &new.config)[..] {
                    tracing::warn!(event = "restart_needed", keys = %keys.join(", "));
                }
                self.process.generation.store(Arc::new(new));
                self.put_in_force();
                tracing::info!(event = "reloaded");
                "success"
            }
            Err(cause) => {
                METRICS.last_reload_successful.set(0);
                tracing::warn!(event = "reload_failed", %cause);
                "failure"
            }
        };
        METRICS.reloads.with_label_values(&[outcome]).inc();
    }

    fn rebuild(&mut self, old: &Generation) -> Result<Generation, ConfigError> {
        let config = self.source.load()?;
        Generation::build(config, &self.process.shared, Some(old)).map_err(|problem| self.source.locate(&problem))
    }
}

/// Stops reporting the replicas that only the old generation has.
fn retire_replicas(old: &Generation, new: &Generation) {
    let by_name = |generation: &Generation| {
        let mut replicas = HashMap::new();
        for remote in generation.remotes() {
            for replica in remote.replicas().iter() {
                replicas.insert((remote.settings.name.clone(), replica.label.clone()), replica.clone());
            }
        }
        replicas
    };
    let kept = by_name(new);
    by_name(old).iter().filter(|(name, _)| !kept.contains_key(name)).for_each(|(_, gone)| gone.retire());
}

/// The changed keys that only a new process takes up.
fn needing_restart(old: &Config, new: &Config) -> Vec<&'static str> {
    let keys = [
        ("server.listen", old.server.listen != new.server.listen),
        ("server.workers", old.server.workers != new.server.workers),
        ("server.memory", old.server.memory != new.server.memory),
        ("admin.listen", old.admin.listen != new.admin.listen),
        ("store", old.store != new.store),
    ];
    keys.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
}

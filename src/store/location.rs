//! Where the store is, and what it is opened for.

use std::{path::PathBuf, time::Duration};

#[derive(Clone, PartialEq)]
pub enum Location {
    /// `retention` is the shortest that is configured. It sets how often expired rows are cleared away.
    Embedded {
        folder: PathBuf,
        max_size: u64,
        retention: Duration,
    },
    Redis(RedisLocation),
}

#[derive(Clone, PartialEq)]
pub struct RedisLocation {
    /// `redis://` or `rediss://`: the server, or the sentinels, or some of the cluster's nodes.
    pub urls: Vec<String>,
    pub topology: Topology,
    pub password: Option<String>,
    /// Trusted in place of the system's roots.
    pub ca_pem: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq)]
pub enum Topology {
    Single,
    Sentinel { master: String, password: Option<String> },
    Cluster,
}

#[derive(Clone, Copy)]
pub struct Opening {
    pub purpose: Purpose,
    /// How long the contexts of format 1, which had no expiry, are kept after the upgrade.
    pub context_retention: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It upgrades an older format, and lets commands reach an embedded store through this process.
    Serve,
    /// It goes through the gateway that has an embedded store open, if one has. It upgrades only an embedded store:
    /// older gateways may still be serving from a Redis.
    Command,
    /// As a command, but it upgrades nothing.
    Check,
}

//! What this process may use, as the system allows it.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::net::Budget;

/// Left over for the store, the logs, listeners and background calls.
const RESERVED_FILES: u64 = 512;

#[derive(Clone)]
pub struct Capacity {
    /// Connections from clients.
    pub connections: Arc<Budget>,
    /// Calls to agents, each of which may need a connection.
    pub calls: Arc<Budget>,
    /// Bytes of buffered bodies.
    pub memory: Arc<Budget>,
}

impl Capacity {
    pub fn of_process(memory: Option<usize>) -> Self {
        let allowed = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: allowed.maximum, ..allowed });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(1 << 20);
        let each_side = ((files - RESERVED_FILES.min(files / 4)) / 2) as usize;
        let memory = memory.unwrap_or_else(|| (usable_memory() / 4) as usize);
        Self { connections: Budget::new(each_side), calls: Budget::new(each_side), memory: Budget::new(memory) }
    }

    /// What one of several agents may take, so that one that hangs leaves room for the others.
    pub fn half(&self) -> Self {
        Self { connections: self.connections.clone(), calls: self.calls.half(), memory: self.memory.half() }
    }
}

/// The smallest of the machine's memory and the limits of this process's control groups.
fn usable_memory() -> u64 {
    let read = |path: &std::path::Path| std::fs::read_to_string(path).unwrap_or_default();
    let total = read("/proc/meminfo".as_ref()).split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
    let groups = read("/proc/self/cgroup".as_ref());
    let paths = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some((format!("/sys/fs/cgroup{path}"), "memory.max")),
        [_, "memory", path] => Some((format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = paths.filter_map(|(folder, file)| {
        std::path::Path::new(&folder).ancestors().filter_map(|group| read(&group.join(file)).trim().parse().ok()).min()
    });
    limits.chain(total.map(|kib| kib << 10)).min().unwrap_or(4 << 30)
}

//! Accounts for every call of a soak: it is complete, or visibly broken because its agent was killed.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};

use crate::load::Reply;

/// A call that starts this soon after a kill may still be given a connection to the dead replica.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ledger {
    /// The process id of each killed replica, and when it had gone.
    pub kills: Vec<(u32, Instant)>,
    /// The keys of the complete calls.
    pub complete: Vec<u64>,
    pub broken: usize,
    pub events: u64,
}

impl Ledger {
    /// `transport` is how the exchange ended. Returns whether the call was complete.
    pub fn enter(&mut self, key: u64, started: Instant, reply: &Reply, transport: Result<()>) -> Result<bool> {
        reply.check_order()?;
        self.events += reply.events();
        let visible = transport.is_err() || reply.reports_failure();
        let Err(flaw) = transport.and_then(|()| reply.check()) else {
            self.complete.push(key);
            return Ok(true);
        };
        ensure!(visible, "a call ended early with no sign of failure: {flaw:#}");
        // Without a status, it is the gateway that dropped the call.
        ensure!([200, 502].contains(&reply.status), "a call got status {}: {flaw:#}", reply.status);
        let mut kills = self.kills.iter().filter(|(_, time)| *time + GRACE > started);
        let excused = match reply.sole_agent() {
            Some(agent) => kills.any(|(killed, _)| *killed == agent),
            None => kills.next().is_some(),
        };
        ensure!(excused, "a call failed although its agent was not killed: {flaw:#}");
        self.broken += 1;
        Ok(false)
    }

    /// `journal` has a line for each send that reached a replica. Returns how many did.
    pub fn check_sends(&self, journal: &str) -> Result<usize> {
        let mut sends = HashSet::new();
        if let Some(repeated) = journal.lines().find(|send| !sends.insert(*send)) {
            bail!("a send ran twice: {repeated}");
        }
        let keys: HashSet<u64> = sends.iter().filter_map(|send| send.rsplit(' ').next()?.parse().ok()).collect();
        ensure!(self.complete.iter().all(|key| keys.contains(key)), "a complete call is in no agent's journal");
        Ok(sends.len())
    }
}

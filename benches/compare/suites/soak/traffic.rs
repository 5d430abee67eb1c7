//! The soak's callers: long streams of numbered events, and short calls of several kinds, all paced.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::ledger::Ledger;
use crate::{
    lab::Lab,
    load::{Client, Endpoint, Reply, Request, Workload},
};

pub const GROUP: &str = "group";
pub const GROUP_MEMBERS: usize = 3;
const SHORT_CALLERS: usize = 20;
const SHORT_PAUSE: Duration = Duration::from_millis(100);
/// A call that is this much later than its script says has hung.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Traffic {
    pub endpoint: Endpoint,
    pub ledger: Rc<RefCell<Ledger>>,
    /// No call starts after this.
    pub end: Instant,
    /// Between the events of a long stream.
    pub gap: Duration,
}

impl Traffic {
    pub fn start(self, lab: &Lab) -> JoinSet<Result<()>> {
        let plain = Workload::plain(&lab.callers);
        let long = |workload: &Workload| [4, 8, 16, 24].map(|events| workload.streaming(events).paced(self.gap));
        let translated = [plain.by(Client::V03), plain.to("v03"), plain.by(Client::Rest), plain.to("intugle")];
        let direct = [plain.clone(), plain.by(Client::V03).to("v03")];
        let streams: Rc<[_]> = direct.iter().chain(&translated).flat_map(long).collect();
        let group = Workload { sources: GROUP_MEMBERS, ..plain.to(GROUP).streaming(5) };
        let others = [plain.to("rest"), plain.by(Client::Intugle), plain.streaming(20), plain.carrying(30_000), group];
        let calls: Rc<[_]> = direct.into_iter().chain(translated).chain(others).collect();

        let (traffic, mut callers) = (Rc::new(self), JoinSet::new());
        for _ in 0..lab.options.streams {
            callers.spawn_local(traffic.clone().keep_calling(streams.clone(), Duration::ZERO));
        }
        for _ in 0..SHORT_CALLERS {
            callers.spawn_local(traffic.clone().keep_calling(calls.clone(), SHORT_PAUSE));
        }
        callers
    }

    async fn keep_calling(self: Rc<Self>, workloads: Rc<[Workload]>, pause: Duration) -> Result<()> {
        // Spreads the handshakes, and with them the events.
        sleep(self.gap.mul_f64(2.0 * fastrand::f64())).await;
        let mut connection = self.endpoint.connect().await?;
        while Instant::now() < self.end {
            let workload = &workloads[fastrand::usize(..workloads.len())];
            let (request, mut reply) = (Request::new(workload, fastrand::usize(..)), Reply::to(workload));
            let (key, path, started) = (request.key, request.path.clone(), Instant::now());
            let allowed = workload.gap.mul_f64(workload.events as f64) + PATIENCE;
            let exchange = timeout(allowed, connection.exchange(request, &mut reply)).await;
            let transport = exchange.with_context(|| format!("a call to {path} hung"))?;
            let complete = self.ledger.borrow_mut().enter(key, started, &reply, transport).context(path)?;
            if !complete {
                sleep(self.gap.mul_f64(fastrand::f64())).await;
                connection = self.endpoint.connect().await?;
            }
            sleep(pause).await;
        }
        Ok(())
    }
}

//! Keeps a workload's connections busy, and notes how long each call takes.

use std::{
    cell::Cell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
    time::timeout,
};

use super::{Connection, Endpoint, Reply, Request, Task, Workload, connection::send};
use crate::http1::Wire;

const CALLS_ON_AN_HTTP2_CONNECTION: usize = 8;
/// A proxy that finishes no call for this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Limit {
    /// Each connection calls again as soon as it has its reply.
    Time(Duration),
    Calls(usize),
    /// An open loop: calls fall due at a fixed rate, and their latency counts from then.
    Rate {
        per_second: u32,
        time: Duration,
    },
}

#[derive(Default)]
pub struct Timings {
    pub calls: Vec<Duration>,
    /// Of paced events, from the agent to the client.
    pub events: Vec<Duration>,
}

/// A workload's connections, which stay open from one run to the next.
pub struct Clients {
    shared: Rc<Shared>,
    connections: Vec<Connection>,
}

struct Shared {
    endpoint: Endpoint,
    workload: Workload,
    turn: Cell<usize>,
}

/// Says when the next call of a run is to start.
enum Schedule {
    Until(Instant),
    Calls(Cell<usize>),
    Due(Mutex<mpsc::UnboundedReceiver<Instant>>),
}

impl Clients {
    pub async fn connect(endpoint: &Endpoint, workload: &Workload) -> Result<Self> {
        let mut connections: Vec<Connection> = Vec::new();
        for index in 0..workload.connections {
            let last = connections.last().filter(|_| index % CALLS_ON_AN_HTTP2_CONNECTION > 0);
            connections.push(match last.and_then(Connection::share) {
                Some(shared) => shared,
                None => endpoint.connect().await?,
            });
        }
        let shared = Shared { endpoint: endpoint.clone(), workload: workload.clone(), turn: Cell::new(0) };
        Ok(Self { shared: shared.into(), connections })
    }

    pub async fn run(&mut self, limit: Limit) -> Result<Timings> {
        let schedule = Rc::new(Schedule::new(limit));
        let mut callers = JoinSet::new();
        for connection in self.connections.drain(..) {
            callers.spawn_local(self.shared.clone().keep_calling(connection, schedule.clone()));
        }
        let mut all = Timings::default();
        loop {
            let turn = self.shared.turn.get();
            match timeout(PATIENCE, callers.join_next()).await {
                Err(_) => ensure!(self.shared.turn.get() > turn, "no reply came for {PATIENCE:?}"),
                Ok(None) => return Ok(all),
                Ok(Some(ended)) => {
                    let (connection, timings) = ended??;
                    self.connections.push(connection);
                    all.calls.extend(timings.calls);
                    all.events.extend(timings.events);
                }
            }
        }
    }
}

impl Shared {
    async fn keep_calling(
        self: Rc<Self>,
        mut connection: Connection,
        schedule: Rc<Schedule>,
    ) -> Result<(Connection, Timings)> {
        let mut timings = Timings::default();
        while let Some(due) = schedule.next().await {
            if self.workload.reconnects {
                connection = self.endpoint.connect().await?;
            }
            let turn = self.turn.replace(self.turn.get() + 1);
            let mut reply = Reply::to(&self.workload);
            connection.exchange(Request::new(&self.workload, turn), &mut reply).await?;
            timings.calls.push(due.elapsed());
            reply.check()?;
            if turn.is_multiple_of(1000) {
                reply.check_syntax().context("a reply is not JSON")?;
            }
            timings.events.append(&mut reply.delays);
        }
        Ok((connection, timings))
    }
}

impl Schedule {
    fn new(limit: Limit) -> Self {
        match limit {
            Limit::Time(time) => Self::Until(Instant::now() + time),
            Limit::Calls(calls) => Self::Calls(Cell::new(calls)),
            Limit::Rate { per_second, time } => {
                let (sender, receiver) = mpsc::unbounded_channel();
                // A thread, because tokio's timers round up to a millisecond.
                std::thread::spawn(move || {
                    let start = Instant::now();
                    let offsets = (0..).map(|call| Duration::from_secs(call) / per_second);
                    offsets.take_while(|offset| *offset < time).try_for_each(|offset| {
                        std::thread::sleep(offset.saturating_sub(start.elapsed()));
                        sender.send(start + offset)
                    })
                });
                Self::Due(Mutex::new(receiver))
            }
        }
    }

    async fn next(&self) -> Option<Instant> {
        match self {
            Self::Until(end) => Some(Instant::now()).filter(|now| now < end),
            Self::Calls(left) => (left.replace(left.get().saturating_sub(1)) > 0).then(Instant::now),
            Self::Due(calls) => calls.lock().await.recv().await,
        }
    }
}

/// Sends `count` messages, one after another, and returns their tasks.
pub async fn create_tasks(endpoint: &Endpoint, workload: &Workload, count: usize) -> Result<Vec<Task>> {
    let mut connection = endpoint.connect().await?;
    let mut tasks = Vec::new();
    for turn in 0..count {
        let mut reply = Reply::to(workload);
        timeout(PATIENCE, connection.exchange(Request::new(workload, turn), &mut reply)).await??;
        reply.check()?;
        tasks.push(Task { caller: turn % workload.callers.len(), id: reply.task_id().context("a reply has no task")? });
    }
    Ok(tasks)
}

/// Opens streams that each bring one event and then fall silent.
pub async fn open_idle_streams(endpoint: &Endpoint, workload: &Workload, count: usize) -> Result<Vec<Wire>> {
    let workload = &workload.streaming(2).paced(Duration::from_secs(3600));
    let open = async |turn| {
        let mut wire = endpoint.connect().await?.into_wire()?;
        let mut reply = Reply::to(workload);
        reply.status = send(&mut wire, &Request::new(workload, turn)).await?;
        while reply.events() == 0 {
            match wire.piece().await? {
                Some(piece) => reply.receive(piece),
                None => reply.check()?,
            }
        }
        Ok(wire)
    };
    let opening = stream::iter(0..count).map(open).buffer_unordered(workload.connections);
    timeout(PATIENCE, opening.try_collect()).await.context("the streams did not open")?
}

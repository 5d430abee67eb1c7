//! Describes the calls of one run.

use std::{rc::Rc, time::Duration};

pub const PAGE_SIZE: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    V1,
    V03,
    Intugle,
    Rest,
    Grpc,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Send,
    Stream,
    Get,
    Cancel,
    List,
    /// A GET of the admin listener's `/metrics`.
    Scrape,
}

#[derive(Clone)]
pub struct Task {
    /// Its place among the workload's callers.
    pub caller: usize,
    pub id: String,
}

/// Calls take the callers, agents and tasks in turn.
#[derive(Clone)]
pub struct Workload {
    pub client: Client,
    pub operation: Operation,
    pub callers: Rc<[String]>,
    pub agents: Rc<[String]>,
    pub tasks: Rc<[Task]>,
    /// A JSON object to send as a data part, if not empty.
    pub data: Rc<str>,
    /// The context that each send names, if not empty.
    pub context: &'static str,
    pub events: u64,
    pub gap: Duration,
    /// How many agents' events a reply holds.
    pub sources: usize,
    pub connections: usize,
    /// Whether each call has a connection of its own.
    pub reconnects: bool,
}

impl Workload {
    /// The plain call: a small blocking send, from a 1.0 client to a 1.0 agent.
    pub fn plain(callers: &Rc<[String]>) -> Self {
        Self {
            client: Client::V1,
            operation: Operation::Send,
            callers: callers.clone(),
            agents: ["v1".to_owned()].into(),
            tasks: [].into(),
            data: "".into(),
            context: "",
            events: 1,
            gap: Duration::ZERO,
            sources: 1,
            connections: 64,
            reconnects: false,
        }
    }

    pub fn by(&self, client: Client) -> Self {
        let operation = if client == Client::Intugle { Operation::Stream } else { self.operation };
        Self { client, operation, ..self.clone() }
    }

    pub fn to(&self, agent: &str) -> Self {
        Self { agents: [agent.to_owned()].into(), ..self.clone() }
    }

    pub fn over(&self, connections: usize) -> Self {
        Self { connections, ..self.clone() }
    }

    pub fn streaming(&self, events: u64) -> Self {
        Self { operation: Operation::Stream, events, ..self.clone() }
    }

    pub fn paced(&self, gap: Duration) -> Self {
        Self { gap, ..self.clone() }
    }

    pub fn doing(&self, operation: Operation, tasks: &[Task]) -> Self {
        Self { operation, tasks: tasks.into(), ..self.clone() }
    }

    /// Adds dense JSON, rows of short keys and values, to a little under `bytes` in all.
    pub fn carrying(&self, bytes: usize) -> Self {
        let mut data = String::from(r#"{"rows":["#);
        for row in 0.. {
            let (units, price, paid) = (row % 97, f64::from(row % 1000) * 1.25, row % 3 == 0);
            data += &format!(r#"{{"row":{row},"name":"item {row}","units":{units},"price":{price},"paid":{paid}}},"#);
            if data.len() + 1024 > bytes {
                break;
            }
        }
        data.pop();
        Self { data: (data + "]}").into(), ..self.clone() }
    }
}

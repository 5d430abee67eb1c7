//! The rows of the `wide` suite.

use anyhow::Result;
use jsonwebtoken::Algorithm;

use crate::{
    agent::Kind,
    lab::Lab,
    load::{Client, Operation, Workload},
    proxy::gateway::Config,
    table::whole,
};

pub const PLAIN: &str = "Plain call";
pub const HTTP2: &str = "HTTP/2, JSON-RPC client";
pub const MEMBER_ALONE: &str = "Group member called alone, 10 events";
pub const GROUP_EVENTS: u64 = 10;
/// Each binding's row, and the row of JSON-RPC on the same HTTP version.
pub const BINDINGS: [(&str, &str); 3] =
    [("HTTP/1.1, REST client", PLAIN), ("HTTP/2, REST client", HTTP2), ("HTTP/2, gRPC client", HTTP2)];

/// What a row needs beyond its workload and configuration.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    Http2,
    Redis,
    /// Each token is used once.
    FirstUse,
    /// A lone call is timed too.
    Latency,
}

pub struct Case {
    pub name: String,
    pub workload: Workload,
    pub config: Config,
    pub needs: Needs,
    /// How many tasks are made first, for a get, a cancel or a list.
    pub tasks: usize,
    /// What its cost is also given for each of, and how many of them a call has.
    pub unit: Option<(&'static str, f64)>,
}

impl Case {
    fn needing(&mut self, needs: Needs) -> &mut Self {
        self.needs = needs;
        self
    }

    fn on(&mut self, config: &Config) -> &mut Self {
        self.config = config.clone();
        self
    }

    fn per_event(&mut self) -> &mut Self {
        self.unit = Some(("event", self.workload.events as f64 * self.workload.sources as f64));
        self
    }
}

struct Cases<'a> {
    lab: &'a Lab,
    plain: Workload,
    all: Vec<Case>,
}

/// The rows that were asked for, and those that they are compared with.
pub fn chosen(lab: &Lab) -> Result<Vec<Case>> {
    let mut cases = Cases { lab, plain: Workload::plain(&lab.callers), all: Vec::new() };
    cases.add(PLAIN, cases.plain.clone());
    cases.dialects();
    cases.bindings_and_operations();
    cases.tokens()?;
    cases.sizes();
    cases.groups();
    cases.deployments();
    let asked = |prefix| cases.all.iter().any(|case| case.name.starts_with(prefix) && lab.options.wants(&case.name));
    anyhow::ensure!(asked(""), "no workload has that name");
    let baselines = [(PLAIN, true), (HTTP2, asked("HTTP/2")), (MEMBER_ALONE, asked("Group"))];
    cases.all.retain(|case| lab.options.wants(&case.name) || baselines.contains(&(&case.name, true)));
    Ok(cases.all)
}

impl Cases<'_> {
    fn add(&mut self, name: impl Into<String>, workload: Workload) -> &mut Case {
        let (index, config) = (self.all.len(), Config::new(self.lab));
        self.all.push(Case { name: name.into(), workload, config, needs: Needs::Nothing, tasks: 0, unit: None });
        &mut self.all[index]
    }

    fn dialects(&mut self) {
        let clients = [("1.0", Client::V1), ("0.3", Client::V03), ("Intugle", Client::Intugle)];
        let agents = [
            ("1.0", Kind::V1),
            ("0.3", Kind::V03),
            ("AGENTIC STAR", Kind::Star),
            ("Intugle", Kind::Intugle),
            ("REST", Kind::Rest),
        ];
        let pairs = || clients.iter().flat_map(|client| agents.iter().map(move |agent| (client, agent)));
        // The first pair is the plain call.
        for ((from, client), (to, kind)) in pairs().skip(1) {
            self.add(format!("Call, {from} to {to}"), self.plain.by(*client).to(kind.name()));
        }
        for ((from, client), (to, kind)) in pairs().filter(|(_, (_, kind))| !matches!(kind, Kind::Star | Kind::Rest)) {
            let workload = self.plain.by(*client).to(kind.name()).streaming(200);
            self.add(format!("Stream of 200 events, {from} to {to}"), workload).per_event();
        }
        for (from, client) in clients {
            let workload = self.plain.by(client).over(8).streaming(2000);
            self.add(format!("Stream of 2,000 events, {from} to 1.0"), workload).per_event();
        }
    }

    fn bindings_and_operations(&mut self) {
        let [rest, rest_on_http2, grpc] = BINDINGS.map(|(name, _)| name);
        self.add(rest, self.plain.by(Client::Rest));
        for (name, client) in [(HTTP2, Client::V1), (rest_on_http2, Client::Rest), (grpc, Client::Grpc)] {
            self.add(name, self.plain.by(client)).needing(Needs::Http2);
        }
        let named = Workload { context: "thread-1", ..self.plain.clone() };
        self.add("Call in a named context", named.clone());
        self.add("Stream of 200 events in a named context", named.streaming(200)).per_event();
        self.add("Get", self.plain.doing(Operation::Get, &[])).tasks = 1000;
        self.add("Cancel", self.plain.doing(Operation::Cancel, &[])).tasks = 1000;
        let one_caller = Workload::plain(&self.lab.callers[..1].into()).over(4);
        for tasks in [100, 1000, 10_000] {
            let name = format!("List, a page of 50 from {} tasks", whole(tasks as f64));
            // The call that warms the caller up makes one.
            self.add(name, one_caller.doing(Operation::List, &[])).tasks = tasks - 1;
        }
        self.add("New TLS connection for each call", Workload { reconnects: true, ..self.plain.clone() });
    }

    fn tokens(&mut self) -> Result<()> {
        let new_tokens = (self.lab.options.run_length().as_secs_f64() * 5000.0).ceil() as usize;
        let rows = [
            ("Tokens, ES256", Algorithm::ES256, 100, Needs::Nothing),
            ("Tokens, HS256", Algorithm::HS256, 100, Needs::Nothing),
            ("New token on each call, RS256", Algorithm::RS256, new_tokens, Needs::FirstUse),
            ("New token on each call, ES256", Algorithm::ES256, new_tokens, Needs::FirstUse),
            ("New token on each call, HS256", Algorithm::HS256, new_tokens, Needs::FirstUse),
            ("10,000 callers, HS256", Algorithm::HS256, 10_000, Needs::Nothing),
            ("100,000 callers, HS256", Algorithm::HS256, 100_000, Needs::Nothing),
        ];
        // Signing is slow, so it is done only for rows that will run.
        for (name, algorithm, callers, needs) in rows {
            if self.lab.options.wants(name) {
                self.add(name, Workload::plain(&self.lab.keys.tokens(algorithm, "other", callers)?)).needing(needs);
            }
        }
        Ok(())
    }

    fn sizes(&mut self) {
        for (size, bytes) in [("0.8 MiB", (8 << 20) / 10), ("8 MiB", 8 << 20)] {
            let workload = self.plain.over(4).carrying(bytes);
            for (variant, client) in [("same dialect", Client::V1), ("translated", Client::V03)] {
                let case = self.add(format!("Body of {size}, {variant}"), workload.by(client));
                case.unit = Some(("KiB", bytes as f64 / 1024.0));
            }
        }
        for events in [10_000, 100_000] {
            let workload = self.plain.to(Kind::Intugle.name()).over(1).streaming(events);
            self.add(format!("Held task with {} events", whole(events as f64)), workload).per_event();
        }
    }

    fn groups(&mut self) {
        self.add(MEMBER_ALONE, self.plain.over(16).streaming(GROUP_EVENTS)).needing(Needs::Latency).per_event();
        for strategy in ["all", "first"] {
            for (members, events) in [(1, GROUP_EVENTS), (4, GROUP_EVENTS), (16, GROUP_EVENTS), (16, 10 * GROUP_EVENTS)]
            {
                let config = Config::new(self.lab).with_group("group", strategy, members);
                let sources = if strategy == "all" { members } else { 1 };
                let workload = Workload { sources, ..self.plain.to("group").over(16).streaming(events) };
                let case = self.add(format!("Group of {members}, `{strategy}`, {events} events each"), workload);
                case.on(&config).needing(if events == GROUP_EVENTS { Needs::Latency } else { Needs::Nothing });
                case.unit = Some(("member's event", members as f64 * events as f64));
            }
        }
    }

    fn deployments(&mut self) {
        let many = self.plain.over(640);
        self.add("640 connections", many.clone());
        self.add("640 calls at once over HTTP/2", many.clone()).needing(Needs::Http2);
        for (calls, workload) in [("", self.plain.clone()), (", 640 connections", many)] {
            self.add(format!("Redis store{calls}"), workload.clone()).needing(Needs::Redis);
            self.add(format!("Two workers{calls}"), workload).config.workers = 2;
        }
        self.add("Scrape of /metrics", self.plain.over(1).doing(Operation::Scrape, &[]));
        for count in [1000, 10_000] {
            let names: Vec<_> = (0..count).map(|number| format!("agent-{number}")).collect();
            let (name, crowded) =
                (format!("{} agents", whole(count.into())), Config::new(self.lab).with_agents(&names));
            let spread = Workload { agents: names.into(), ..self.plain.clone() };
            self.add(format!("Scrape of /metrics, {name}"), spread.over(1).doing(Operation::Scrape, &[])).on(&crowded);
            self.add(name, spread).on(&crowded);
        }
    }
}

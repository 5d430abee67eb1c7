//! Checks a reply as it arrives: its status, its dialect's shape, and that every event is there, in order.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use memchr::memmem::{self, Finder};

use super::{Client, Operation, PAGE_SIZE, Workload};
use crate::script::{Mark, TASK_ID_LENGTH, TASK_PREFIX, clock};

static MARKS: LazyLock<Finder> = LazyLock::new(|| Finder::new(Mark::TAG));
const COMPLETED: &str = r#""state":"TASK_STATE_COMPLETED""#;
/// A stream's events are let go once they have been checked and add up to this.
const KEPT_BYTES: usize = 16 << 10;

pub struct Reply<'a> {
    workload: &'a Workload,
    pub status: u16,
    /// The end of the body: all of it, unless it is a long stream.
    body: Vec<u8>,
    /// How much of `body` has been searched for events.
    searched: usize,
    /// For each agent that was heard from, the number of its next event.
    sources: Vec<(u64, u64)>,
    /// The first event that was out of place.
    disorder: Option<String>,
    /// How long each paced event took to come from the agent.
    pub delays: Vec<Duration>,
}

impl<'a> Reply<'a> {
    pub fn to(workload: &'a Workload) -> Self {
        let (body, sources, delays) = Default::default();
        Self { workload, status: 0, body, searched: 0, sources, disorder: None, delays }
    }

    pub fn receive(&mut self, piece: &[u8]) {
        if self.workload.operation == Operation::Stream && self.searched > KEPT_BYTES {
            let kept = self.searched - KEPT_BYTES / 4;
            self.body.drain(..kept);
            self.searched -= kept;
        }
        self.body.extend_from_slice(piece);
        while let Some(found) = MARKS.find(&self.body[self.searched..]) {
            self.searched += found;
            // The rest of this one is in the next piece.
            let Some(text) = self.body.get(self.searched..self.searched + Mark::LENGTH) else { return };
            match Mark::read(text) {
                Some(mark) => self.count(mark),
                None => self.disorder = Some("an event's text is damaged".to_owned()),
            }
            self.searched += Mark::LENGTH;
        }
        self.searched = self.searched.max(self.body.len().saturating_sub(Mark::TAG.len()));
    }

    fn count(&mut self, mark: Mark) {
        let known = self.sources.iter().position(|(source, _)| *source == mark.source);
        let index = known.unwrap_or_else(|| {
            self.sources.push((mark.source, 0));
            self.sources.len() - 1
        });
        let next = &mut self.sources[index].1;
        // An Intugle client gets an artifact whole each time that it grows.
        let may_repeat = self.workload.client == Client::Intugle;
        if mark.number == *next {
            *next += 1;
            if mark.written > 0 {
                self.delays.push(Duration::from_micros(clock().saturating_sub(mark.written)));
            }
        } else if mark.number > *next || !may_repeat {
            self.disorder.get_or_insert_with(|| format!("event {} came in place of event {next}", mark.number));
        }
    }

    pub fn events(&self) -> u64 {
        self.sources.iter().map(|(_, next)| next).sum()
    }

    /// The process id of the agent, if the call has only one and an event came from it.
    pub fn sole_agent(&self) -> Option<u32> {
        self.sources.first().filter(|_| self.workload.sources == 1).map(|(source, _)| Mark::process(*source))
    }

    pub fn task_id(&self) -> Option<String> {
        let start = memmem::find(&self.body, TASK_PREFIX.as_bytes())?;
        String::from_utf8(self.body.get(start..start + TASK_ID_LENGTH)?.to_vec()).ok()
    }

    /// Whether the client was told that something went wrong.
    pub fn reports_failure(&self) -> bool {
        [r#""error":{"#, r#""failed""#, "TASK_STATE_FAILED"].iter().any(|text| self.has(text))
    }

    pub fn check_order(&self) -> Result<()> {
        self.disorder.as_ref().map_or(Ok(()), |disorder| Err(anyhow!("{disorder}")))
    }

    /// Judges the reply once it has ended.
    pub fn check(&self) -> Result<()> {
        self.judge().map_err(|flaw| {
            let end = String::from_utf8_lossy(&self.body[self.body.len().saturating_sub(1200)..]);
            anyhow!("a wrong reply: {flaw}. It ends with: {end}")
        })
    }

    fn judge(&self) -> Result<()> {
        ensure!(self.status == 200, "the status is {}", self.status);
        if let Some(missing) = shape(self.workload).iter().find(|text| !self.has(text)) {
            bail!("it lacks {missing}");
        }
        let Workload { operation, events, sources, .. } = self.workload;
        match operation {
            Operation::Send | Operation::Stream | Operation::Get => {
                self.check_order()?;
                let whole = self.sources.len() == *sources && self.sources.iter().all(|(_, next)| next == events);
                ensure!(whole, "{} events came, not {events} from each of {sources}", self.events());
            }
            Operation::List => {
                let tasks = memmem::find_iter(&self.body, COMPLETED).count();
                ensure!(tasks == PAGE_SIZE, "the page has {tasks} tasks");
            }
            Operation::Cancel | Operation::Scrape => {}
        }
        Ok(())
    }

    /// Parses what is kept of the body. This is too dear to do for every reply.
    pub fn check_syntax(&self) -> Result<()> {
        if self.workload.operation == Operation::Stream {
            let mut events = self.body.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
            events.try_for_each(|event| serde_json::from_slice::<serde_json::Value>(event).map(drop))?;
        } else if self.workload.operation != Operation::Scrape && self.workload.client != Client::Grpc {
            serde_json::from_slice::<serde_json::Value>(&self.body)?;
        }
        Ok(())
    }

    fn has(&self, text: &str) -> bool {
        memmem::find(&self.body, text.as_bytes()).is_some()
    }
}

/// What the end of a good reply holds.
fn shape(workload: &Workload) -> &'static [&'static str] {
    const ID: &str = r#""id":1"#;
    const V03_COMPLETED: &str = r#""state":"completed""#;
    match (workload.client, workload.operation) {
        (_, Operation::Scrape) => &["a2a_gateway_requests_total{"],
        (_, Operation::Get) => &[ID, COMPLETED],
        (_, Operation::Cancel) => &[ID, r#""state":"TASK_STATE_CANCELED""#],
        (_, Operation::List) => &[ID, r#""tasks":["#],
        (Client::V1, Operation::Send) => &[ID, r#""result":{"task":{"#, COMPLETED],
        (Client::V1, Operation::Stream) => &[ID, r#""result":{"statusUpdate":{"#, COMPLETED],
        (Client::V03, Operation::Send) => &[ID, r#""kind":"task""#, r#""kind":"text""#, V03_COMPLETED],
        (Client::V03, Operation::Stream) => &[ID, r#""kind":"status-update""#, r#""final":true"#, V03_COMPLETED],
        (Client::Intugle, _) => &[r#"{"type":"task.updated""#, V03_COMPLETED],
        (Client::Rest, Operation::Send) => &[r#"{"task":{"#, COMPLETED],
        (Client::Rest, Operation::Stream) => &[r#"data: {"statusUpdate":{"#, COMPLETED],
        // The second is `TaskStatus.state`, completed.
        (Client::Grpc, _) => &[TASK_PREFIX, "\x08\x03"],
    }
}

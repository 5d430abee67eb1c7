//! Tasks in memory, in no dialect: each sample has its own writer for them.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::fault::Fault;

const MAX_TASKS: usize = 20_000;
/// Of the requests that opened the tasks kept, since a task's history holds its request.
const MAX_REQUEST_BYTES: usize = 32 << 20;
/// Messages, and artifacts, in one task.
const MAX_ITEMS: usize = 100;

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Submitted,
    Working,
    InputRequired,
    Completed,
    Failed,
    Canceled,
}

impl State {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Submitted | Self::Working)
    }

    pub fn is_terminal(self) -> bool {
        !self.is_running() && self != Self::InputRequired
    }

    /// In snake_case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Submitted => "submitted",
            Self::Working => "working",
            Self::InputRequired => "input_required",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
        }
    }
}

#[derive(Clone)]
pub struct Status {
    pub state: State,
    pub text: Option<String>,
    pub message_id: String,
    pub at: Timestamp,
}

impl Status {
    fn now(state: State, text: Option<&str>) -> Self {
        Self { state, text: text.map(str::to_owned), message_id: new_id(), at: Timestamp::now() }
    }
}

#[derive(Clone)]
pub enum Part {
    Text(String),
    Link {
        url: String,
        name: &'static str,
        media_type: &'static str,
    },
    Inline {
        base64: &'static str,
        name: &'static str,
        media_type: &'static str,
    },
    Data(Value),
    /// Already in the sample's dialect.
    Verbatim(Value),
}

#[derive(Clone)]
pub struct Artifact {
    pub id: String,
    pub name: &'static str,
    pub parts: Vec<Part>,
    pub metadata: Value,
}

#[derive(Clone)]
pub enum Event {
    Opened(Box<Snapshot>),
    Status(Status),
    Artifact { artifact: Artifact, append: bool, last: bool },
}

/// Takes the place of an event when the connection is to break.
pub struct Crash;

/// Ends when the task stops running. Unbounded, because a scenario has only a handful of events.
pub type Events = mpsc::UnboundedReceiver<Result<Event, Crash>>;
type Listener = mpsc::UnboundedSender<Result<Event, Crash>>;

#[derive(Clone)]
pub struct Snapshot {
    pub id: String,
    pub context: String,
    pub status: Status,
    pub artifacts: Vec<Artifact>,
    /// The user's messages as they came.
    pub history: Vec<Value>,
}

impl Snapshot {
    pub fn recent(&self, length: Option<usize>) -> &[Value] {
        &self.history[length.map_or(0, |length| self.history.len().saturating_sub(length))..]
    }
}

pub struct Record {
    pub now: Snapshot,
    /// Webhook configurations by id, in the sample's dialect, each with what stops its deliveries.
    pub webhooks: Vec<(String, Value, DropGuard)>,
    /// Stops the scenario that is playing.
    pub turn: CancellationToken,
    streams: Vec<Listener>,
    /// Unlike streams, these outlast a question.
    watchers: Vec<Listener>,
}

impl Record {
    /// Follows the current turn, after a snapshot of the task if `opening`.
    pub fn stream(&mut self, opening: bool) -> Events {
        let (sender, events) = mpsc::unbounded_channel();
        if opening {
            sender.send(Ok(Event::Opened(Box::new(self.now.clone())))).ok();
        }
        if self.now.status.state.is_running() {
            self.streams.push(sender);
        } else {
            sender.send(Ok(Event::Status(self.now.status.clone()))).ok();
        }
        events
    }

    pub fn watch(&mut self) -> Events {
        let (sender, events) = mpsc::unbounded_channel();
        self.watchers.push(sender);
        events
    }

    pub fn begin_turn(&mut self, message: Value) {
        self.turn = CancellationToken::new();
        self.now.status = Status::now(State::Submitted, None);
        push_bounded(&mut self.now.history, message);
    }

    pub fn set_state(&mut self, state: State, text: Option<&str>) {
        self.now.status = Status::now(state, text);
        self.emit(&Event::Status(self.now.status.clone()));
        if !state.is_running() {
            self.streams.clear();
        }
        if state.is_terminal() {
            self.watchers.clear();
        }
    }

    pub fn add(&mut self, artifact: Artifact, append: bool, last: bool) {
        match self.now.artifacts.iter_mut().find(|known| known.id == artifact.id) {
            Some(known) if append => known.parts.extend(artifact.parts.iter().cloned()),
            Some(known) => *known = artifact.clone(),
            None => push_bounded(&mut self.now.artifacts, artifact.clone()),
        }
        self.emit(&Event::Artifact { artifact, append, last });
    }

    pub fn crash(&mut self) {
        for stream in self.streams.drain(..) {
            stream.send(Err(Crash)).ok();
        }
        self.set_state(State::Failed, Some("crashed on purpose"));
    }

    pub fn cancel(&mut self) -> Result<Snapshot, Fault> {
        if self.now.status.state.is_terminal() {
            return Err(Fault::NotCancelable);
        }
        self.turn.cancel();
        self.set_state(State::Canceled, None);
        Ok(self.now.clone())
    }

    fn emit(&mut self, event: &Event) {
        self.streams.retain(|stream| stream.send(Ok(event.clone())).is_ok());
        self.watchers.retain(|watcher| watcher.send(Ok(event.clone())).is_ok());
    }
}

fn push_bounded<T>(items: &mut Vec<T>, item: T) {
    if items.len() == MAX_ITEMS {
        items.remove(0);
    }
    items.push(item);
}

#[derive(Clone)]
pub struct Task(Arc<Mutex<Record>>);

impl Task {
    pub fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.lock().now.clone()
    }

    /// The task as it is when `events` ends.
    pub async fn settled(&self, mut events: Events) -> Result<Snapshot, Fault> {
        while let Some(event) = events.recv().await {
            event.map_err(|Crash| Fault::Crash)?;
        }
        Ok(self.snapshot())
    }
}

/// Forgets the oldest tasks first.
#[derive(Default)]
pub struct Tasks(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Task>,
    oldest_first: VecDeque<(String, usize)>,
    request_bytes: usize,
}

impl Tasks {
    pub fn create(&self, id: String, context: String, request_bytes: usize) -> Task {
        let status = Status::now(State::Submitted, None);
        let task = Task(Arc::new(Mutex::new(Record {
            now: Snapshot { id: id.clone(), context, status, artifacts: Vec::new(), history: Vec::new() },
            webhooks: Vec::new(),
            turn: CancellationToken::new(),
            streams: Vec::new(),
            watchers: Vec::new(),
        })));
        let mut table = self.0.lock();
        while (table.by_id.len() >= MAX_TASKS || table.request_bytes > MAX_REQUEST_BYTES)
            && let Some((oldest, bytes)) = table.oldest_first.pop_front()
        {
            table.by_id.remove(&oldest);
            table.request_bytes -= bytes;
        }
        table.by_id.insert(id.clone(), task.clone());
        table.oldest_first.push_back((id, request_bytes));
        table.request_bytes += request_bytes;
        task
    }

    pub fn find(&self, id: &str) -> Result<Task, Fault> {
        self.0.lock().by_id.get(id).cloned().ok_or(Fault::NoTask)
    }

    /// The task that a message continues, or a new one.
    pub fn open(&self, id: Option<&str>, context: Option<&str>, request_bytes: usize) -> Result<Task, Fault> {
        let Some(id) = id else {
            return Ok(self.create(new_id(), context.map_or_else(new_id, str::to_owned), request_bytes));
        };
        let task = self.find(id)?;
        let Snapshot { context: its_context, status, .. } = task.snapshot();
        if context.is_some_and(|context| context != its_context) {
            return Err(Fault::params("the task belongs to another context"));
        }
        if status.state != State::InputRequired {
            return Err(Fault::Unsupported("the task is not waiting for input"));
        }
        Ok(task)
    }

    pub fn all(&self) -> Vec<Task> {
        self.0.lock().by_id.values().cloned().collect()
    }
}

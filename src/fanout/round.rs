//! One turn of a group's task: which members are called, how their events are merged, and when it is over.

use std::sync::Arc;

use futures_util::Stream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Group,
    member::{self, Member, Report},
    roster::{Roster, Seat},
};
use crate::{
    agent::{Batch, Item},
    config::Strategy,
    net::Charge,
    protocol::{
        Dialect, Error, Operation, Reason,
        dialect::{Spelling, v1::V1, v03::state_name},
        fold::{self, Fold},
        json::Json,
        model::{ArtifactUpdate, Event, Ids, Message, Request, State, Status, StatusUpdate, Task},
        read::Reader,
    },
    store::{Change, decode, digest, encode},
    tasks::held::Turn,
    telemetry::metrics::METRICS,
};

const REPORTS_AT_ONCE: usize = 64;
/// How much of a member's reason for failing is kept in the task's metadata.
const MAX_ERROR_BYTES: usize = 500;

/// What a turn knows of a member beyond its seat.
struct Progress {
    stop: Option<CancellationToken>,
    /// Under `first` and `fallback`, its artifacts until it has won: an artifact cannot be taken back.
    held_back: Fold,
    memory: Charge,
    has_artifact: bool,
}

pub struct Round {
    group: Arc<Group>,
    turn: Turn,
    ids: Ids,
    roster: Roster,
    progress: Vec<Progress>,
    sender: mpsc::Sender<(usize, Report)>,
    reports: mpsc::Receiver<(usize, Report)>,
    batch: Batch,
    /// The roster has changed since it was last sent.
    is_changed: bool,
    new_contexts: Vec<Change>,
}

impl Round {
    pub fn new(group: Arc<Group>, turn: Turn, ids: Ids, roster: Roster) -> Self {
        let (sender, reports) = mpsc::channel(16);
        let progress = roster
            .seats
            .iter()
            .map(|_| Progress {
                stop: None,
                held_back: Fold::default(),
                memory: group.memory.open(),
                has_artifact: false,
            })
            .collect();
        Self {
            group,
            turn,
            ids,
            roster,
            progress,
            sender,
            reports,
            batch: Batch::new(),
            is_changed: true,
            new_contexts: Vec::new(),
        }
    }

    fn strategy(&self) -> Strategy {
        self.group.config.strategy
    }

    pub fn begin(&mut self) {
        let called = if self.strategy() == Strategy::Fallback { 1 } else { self.roster.seats.len() };
        (0..called).for_each(|seat| self.send_to(seat));
        let (status, metadata) = (Status::now(State::Submitted, None), Some(self.roster.metadata()));
        self.batch.push(Item::Event(Event::Task(Task { ids: self.ids.clone(), status, metadata, ..Task::default() })));
    }

    /// Gives the client's message to the member whose question it was shown.
    pub fn answer(&mut self) {
        self.roster.seats.iter().position(Seat::is_asking).into_iter().for_each(|seat| self.send_to(seat));
    }

    pub fn resume(&mut self) {
        for seat in 0..self.roster.seats.len() {
            match &self.roster.seats[seat] {
                idle if !idle.is_running() => {}
                Seat { task: Some(task), .. } => {
                    self.call(seat, Request::about(Operation::Subscribe, Some(task.clone())))
                }
                _ => self.take(seat, Report::Failed { error: member::interrupted(), may_have_run: true }),
            }
        }
    }

    fn send_to(&mut self, seat: usize) {
        let Seat { name, task, context, .. } = &self.roster.seats[seat];
        let ids = Ids { task: task.clone(), context: context.clone() };
        let mut request = Request { operation: Operation::Stream, ids, ..self.turn.call.request().clone() };
        (request.return_immediately, request.history_length) = (None, None);
        if let Some(message) = &mut request.message {
            // A member knows the group's earlier tasks by the ids of its own parts in them.
            let rosters = self.turn.references.iter().filter_map(|notes| decode::<Roster>(notes).ok());
            let seats = rosters.flat_map(|roster| roster.seats).filter(|other| other.name == *name);
            message.reference_task_ids = seats.filter_map(|seat| seat.task).collect();
        }
        self.call(seat, request);
    }

    fn call(&mut self, index: usize, request: Request) {
        let seat = &mut self.roster.seats[index];
        (seat.state, seat.question, self.is_changed) = (Some(State::Submitted), None, true);
        let Some(backend) = self.group.member(&seat.name).cloned() else {
            let error = Error::new(Reason::AgentNotFound, "It is no longer a member");
            return self.take(index, Report::Failed { error, may_have_run: false });
        };
        let stop = self.progress[index].stop.insert(self.turn.stop.child_token()).clone();
        let time = self.group.config.member_timeout.map_or(self.group.limits.timeout, |span| span.0);
        let refetches = self.strategy() != Strategy::All && request.ids.task.is_some();
        let (origin, reports) = (self.turn.call.origin.clone(), self.sender.clone());
        self.group.work.spawn(Member { seat: index, backend, origin, reports, stop, time, refetches }.run(request));
    }

    pub fn into_stream(mut self) -> impl Stream<Item = Result<Batch, Error>> {
        async_stream::stream! {
            let mut reports = Vec::new();
            loop {
                let last = self.verdict();
                let is_over = last.is_some();
                if !self.new_contexts.is_empty() {
                    // Without it a later message starts the member afresh, which is no reason to fail this one.
                    let _ = self.group.store.write(std::mem::take(&mut self.new_contexts)).await.map_err(Error::from);
                }
                self.report_roster(last);
                if !self.batch.is_empty() {
                    yield Ok(std::mem::take(&mut self.batch));
                }
                if is_over {
                    return;
                }
                self.reports.recv_many(&mut reports, REPORTS_AT_ONCE).await;
                for (seat, report) in reports.drain(..) {
                    self.take(seat, report);
                }
            }
        }
    }

    /// Ends the batch with the members' states if they have changed, on the task's `last` status if it has one.
    fn report_roster(&mut self, last: Option<Status>) {
        if !std::mem::take(&mut self.is_changed) && last.is_none() {
            return;
        }
        let metadata = Some(self.roster.metadata());
        match (last, self.batch.last_mut()) {
            (None, Some(Item::Event(Event::Task(_)))) => {}
            (None, Some(Item::Event(Event::Status(update)))) => update.metadata = metadata,
            (last, _) => {
                let status = last.unwrap_or_else(|| Status::now(State::Working, None));
                self.batch.push(Item::Event(Event::Status(StatusUpdate {
                    ids: self.ids.clone(),
                    status,
                    metadata,
                    ..Default::default()
                })));
            }
        }
        self.batch.push(Item::Notes(encode(&self.roster).into()));
    }

    fn take(&mut self, index: usize, report: Report) {
        if !self.roster.seats[index].is_running() {
            return;
        }
        match report {
            Report::Progress(ids, events) => {
                self.learn_ids(index, ids);
                events.into_iter().for_each(|event| self.take_event(index, event));
                let (size, limit) = (self.progress[index].held_back.size(), self.group.limits.task_size);
                let fits = if size > limit {
                    Err(fold::too_large(limit))
                } else {
                    self.progress[index].memory.resize(size).map_err(Error::from)
                };
                if let Err(error) = fits {
                    self.progress[index].stop.iter().for_each(CancellationToken::cancel);
                    self.take(index, Report::Failed { error, may_have_run: true });
                }
            }
            Report::Settled(status) => self.take_last_status(index, status),
            Report::Failed { error, may_have_run } => {
                self.roster.seats[index].may_have_run = may_have_run;
                self.end(index, State::Failed, Some(&error.message));
            }
            Report::Stopped => self.end(index, State::Canceled, None),
        }
    }

    fn learn_ids(&mut self, index: usize, ids: Ids) {
        let seat = &mut self.roster.seats[index];
        if let Some(context) = ids.context.filter(|_| seat.state == Some(State::Submitted)) {
            let (key, field) = (self.group.contexts_of(&self.turn.call, &self.ids), digest(&[seat.name.as_bytes()]));
            self.new_contexts.push(Change::put(key, &field, encode(&context), self.group.retention.lifetime()));
            seat.context = Some(context);
        }
        self.is_changed |= seat.task != ids.task || seat.state != Some(State::Working);
        (seat.task, seat.state) = (ids.task, Some(State::Working));
    }

    fn take_event(&mut self, index: usize, event: Event) {
        match event {
            Event::Artifact(update) if self.strategy() == Strategy::All => self.emit_artifact(index, update),
            Event::Artifact(_) => self.progress[index].held_back.apply(event),
            Event::Status(StatusUpdate { status: Status { message: Some(message), .. }, .. }) => {
                let status = Status::working_with(self.adopt(index, *message));
                self.batch.push(Item::Event(Event::status(self.ids.clone(), status)));
            }
            _ => {}
        }
    }

    fn take_last_status(&mut self, index: usize, status: Status) {
        let progress = &self.progress[index];
        let has_artifact = progress.has_artifact || !progress.held_back.task().artifacts.is_empty();
        let said = status.message.as_ref().map(|message| message.text()).filter(|text| !text.is_empty());
        match status.message.map(|message| *message) {
            Some(question) if status.state.is_interrupted() => {
                let question = self.adopt(index, question);
                self.roster.seats[index].question =
                    Some(Json::build(|out| V1::message(&question, out)).as_str().to_owned());
            }
            // Then the message is all that it has to show.
            Some(answer) if status.state == State::Completed && !has_artifact => {
                self.take_event(index, Event::whole_artifact(Ids::default(), answer.into()));
            }
            Some(message) => self.take_event(index, Event::status(Ids::default(), Status::working_with(message))),
            None => {}
        }
        let has_failed = status.state.is_terminal() && status.state != State::Completed;
        self.end(index, status.state, said.as_deref().filter(|_| has_failed));
        if status.state == State::Completed && self.strategy() != Strategy::All && !self.turn.stop.is_cancelled() {
            self.crown(index);
        }
    }

    fn end(&mut self, index: usize, state: State, error: Option<&str>) {
        let seat = &mut self.roster.seats[index];
        (seat.state, self.is_changed) = (Some(state), true);
        seat.error = error.map(|error| error[..error.floor_char_boundary(MAX_ERROR_BYTES)].to_owned());
        METRICS.fanout_members.with_label_values(&[&*self.group.name, state_name(state), &*seat.name]).inc();
    }

    /// Releases the winner's artifacts, and cancels the others without waiting for them.
    fn crown(&mut self, winner: usize) {
        for artifact in std::mem::take(&mut self.progress[winner].held_back).into_task().artifacts {
            self.emit_artifact(winner, ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() });
        }
        self.cancel_open_seats();
    }

    fn cancel_open_seats(&mut self) {
        for index in 0..self.roster.seats.len() {
            let seat = &self.roster.seats[index];
            if let Some(backend) = self.group.member(&seat.name).filter(|_| seat.is_asking()).cloned() {
                let (origin, task) = (self.turn.call.origin.clone(), seat.task.clone());
                self.group.work.spawn(async move { member::cancel(&backend, &origin, task).await });
            }
            if seat.is_open() {
                self.progress[index].stop.iter().for_each(CancellationToken::cancel);
                self.end(index, State::Canceled, None);
            }
        }
    }

    fn emit_artifact(&mut self, index: usize, mut update: ArtifactUpdate) {
        let artifact = &mut update.artifact;
        artifact.id = format!("{}:{}", self.roster.seats[index].name, artifact.id).into();
        artifact.metadata = self.signed(index, artifact.metadata.take());
        self.progress[index].has_artifact = true;
        self.batch.push(Item::Event(Event::Artifact(ArtifactUpdate { ids: self.ids.clone(), ..update })));
    }

    /// A member's message as one of the group's task.
    fn adopt(&self, index: usize, message: Message) -> Message {
        let id = message.id.as_ref().map(|id| format!("{}:{id}", self.roster.seats[index].name).into());
        let (task_id, context_id, metadata) =
            (self.ids.task.clone(), self.ids.context.clone(), self.signed(index, message.metadata.clone()));
        Message { id, task_id, context_id, metadata, reference_task_ids: Vec::new(), ..message }
    }

    fn signed(&self, index: usize, metadata: Option<Json>) -> Option<Json> {
        let member = Json::build(|out| {
            out.object(|out| out.key("fanOut").object(|out| out.key("member").word(&self.roster.seats[index].name)))
        });
        fold::merge(metadata, Some(member))
    }

    /// The task's last status for this turn, once no member is left to wait for or to try.
    fn verdict(&mut self) -> Option<Status> {
        if self.roster.seats.iter().any(Seat::is_running) {
            return None;
        }
        let completed = self.roster.seats.iter().filter(|seat| seat.has_completed()).count();
        let has_winner = completed > 0 && self.strategy() != Strategy::All;
        if self.turn.stop.is_cancelled() {
            self.cancel_open_seats();
            return Some(Status::now(State::Canceled, None));
        }
        let seats = &self.roster.seats;
        if let Some(asking) = seats.iter().find(|seat| seat.is_asking()) {
            let question = asking.question.clone().and_then(|json| Json::parse(json.into()).ok()?.document());
            let question = question.and_then(|document| Reader::of_agent(Dialect::V1).message(document.root()).ok());
            return Some(Status::now(asking.state.unwrap_or_default(), question));
        }
        if !has_winner
            && !seats.iter().any(|seat| seat.may_have_run)
            && let Some(untried) = seats.iter().position(|seat| seat.state.is_none())
        {
            self.send_to(untried);
            return self.verdict();
        }
        let missing =
            seats.iter().filter(|seat| !seat.has_completed()).filter_map(Seat::account).collect::<Vec<_>>().join("; ");
        let needed = self.group.config.min_success.map_or(1, usize::from);
        Some(match () {
            () if has_winner || missing.is_empty() => Status::now(State::Completed, None),
            () if completed >= needed => {
                Status::saying(State::Completed, &format!("Partial result. Missing: {missing}"))
            }
            () => Status::saying(
                State::Failed,
                &format!("{completed} of the {needed} required members completed. Missing: {missing}"),
            ),
        })
    }
}

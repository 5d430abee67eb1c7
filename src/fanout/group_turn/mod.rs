//! One turn of a group's task: which members are called, and when it is over.

mod merge;

use std::sync::Arc;

use futures_util::Stream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Group,
    member::{self, MemberRun, Report},
    roster::{Roster, Seat},
};
use crate::{
    agent::Frame,
    config::Strategy,
    net::Charge,
    protocol::{
        Dialect, Error, Operation, Reason,
        fold::Fold,
        json::Json,
        model::{Event, Ids, Request, State, Status, StatusUpdate, Task},
        read::Reader,
    },
    store::{Change, StoreError, decode, encode},
    tasks::held::{Turn, Update},
};

const REPORTS_AT_ONCE: usize = 64;

/// What a turn knows of a member beyond its seat.
struct MemberBuffer {
    stop: Option<CancellationToken>,
    /// Under `first` and `fallback`, its artifacts until it has won: an artifact cannot be taken back.
    held_back: Fold,
    memory: Charge,
    has_artifact: bool,
}

pub struct GroupTurn {
    group: Arc<Group>,
    turn: Turn,
    ids: Ids,
    roster: Roster,
    members: Vec<MemberBuffer>,
    sender: mpsc::Sender<(usize, Report)>,
    reports: mpsc::Receiver<(usize, Report)>,
    /// What is to go into the next update.
    events: Vec<Event>,
    /// The roster has changed since it was last sent.
    is_changed: bool,
    new_contexts: Vec<Change>,
}

impl GroupTurn {
    pub fn new(group: Arc<Group>, turn: Turn, ids: Ids, roster: Roster) -> Self {
        let (sender, reports) = mpsc::channel(16);
        let members = roster
            .seats
            .iter()
            .map(|_| MemberBuffer {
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
            members,
            sender,
            reports,
            events: Vec::new(),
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
        let status = Status::now(State::Submitted, None);
        let metadata = Some(self.roster.metadata());
        self.events.push(Event::Task(Task { ids: self.ids.clone(), status, metadata, ..Task::default() }));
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
                _ => self.take(seat, Report::Failed { error: member::lost_before_named(), may_have_run: true }),
            }
        }
    }

    fn send_to(&mut self, seat: usize) {
        let Seat { name, task, context, state, .. } = &self.roster.seats[seat];
        let ids = Ids { task: task.clone(), context: context.clone() };
        let mut request = Request { operation: Operation::Stream, ids, ..self.turn.call.request().clone() };
        request.return_immediately = None;
        request.history_length = None;
        // A member of a fallback that is tried late is asked what the others were, not given an answer meant for them.
        if let (None, Some(first)) = (state, &self.turn.first_message) {
            request.message = Some(Box::new(first.clone()));
        }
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
        seat.state = Some(State::Submitted);
        seat.question = None;
        self.is_changed = true;
        let Some(backend) = self.group.member(&seat.name).cloned() else {
            let error = Error::new(Reason::AgentNotFound, "It is no longer a member");
            return self.take(index, Report::Failed { error, may_have_run: false });
        };
        let stop = self.members[index].stop.insert(self.turn.stop.child_token()).clone();
        let time = self.group.config.member_timeout.map_or(self.group.limits.timeout, |span| span.0);
        let refetches = self.strategy() != Strategy::All && request.ids.task.is_some();
        let origin = self.turn.call.origin.clone();
        let reports = self.sender.clone();
        self.group.work.spawn(MemberRun { seat: index, backend, origin, reports, stop, time, refetches }.run(request));
    }

    pub fn into_updates(mut self) -> impl Stream<Item = Result<Update, Error>> {
        async_stream::stream! {
            let mut reports = Vec::new();
            loop {
                let last = self.verdict();
                let is_over = last.is_some();
                if !self.new_contexts.is_empty() {
                    // Without it a later message starts the member afresh, which is no reason to fail this one.
                    let _ = self.group.store.write(std::mem::take(&mut self.new_contexts)).await.inspect_err(StoreError::count);
                }
                let notes = self.report_roster(last);
                if !self.events.is_empty() || notes.is_some() {
                    yield Ok(Update { frames: Frame::batch(self.events.drain(..)), notes });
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

    /// If the roster has changed or the turn has its `last` status, puts the members' states on a trailing status
    /// event, and gives the roster to be stored.
    fn report_roster(&mut self, last: Option<Status>) -> Option<bytes::Bytes> {
        if !std::mem::take(&mut self.is_changed) && last.is_none() {
            return None;
        }
        let metadata = Some(self.roster.metadata());
        match (last, self.events.last_mut()) {
            (None, Some(Event::Task(_))) => {}
            (None, Some(Event::Status(update))) => update.metadata = metadata,
            (last, _) => {
                let status = last.unwrap_or_else(|| Status::now(State::Working, None));
                let update = StatusUpdate { ids: self.ids.clone(), status, metadata, ..Default::default() };
                self.events.push(Event::Status(update));
            }
        }
        Some(encode(&self.roster).into())
    }

    fn cancel_open_seats(&mut self) {
        for index in 0..self.roster.seats.len() {
            let seat = &self.roster.seats[index];
            if let Some(backend) = self.group.member(&seat.name).filter(|_| seat.is_asking()).cloned() {
                let origin = self.turn.call.origin.clone();
                let task = seat.task.clone();
                self.group.work.spawn(async move { member::cancel(&backend, &origin, task).await });
            }
            if seat.is_open() {
                self.members[index].stop.iter().for_each(CancellationToken::cancel);
                self.end(index, State::Canceled, None);
            }
        }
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
        // The next member is tried only if none before it may have done the work. One that failed its task has not.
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

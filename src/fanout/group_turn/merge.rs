//! Merges what members report into the events of the group's task.

use tokio_util::sync::CancellationToken;

use super::GroupTurn;
use crate::{
    config::Strategy,
    fanout::{MemberContext, member::Report},
    protocol::{
        Error,
        dialect::{Spelling, v1::V1},
        fold,
        json::Json,
        model::{ArtifactUpdate, Event, Ids, Message, State, Status, StatusUpdate},
        overlay,
    },
    store::{Change, digest, encode},
    telemetry::metrics::METRICS,
};

/// How much of a member's reason for failing is kept in the task's metadata.
const MAX_ERROR_BYTES: usize = 500;

impl GroupTurn {
    pub(super) fn take(&mut self, index: usize, report: Report) {
        if !self.roster.seats[index].is_running() {
            return;
        }
        match report {
            Report::Events(ids, events) => {
                self.learn_ids(index, ids);
                events.into_iter().for_each(|event| self.take_event(index, event));
                let size = self.members[index].held_back.size();
                let limit = self.group.limits.task_size;
                let fits = if size > limit {
                    Err(fold::too_large(limit))
                } else {
                    self.members[index].memory.resize(size).map_err(Error::from)
                };
                if let Err(error) = fits {
                    self.members[index].stop.iter().for_each(CancellationToken::cancel);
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
            let key = self.group.contexts_of(&self.turn.call, &self.ids);
            let field = digest(&[seat.name.as_bytes()]);
            let record = encode(&MemberContext { id: context.clone(), caller: Some(*self.turn.call.caller()) });
            self.new_contexts.push(Change::put(key, &field, record, self.group.context_retention.lifetime()));
            seat.context = Some(context);
        }
        self.is_changed |= seat.task != ids.task || seat.state != Some(State::Working);
        seat.task = ids.task;
        seat.state = Some(State::Working);
    }

    fn take_event(&mut self, index: usize, event: Event) {
        match event {
            Event::Artifact(update) if self.strategy() == Strategy::All => self.emit_artifact(index, update),
            Event::Artifact(_) => self.members[index].held_back.apply(event),
            Event::Status(StatusUpdate { status: Status { message: Some(message), .. }, .. }) => {
                let status = Status::working_with(self.adopt(index, *message));
                self.events.push(Event::status(self.ids.clone(), status));
            }
            _ => {}
        }
    }

    fn take_last_status(&mut self, index: usize, status: Status) {
        let member = &self.members[index];
        let has_artifact = member.has_artifact || member.held_back.has_artifacts();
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
            self.declare_winner(index);
        }
    }

    pub(super) fn end(&mut self, index: usize, state: State, error: Option<&str>) {
        let seat = &mut self.roster.seats[index];
        seat.state = Some(state);
        self.is_changed = true;
        seat.error = error.map(|error| error[..error.floor_char_boundary(MAX_ERROR_BYTES)].to_owned());
        METRICS.fanout_members.with_label_values(&[&*self.group.name, state.name(), &*seat.name]).inc();
    }

    /// Releases the winner's artifacts, and cancels the others without waiting for them.
    fn declare_winner(&mut self, winner: usize) {
        for artifact in std::mem::take(&mut self.members[winner].held_back).into_task().artifacts {
            self.emit_artifact(winner, ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() });
        }
        self.cancel_open_seats();
    }

    fn emit_artifact(&mut self, index: usize, mut update: ArtifactUpdate) {
        let artifact = &mut update.artifact;
        artifact.id = format!("{}:{}", self.roster.seats[index].name, artifact.id).into();
        artifact.metadata = self.tagged_with_member(index, artifact.metadata.take());
        self.members[index].has_artifact = true;
        self.events.push(Event::Artifact(ArtifactUpdate { ids: self.ids.clone(), ..update }));
    }

    /// A member's message as one of the group's task.
    fn adopt(&self, index: usize, message: Message) -> Message {
        let id = message.id.as_ref().map(|id| format!("{}:{id}", self.roster.seats[index].name).into());
        let task_id = self.ids.task.clone();
        let context_id = self.ids.context.clone();
        let metadata = self.tagged_with_member(index, message.metadata.clone());
        Message { id, task_id, context_id, metadata, reference_task_ids: Vec::new(), ..message }
    }

    fn tagged_with_member(&self, index: usize, metadata: Option<Json>) -> Option<Json> {
        let member = Json::build(|out| {
            out.object(|out| out.key("fanOut").object(|out| out.key("member").word(&self.roster.seats[index].name)))
        });
        overlay::merge(metadata, member)
    }
}

//! Subscribes to a 0.3 agent's task, and merges the task into the start of its stream.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};

use super::Emulation;
use crate::{
    agent::{Agent, Answer, Batch, Call, Frame, Payload, Placement},
    protocol::{
        Error, Operation, Reason,
        model::{Event, Task},
    },
};

const MAX_EARLY_FRAMES: usize = 10_000;

impl Emulation {
    /// A 0.3 subscription has no opening task, so the gateway gets one. It subscribes first, to miss nothing.
    ///
    /// A 0.3 agent has no stream for a task between turns (the official server calls it not found), so that is polled.
    pub(super) async fn subscribe(self: Arc<Self>, call: Call) -> Result<Answer, Error> {
        let mut get = call.related(Operation::Get, call.ids().task.clone());
        let is_passthrough = self.remote.keeps_bytes(&call);
        let mut answer = match self.remote.clone().perform(call).await {
            Err(error) if error.reason == Reason::TaskNotFound => {
                return self.follow(get.clone(), self.remote.clone().perform(get).await?, true);
            }
            answer => answer?,
        };
        let feed = match &mut answer.payload {
            Payload::Stream(feed) if !is_passthrough => feed,
            _ => return Ok(answer),
        };
        get.placement = Placement::on(answer.replica);
        let task = self.remote.clone().perform(get.clone()).await?.into_task()?;
        let mut early = Batch::new();
        let mut ending = None;
        while ending.is_none()
            && early.len() < MAX_EARLY_FRAMES
            && let Some(next) = feed.next().now_or_never()
        {
            match next {
                Some(Ok(batch)) => early.extend(batch),
                ended => ending = Some(ended),
            }
        }
        let has_events = early.iter().any(|frame| frame.event().is_some());
        let has_no_stream = matches!(&ending, Some(Some(Err(error))) if error.reason == Reason::TaskNotFound);
        let is_over = task.status.state.is_terminal();
        if task.status.state.is_interrupted() || (!has_events && (is_over || has_no_stream)) {
            return self.follow(get, Answer { payload: Answer::of_task(task).payload, ..answer }, true);
        }
        let opening = open_with(task, early);
        let rest = ending.flatten().filter(|_| !is_over);
        Ok(answer.map_feed(|feed| {
            stream::iter([Ok(opening)]).chain(stream::iter(rest)).chain(feed.take(if is_over { 0 } else { usize::MAX }))
        }))
    }
}

/// The task, and then the frames that arrived while it was fetched, less the chunks that it already has.
fn open_with(task: Task, mut early: Batch) -> Batch {
    if task.status.state.is_terminal() {
        early.clear();
    }
    if early.iter().find_map(Frame::event).is_some_and(|first| matches!(first, Event::Task(_))) {
        return early;
    }
    for artifact in &task.artifacts {
        let chunk_of = |frame: &Frame| match frame.event() {
            Some(Event::Artifact(update)) if update.artifact.id == artifact.id => {
                Some((update.append, update.artifact.parts.clone()))
            }
            _ => None,
        };
        let mut appended = Vec::new();
        let mut repeated = 0;
        for (count, (_, parts)) in early.iter().filter_map(chunk_of).take_while(|(append, _)| *append).enumerate() {
            appended.extend(parts);
            if artifact.parts.ends_with(&appended) {
                repeated = count + 1;
            }
        }
        early.retain(|frame| {
            let is_repeat = repeated > 0 && chunk_of(frame).is_some();
            repeated -= usize::from(is_repeat);
            !is_repeat
        });
    }
    early.insert(0, Event::Task(task).into());
    early
}

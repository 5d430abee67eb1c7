//! One member's part in a turn. It runs by itself, so that it can cancel its agent's task after the group is done.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    agent::{Answer, Backend, Call, Feed, Frame, Origin},
    protocol::{
        Error, Operation, Reason, fold,
        model::{Event, Id, Ids, Request, State, Status},
        progress::Progress,
    },
};

pub const CANCEL_TIME: Duration = Duration::from_secs(5);
/// How long a member that is no longer wanted is given to name its task, so that it can be cancelled.
const NAMING_TIME: Duration = Duration::from_secs(60);
const DRAIN_TIME: Duration = Duration::from_millis(200);

pub enum Report {
    /// Status and artifact updates only, under the member's own ids.
    Events(Ids, Vec<Event>),
    Settled(Status),
    Failed {
        error: Error,
        may_have_run: bool,
    },
    Stopped,
}

pub struct MemberRun {
    pub seat: usize,
    pub backend: Backend,
    pub origin: Arc<Origin>,
    pub reports: mpsc::Sender<(usize, Report)>,
    pub stop: CancellationToken,
    pub time: Duration,
    /// Its artifacts from earlier turns were held back and not kept, so on completing it must fetch them.
    pub refetches: bool,
}

/// Cancels a member's task. There is nothing more to do about one that will not be cancelled.
pub async fn cancel(backend: &Backend, origin: &Arc<Origin>, task: Option<Id>) {
    if task.is_some() {
        let _ = timeout(CANCEL_TIME, perform(backend, origin, Request::about(Operation::Cancel, task))).await;
    }
}

async fn perform(backend: &Backend, origin: &Arc<Origin>, request: Request) -> Result<Answer, Error> {
    let call = Call::new(Box::new(request), origin.clone(), backend.profile().await?, None);
    backend.agent.clone().perform(call).await
}

impl MemberRun {
    /// Sends a message, or subscribes to the task that a lost turn left running.
    pub async fn run(self, request: Request) {
        let mut ids = request.ids.clone();
        let is_resumed = request.operation == Operation::Subscribe;
        let mut feed = self.open(request);
        let outcome = tokio::select! {
            biased;
            outcome = self.follow(&mut feed, &mut ids, is_resumed) => Some(outcome),
            () = self.stop.cancelled() => None,
            () = self.reports.closed() => return,
            () = tokio::time::sleep(self.time) => Some(Err(Error::timed_out(self.time))),
        };
        match outcome {
            Some(Ok(status)) => {
                let is_asking = status.state.is_interrupted();
                if !self.report(Report::Settled(status)).await && is_asking && self.stop.is_cancelled() {
                    cancel(&self.backend, &self.origin, ids.task).await;
                }
                let _ = timeout(DRAIN_TIME, feed.count()).await;
            }
            Some(Err(error)) => {
                let was_refused = error.unsent || (error.agent.is_some() && error.reason != Reason::AgentTimeout);
                let may_have_run = ids.task.is_some() || !was_refused;
                self.report(Report::Failed { error, may_have_run }).await;
                self.cancel(feed, ids).await;
            }
            None if ids.task.is_some() => {
                self.cancel(feed, ids).await;
                self.report(Report::Stopped).await;
            }
            None => {
                self.report(Report::Stopped).await;
                self.cancel(feed, ids).await;
            }
        }
    }

    async fn report(&self, report: Report) -> bool {
        self.reports.send((self.seat, report)).await.is_ok()
    }

    /// The call is made inside the stream, so that `cancel` can go on polling it to learn the task's id.
    fn open(&self, request: Request) -> Feed {
        let backend = self.backend.clone();
        let origin = self.origin.clone();
        let opening = async move {
            let get = (request.operation == Operation::Subscribe)
                .then(|| Request::about(Operation::Get, request.ids.task.clone()));
            let opened = async {
                let mut feed = perform(&backend, &origin, request).await?.payload.into_feed();
                let first = feed.next().await.transpose()?;
                Ok(futures_util::stream::iter(first.map(Ok)).chain(feed).boxed())
            };
            match (opened.await, get) {
                // A task that finished while nobody followed it can no longer be subscribed to.
                (Err(_), Some(get)) => Ok(perform(&backend, &origin, get).await?.payload.into_feed()),
                (opened, _) => opened,
            }
        };
        futures_util::stream::once(opening)
            .flat_map(|feed| feed.unwrap_or_else(|error| futures_util::stream::iter([Err(error)]).boxed()))
            .fuse()
            .boxed()
    }

    /// Reports the member's events as they come, and gives the status in which its task settled.
    async fn follow(&self, feed: &mut Feed, ids: &mut Ids, is_resumed: bool) -> Result<Status, Error> {
        let mut progress = Progress::default();
        let mut last = None;
        let mut has_ended = false;
        while !has_ended && let Some(batch) = feed.next().await {
            let mut events = Vec::new();
            for event in batch?.into_iter().filter_map(Frame::into_event) {
                let (task, context) = event.ids();
                ids.fill_from(&Ids { task: task.cloned(), context: context.cloned() });
                progress.note(&event);
                // A subscription's opening task is the task as it is now, so it needs nothing after it.
                has_ended |= progress.has_ended() || (is_resumed && progress.may_end());
                match event {
                    Event::Message(message) if !progress.has_task() && last.is_none() => {
                        events.push(Event::whole_artifact(Ids::default(), message.into()));
                        last = Some(Status::now(State::Completed, None));
                    }
                    Event::Message(message) => {
                        events.push(Event::status(Ids::default(), Status::working_with(message)))
                    }
                    Event::Task(task) => {
                        last = Some(task.status.clone());
                        let unfolded = fold::unfold(task).into_iter();
                        events.extend(unfolded.filter(|event| !event.state().is_some_and(State::is_settled)));
                    }
                    Event::Status(update) if update.status.state.is_settled() => last = Some(update.status),
                    update => events.push(update),
                }
            }
            if progress.has_task() || has_ended {
                self.report(Report::Events(ids.clone(), events)).await;
            }
        }
        let status = last
            .filter(|status| status.state.is_settled())
            .ok_or_else(|| Error::broke_off("the stream ended early"))?;
        if self.refetches && status.state == State::Completed && ids.task.is_some() {
            let task = perform(&self.backend, &self.origin, Request::about(Operation::Get, ids.task.clone()))
                .await?
                .into_task()?;
            let artifacts = task.artifacts.into_iter().map(|artifact| Event::whole_artifact(Ids::default(), artifact));
            self.report(Report::Events(ids.clone(), artifacts.collect())).await;
        }
        Ok(status)
    }

    async fn cancel(&self, mut feed: Feed, mut ids: Ids) {
        let naming = async {
            while ids.task.is_none()
                && let Some(Ok(batch)) = feed.next().await
            {
                let mut events = batch.iter().filter_map(Frame::event);
                if events.clone().any(|event| event.state().is_some_and(State::is_terminal)) {
                    return;
                }
                ids.task = events.find_map(|event| event.ids().0.cloned());
            }
        };
        let _ = timeout(NAMING_TIME, naming).await;
        cancel(&self.backend, &self.origin, ids.task).await;
        // A cancelled task's stream ends, and its connection then serves the next call.
        tokio::spawn(timeout(DRAIN_TIME, feed.count()));
    }
}

pub fn lost_before_named() -> Error {
    Error::new(Reason::AgentBrokeOff, "The gateway stopped before the member had named its task")
}

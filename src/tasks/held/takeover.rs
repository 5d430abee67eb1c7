//! Taking a turn over from a gateway that is gone.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    Held, Holder, Turn,
    holder::Whereabouts,
    run::{NewRun, Run},
    running::RunningTurn,
    stored::Saved,
};
use crate::{
    agent::{Backend, Call, Caller, Origin, Placement},
    protocol::{Error, Operation, model::Request},
    store::{decode, now},
};

impl Holder {
    /// Takes over each task whose gateway is gone, but for those that must wait for their caller's token.
    pub async fn adopt_orphans(&self, find: impl Fn(&str) -> Option<(Arc<Held>, Backend)>) -> Result<(), Error> {
        for (work, about) in self.leases.lapsed().await? {
            let whereabouts = decode::<Whereabouts>(&about).ok();
            let known = whereabouts
                .and_then(|at| Some((find(&at.agent).filter(|(held, _)| !held.producer.needs_token())?, at)));
            let Some(((held, backend), Whereabouts { agent, caller, task })) = known else {
                // Nothing can be done for it from here. Its caller's next read takes it over.
                if let Some(lease) = self.leases.acquire(work, about).await? {
                    lease.release().await;
                }
                continue;
            };
            let Some(profile) = backend.about.profile() else { continue };
            let request = Request::about(Operation::Subscribe, Some(task));
            let mut call = Call::new(Box::new(request), Origin::background(Caller::named(&caller)), profile, None);
            call.observers = backend.observers(*call.caller());
            if let Err(cause) = held.take_over(call).await {
                tracing::warn!(event = "takeover_failed", %agent, %cause);
            }
        }
        Ok(())
    }
}

impl Held {
    /// Picks up the call's task where its producer allows that, and otherwise fails it, with the reason.
    pub(super) async fn take_over(self: &Arc<Self>, mut call: Call) -> Result<(), Error> {
        let stored_task = self.stored_task_of(&call);
        if self.holder.running_turn(&stored_task.key).is_some() {
            return Ok(());
        }
        let Some(lease) = self.holder.leases.acquire(stored_task.key.digest, self.whereabouts(&call)).await? else {
            return Ok(());
        };
        let fenced = async {
            let Some(saved) = stored_task.load().await?.filter(|saved| saved.head.is_running()) else {
                return Ok(None);
            };
            // Batches after a gap are not in `saved`, so their numbers must not come again.
            let next = saved.next.max(now() as u64);
            stored_task.rewrite(Saved { next, ..saved.clone() }, saved.head).await
        };
        let saved = match fenced.await {
            Ok(Some(saved)) => saved,
            nothing => {
                lease.release().await;
                return Ok(nothing.map(drop)?);
            }
        };
        call.edit().operation = Operation::Cancel;
        call.placement = Placement::on(saved.head.replica);
        call.session = saved.head.session.clone();
        let stop = CancellationToken::new();
        let turn = Turn {
            call: call.clone(),
            notes: saved.notes.clone(),
            first_message: saved.task.first_message(),
            references: Vec::new(),
            stop: stop.clone(),
        };
        let updates = self.producer.resume(turn, &saved.task);
        let mut run = Run::new(NewRun {
            held: self.clone(),
            cancel: call,
            running: RunningTurn::new(saved, stop),
            lease,
            first_term: None,
            passthrough_client: None,
        });
        match updates {
            Some(updates) => drop(self.holder.work.spawn(run.drive(updates))),
            None => {
                let why = "The gateway that held this task stopped, and the agent cannot take its stream up again";
                // In a task of its own, so that a reader who leaves cannot strand it half settled.
                let _ = self.holder.work.spawn(async move { run.abandon(why).await }).await;
            }
        }
        Ok(())
    }
}

//! Taking a turn over from a gateway that is gone.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Held, Turn, holder::Live, journal::Saved, run::Run};
use crate::{
    agent::{Call, Placement},
    protocol::{Error, Operation},
    store::now,
};

impl Held {
    /// Picks up the call's task where its engine allows that, and otherwise fails it, with the reason.
    pub(super) async fn take_over(self: &Arc<Self>, mut call: Call) -> Result<(), Error> {
        let journal = self.journal_of(&call);
        if self.holder.live(&journal.key).is_some() {
            return Ok(());
        }
        let Some(lease) = self.holder.leases.acquire(journal.key.digest, self.whereabouts(&call)).await? else {
            return Ok(());
        };
        let fenced = async {
            let Some(saved) = journal.load().await?.filter(|saved| saved.head.is_running()) else { return Ok(None) };
            // Batches after a gap are not in `saved`, so their numbers must not come again.
            let next = saved.next.max(now() as u64);
            journal.rewrite(Saved { next, ..saved.clone() }, saved.head).await
        };
        let saved = match fenced.await {
            Ok(Some(saved)) => saved,
            nothing => {
                lease.release().await;
                return Ok(nothing.map(drop)?);
            }
        };
        call.edit().operation = Operation::Cancel;
        (call.placement, call.session) = (Placement::on(saved.head.replica), saved.head.session.clone());
        let stop = CancellationToken::new();
        let turn = Turn {
            call: call.clone(),
            notes: saved.notes.clone(),
            first_message: saved.task.first_message(),
            references: Vec::new(),
            stop: stop.clone(),
        };
        let feed = self.engine.resume(turn, &saved.task);
        let mut run = Run::new(self.clone(), call, Live::new(saved, stop), lease, None, None);
        match feed {
            Some(feed) => drop(self.holder.work.spawn(run.drive(feed))),
            None => {
                let why = "The gateway that held this task stopped, and the agent cannot take its stream up again";
                // In a task of its own, so that a reader who leaves cannot strand it half settled.
                let _ = self.holder.work.spawn(async move { run.abandon(why).await }).await;
            }
        }
        Ok(())
    }
}

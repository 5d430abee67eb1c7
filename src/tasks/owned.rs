//! The layer that keeps each task and context to its caller, and each follow-up to its replica.

use std::sync::Arc;

use super::{
    Ledger, cache_ids,
    claims::{Claim, Namespace, derive},
    contexts::{Context, Meaning},
    list,
    recorder::{Known, Recorder, Rename},
};
use crate::{
    agent::{Agent, Call, Observers, Pending, Placement, Reading},
    config::ClientContexts,
    protocol::{
        Error, Operation, Reason,
        dialect::cache,
        model::{Id, detach, mint_id},
    },
    store::{Digest, task_rows::TaskRecord},
    telemetry::metrics::AgentMetrics,
    upstream::Remote,
};

#[derive(Clone, Copy)]
pub struct Rules {
    /// The gateway checks ownership, rather than the agent.
    pub checks: bool,
    pub has_sessions: bool,
}

pub struct Owned {
    pub inner: Arc<dyn Agent>,
    pub ledger: Arc<Ledger>,
    pub rules: Rules,
    /// Chooses a new context's replica. A group has none.
    pub remote: Option<Arc<Remote>>,
    pub metrics: Arc<AgentMetrics>,
}

impl Agent for Owned {
    fn perform(self: Arc<Self>, mut call: Call) -> Pending {
        if call.operation() == Operation::List {
            return Box::pin(list::page(self, call));
        }
        Box::pin(async move {
            let known = self.admit(&mut call).await.map_err(Error::unsent)?;
            self.pass_on(call, known).await
        })
    }

    fn watch(self: Arc<Self>, observers: &mut Observers) {
        observers.add(Recorder::new(self.ledger.clone(), self.metrics.clone(), None));
        self.inner.clone().watch(observers);
    }
}

impl Owned {
    /// Checks every id that the call names.
    async fn admit(&self, call: &mut Call) -> Result<Known, Error> {
        let sends = call.operation().sends_message();
        if sends && call.ids().task.is_none() {
            self.ledger.store.has_room()?;
        }
        let references = call.request().message.iter().any(|message| !message.reference_task_ids.is_empty());
        let names_any =
            *call.ids() != Default::default() || references || call.origin.headers.contains_key(cache::HEADER);
        let mut known = if names_any { Box::pin(self.check(call)).await? } else { Known::default() };
        known.is_new_turn = sends;
        known.is_new_task = sends && !names_any && call.request().push.is_none();
        Ok(known)
    }

    /// Sends a call that has been checked to where it must go, and records what comes back.
    pub(super) fn pass_on(&self, mut call: Call, mut known: Known) -> Pending {
        let sends = call.operation().sends_message();
        known.caller = Some(call.origin.caller.clone());
        if known.renames().next().is_some() || known.unmade_name.is_some() {
            call.reading = call.reading.max(Reading::EveryEvent);
            call.has_named_context = true;
        }
        if sends
            && call.ids().context.is_none()
            && call.profile.description.agents.need_context
            && let Some(context) = known.task.as_ref().and_then(|task| task.context.clone())
        {
            call.edit().ids.context = Some(context);
        }
        let claim = known.context.as_ref().map(|context| &context.claim);
        call.placement = match (known.task.as_ref().and_then(|task| task.replica), claim) {
            (Some(replica), _) => Placement::Pinned(replica),
            (_, Some(&Claim { replica: Some(replica), is_placed: false, .. })) => Placement::Preferred(replica),
            (_, claim) => Placement::on(claim.and_then(|claim| claim.replica)),
        };
        if self.rules.has_sessions {
            let of_task = known.task.as_ref().and_then(|task| task.session.clone());
            known.session = of_task.or(claim.and_then(|claim| claim.session.clone())).or_else(|| Some(mint_id()));
            call.session.clone_from(&known.session);
        }
        call.observers.add(Recorder::new(self.ledger.clone(), self.metrics.clone(), Some(known)));
        if sends && self.rules.checks && call.profile.description.agents.hand_out_cache_ids {
            call.observers.add(cache_ids::HandedOut::new(self.ledger.clone(), &call));
        }
        self.inner.clone().perform(call)
    }

    async fn check(&self, call: &mut Call) -> Result<Known, Error> {
        let caller = *call.caller();
        let sends = call.operation().sends_message();
        let mut known = Known::default();
        if let Some(task) = &call.ids().task {
            known.task = self.task(&caller, task).await?;
        }
        for reference in call.request().message.iter().flat_map(|message| &message.reference_task_ids) {
            self.task(&caller, reference).await?;
        }
        let named = call.ids().context.as_ref().map(detach);
        let of_task = known.task.as_ref().and_then(|task| {
            let id = task.context.clone()?;
            named.as_ref().is_none_or(|named| *named == id || Some(named) == task.context_name.as_ref()).then_some(id)
        });
        match (of_task, named) {
            // The context of one's own task is one's own to continue in, whoever else the agent gave it to.
            (Some(id), _) => {
                call.rename_context(&id);
                if sends {
                    let standing = self.ledger.claims.standing(&caller, Namespace::Context, &id).await?;
                    known.context = standing.own.map(|claim| Context { id, claim });
                }
            }
            (None, Some(name)) => self.enter_context(call, name, &mut known).await?,
            (None, None) => {}
        }
        // Some clients answer a question with only the context, which most agents would take for a new task.
        if let Some(waiting) = known.context.as_ref().and_then(|context| context.claim.waiting.as_ref())
            && sends
            && call.continues_by_context()
            && known.task.is_none()
            && !call.profile.description.agents.need_context
            && let Some(task) = self.ledger.owned(&caller, waiting).await?.filter(|task| task.state.is_interrupted())
        {
            call.edit().ids.task = Some(task.id.clone());
            known.task = Some(task);
        }
        // A group leaves a private cache id to its members, or it would be derived twice.
        if self.rules.checks && (self.remote.is_some() || !self.ledger.claims.are_private()) {
            cache_ids::admit(&self.ledger.claims, call, starts_work(call)).await?;
        }
        Ok(known)
    }

    async fn task(&self, caller: &Digest, task: &str) -> Result<Option<TaskRecord>, Error> {
        if !self.rules.checks {
            return Ok(self.ledger.recorded(caller, task).await?);
        }
        self.ledger.owned(caller, task).await?.map(Some).ok_or_else(Error::task_not_found)
    }

    /// Puts in the call the context that its caller means by `name`.
    async fn enter_context(&self, call: &mut Call, name: Id, known: &mut Known) -> Result<(), Error> {
        let claims = &self.ledger.claims;
        let caller = *call.caller();
        let mut meaning = claims.meaning(&caller, &name).await?;
        if claims.are_private() && call.profile.description.agents.make_contexts && call.operation().sends_message() {
            let derived = derive(&caller, Namespace::Context, &name);
            if !matches!(&meaning, Meaning::Own(context) if context.id != derived) {
                call.edit().ids.context = None;
                known.unmade_name = Some(name);
                return Ok(());
            }
        }
        let takes_new = claims.client_contexts != ClientContexts::OnlyMade;
        if let Meaning::Unused(id) = &meaning
            && takes_new
            && starts_work(call)
        {
            // Before the call, so that two at once go to one replica, and a notification finds the client's name.
            let claim = Claim {
                replica: self.remote.as_ref().and_then(|remote| remote.next_replica()),
                session: self.rules.has_sessions.then(mint_id),
                name: Some(name.clone()).filter(|name| name != id),
                ..Claim::default()
            };
            meaning = Meaning::of(id.clone(), claims.claim(&caller, Namespace::Context, id, claim).await?);
        }
        let id = match meaning {
            Meaning::Own(context) => known.context.insert(context).id.clone(),
            Meaning::Unused(id) if takes_new => id,
            _ if !self.rules.checks => return Ok(()),
            _ => {
                let message = "The contextId is not available: leave it out to start a new context";
                return Err(Error::new(Reason::ContextRefused, message));
            }
        };
        if id != name {
            call.rename_context(&id);
            known.renamed = Some(Rename { id, name });
        }
        Ok(())
    }
}

/// What starts no work takes no name, or a token that may only read could lock others out.
fn starts_work(call: &Call) -> bool {
    call.operation().sends_message() || call.operation() == Operation::Extension
}

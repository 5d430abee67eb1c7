//! The layer that keeps each task and context to its caller, and each follow-up to its replica.

use std::sync::Arc;

use super::{
    Ledger,
    ledger::{ContextRecord, Namespace, Standing, TaskRecord},
    list,
    recorder::{Known, Recorder},
};
use crate::{
    agent::{Agent, Call, Observers, Pending, Placement},
    protocol::{
        Error, Operation, Reason,
        dialect::cache,
        model::{detach, mint_id},
    },
    store::Digest,
    telemetry::metrics::AgentMetrics,
    upstream::Remote,
};

#[derive(Clone, Copy)]
pub struct Rules {
    /// The gateway checks ownership, rather than the agent.
    pub checks: bool,
    /// A client may name a context that nobody has yet.
    pub client_contexts: bool,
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
            return Box::pin(list::page(self.ledger.clone(), self, call));
        }
        Box::pin(async move {
            let known = self.admit(&mut call).await.map_err(Error::unsent)?;
            call.observers.add(Recorder::new(self.ledger.clone(), self.metrics.clone(), Some(known)));
            self.inner.clone().perform(call).await
        })
    }

    fn watch(self: Arc<Self>, observers: &mut Observers) {
        observers.add(Recorder::new(self.ledger.clone(), self.metrics.clone(), None));
        self.inner.clone().watch(observers);
    }
}

impl Owned {
    /// Checks every id that the call names, and says where the call must go.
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
        if sends
            && call.ids().context.is_none()
            && call.profile.description.agents.need_context
            && let Some(context) = known.task.as_ref().and_then(|task| task.context.clone())
        {
            call.edit().ids.context = Some(context);
        }
        let context = known.context.as_ref().map(|(_, context)| context);
        call.placement = match (known.task.as_ref().and_then(|task| task.replica), context) {
            (Some(replica), _) => Placement::Pinned(replica),
            (_, Some(&ContextRecord { replica: Some(replica), is_placed: false, .. })) => Placement::Preferred(replica),
            (_, context) => Placement::on(context.and_then(|context| context.replica)),
        };
        if self.rules.has_sessions {
            let of_task = known.task.as_ref().and_then(|task| task.session.clone());
            known.session = of_task.or(context.and_then(|context| context.session.clone())).or_else(|| Some(mint_id()));
            call.session.clone_from(&known.session);
        }
        Ok(known)
    }

    async fn check(&self, call: &mut Call) -> Result<Known, Error> {
        let caller = *call.caller();
        let sends = call.operation().sends_message();
        // What starts no work takes no name, or a token that may only read could lock others out.
        let claims = sends || call.operation() == Operation::Extension;
        let mut known = Known::default();
        if let Some(task) = &call.ids().task {
            known.task = self.task(&caller, task).await?;
        }
        for reference in call.request().message.iter().flat_map(|message| &message.reference_task_ids) {
            self.task(&caller, reference).await?;
        }
        let of_task = known.task.as_ref().and_then(|task| task.context.clone());
        match (call.ids().context.as_ref().map(detach), of_task) {
            // The context of one's own task is one's own to continue in, whoever else the agent gave it to.
            (named, Some(own)) if named.as_ref().is_none_or(|named| *named == own) => {
                if sends && let Standing::Own(record) = self.ledger.standing(&caller, Namespace::Context, &own).await? {
                    known.context = Some((own, record));
                }
            }
            (Some(named), _) => {
                known.context = self.context(&caller, &named, claims).await?.map(|record| (named, record))
            }
            (None, _) => {}
        }
        // Some clients answer a question with only the context, which most agents would take for a new task.
        if let Some(waiting) = known.context.as_ref().and_then(|(_, context)| context.waiting.as_ref())
            && sends
            && call.continues_by_context()
            && known.task.is_none()
            && !call.profile.description.agents.need_context
            && let Some(task) = self.ledger.owned(&caller, waiting).await?.filter(|task| task.state.is_interrupted())
        {
            call.edit().ids.task = Some(task.id.clone());
            known.task = Some(task);
        }
        for cache_id in cache::named_in(&call.origin.headers)?.iter().filter(|_| self.rules.checks) {
            if let Standing::Foreign =
                self.claim(&caller, Namespace::Cache, cache_id, claims.then_some(ContextRecord::default)).await?
            {
                return Err(cache::refused());
            }
        }
        Ok(known)
    }

    async fn task(&self, caller: &Digest, task: &str) -> Result<Option<TaskRecord>, Error> {
        if !self.rules.checks {
            return Ok(self.ledger.recorded(caller, task).await?);
        }
        self.ledger.owned(caller, task).await?.map(Some).ok_or_else(Error::task_not_found)
    }

    async fn context(&self, caller: &Digest, context: &str, claims: bool) -> Result<Option<ContextRecord>, Error> {
        let fresh = || {
            let replica = self.remote.as_ref().and_then(|remote| remote.next_replica());
            ContextRecord { replica, session: self.rules.has_sessions.then(mint_id), ..Default::default() }
        };
        match self
            .claim(caller, Namespace::Context, context, (claims && self.rules.client_contexts).then_some(fresh))
            .await?
        {
            Standing::Own(record) => Ok(Some(record)),
            Standing::Unclaimed if self.rules.client_contexts => Ok(None),
            _ if !self.rules.checks => Ok(None),
            _ => Err(Error::new(
                Reason::ContextRefused,
                "The contextId is not available: leave it out to start a new context",
            )),
        }
    }

    /// How a name stands, once it has been claimed with a `fresh` record if there is one and nobody has the name.
    async fn claim(
        &self,
        caller: &Digest,
        namespace: Namespace,
        name: &str,
        fresh: Option<impl FnOnce() -> ContextRecord>,
    ) -> Result<Standing, Error> {
        Ok(match (self.ledger.standing(caller, namespace, name).await?, fresh) {
            (Standing::Unclaimed, Some(fresh)) => {
                self.ledger.store.has_room()?;
                self.ledger.claim(caller, namespace, name, fresh()).await?
            }
            (standing, _) => standing,
        })
    }
}

//! The layer that keeps each task and context to its caller, and each follow-up to its replica.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, future};

use super::{
    Ledger,
    ledger::{ContextRecord, Namespace, Standing, TaskRecord},
    recorder::{Known, Recorder},
};
use crate::{
    agent::{Agent, Answer, Call, Item, Pending, Placement},
    protocol::{
        Error, Operation, Reason,
        json::Json,
        model::{Id, detach, mint_id},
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
    /// A follow-up must name its context.
    pub needs_context: bool,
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
            return Box::pin(self.list(call));
        }
        Box::pin(async move {
            let known = self.admit(&mut call).await.map_err(Error::unsent)?;
            let recorder = Recorder::new(self.ledger.clone(), self.metrics.clone(), *call.caller(), known);
            // A held task tells its witnesses of every change itself, whether or not a client is listening.
            let is_witnessed = call.profile.is_held && call.operation().sends_message();
            call.witnesses.push(recorder.clone());
            let answer = self.inner.clone().perform(call).await?;
            let replica = answer.replica;
            if is_witnessed {
                return Ok(answer);
            }
            recorder.save(recorder.observe(answer.event().into_iter(), replica)).await;
            Ok(record_stream(answer, recorder))
        })
    }
}

/// Holds each batch back until its ids are in the store.
fn record_stream(answer: Answer, recorder: Arc<Recorder>) -> Answer {
    let replica = answer.replica;
    answer.map_feed(|feed| {
        feed.then(move |batch| {
            let changes = recorder.observe(batch.iter().flatten().filter_map(Item::event), replica);
            if changes.is_empty() {
                return future::ready(batch).left_future();
            }
            // Boxed, so that an idle stream keeps no room for it.
            let recorder = recorder.clone();
            Box::pin(async move { recorder.save(changes).map(|()| batch).await }).right_future()
        })
    })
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
            *call.ids() != Default::default() || references || call.origin.headers.contains_key(CACHE_HEADER);
        let mut known = if names_any { Box::pin(self.check(call)).await? } else { Known::default() };
        known.is_new_turn = sends;
        if sends && call.ids().context.is_none() {
            let of_task = known.task.as_ref().and_then(|task| task.context.clone());
            if call.profile.is_held {
                call.edit().ids.context = Some(of_task.unwrap_or_else(mint_id));
            } else if self.rules.needs_context && of_task.is_some() {
                call.edit().ids.context = of_task;
            }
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
        let (caller, sends) = (*call.caller(), call.operation().sends_message());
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
            (Some(_), Some(_)) if call.profile.is_held => {
                return Err(Error::new(Reason::InvalidParams, "Invalid params: contextId is not the task's own"));
            }
            (Some(named), _) => {
                known.context = self.context(&caller, &named, claims).await?.map(|record| (named, record))
            }
            (None, _) => {}
        }
        // AGENTIC STAR's clients answer a question with only the context, which elsewhere would start a new task.
        let is_abbreviated = call.client.as_ref().is_some_and(|client| client.marks.abbreviated);
        if let Some(waiting) = known.context.as_ref().and_then(|(_, context)| context.waiting.as_ref())
            && sends
            && is_abbreviated
            && known.task.is_none()
            && !self.rules.needs_context
            && let Some(task) = self.ledger.owned(&caller, waiting).await?.filter(|task| task.state.is_interrupted())
        {
            call.edit().ids.task = Some(task.id.clone());
            known.task = Some(task);
        }
        for cache_id in cache_ids(call)?.iter().filter(|_| self.rules.checks) {
            if let Standing::Foreign =
                self.claim(&caller, Namespace::Cache, cache_id, claims.then_some(ContextRecord::default)).await?
            {
                return Err(Error::new(Reason::ContextRefused, "The cache_id in x-cache-payload is not available"));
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

const CACHE_HEADER: http::HeaderName = http::HeaderName::from_static("x-cache-payload");

/// Every value that an agent might take for the `cache_id`, under any spelling.
fn cache_ids(call: &Call) -> Result<Vec<Id>, Error> {
    const MAX_IDS: usize = 4;
    let invalid =
        || Error::new(Reason::InvalidParams, "x-cache-payload must be a JSON object whose cache_id is a string");
    let mut ids = Vec::new();
    for payload in call.origin.headers.get_all(CACHE_HEADER) {
        let payload = Json::parse(payload.as_bytes().to_vec().into()).ok().filter(Json::is_object);
        for member in payload.and_then(|payload| payload.open()).ok_or_else(invalid)?.root().children() {
            let name = member.member().0.text().map(|name| name.replace(['_', '-'], "")).unwrap_or_default();
            if name.eq_ignore_ascii_case("cacheid") && !member.is_null() {
                ids.extend(Some(member.shared_text().ok_or_else(invalid)?).filter(|id| !id.is_empty()));
            }
        }
    }
    if ids.len() > MAX_IDS { Err(invalid()) } else { Ok(ids) }
}

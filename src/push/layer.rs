//! The layer that keeps clients' webhooks at the gateway, and gives the agent the gateway's own in their place.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::{StreamExt, future::BoxFuture};

use super::{Hook, Relay, delivery};
use crate::{
    agent::{Agent, Answer, Call, Item, Pending, ReplicaId, Witness},
    protocol::{
        Dialect, Error, Operation, Reason,
        model::{Id, Ids, Outcome, PushConfig, Status, mint_id},
    },
};

const MAX_HOOKS: usize = 10;

pub struct PushLayer {
    pub name: Arc<str>,
    pub inner: Arc<dyn Agent>,
    pub relay: Arc<Relay>,
    /// Where agents reach the gateway, with no trailing slash.
    pub callback_url: Arc<str>,
}

impl Agent for PushLayer {
    fn perform(self: Arc<Self>, call: Call) -> Pending {
        let operation = call.operation();
        if call.request().push.is_none()
            && !matches!(operation, Operation::GetPush | Operation::ListPush | Operation::DeletePush)
        {
            return self.inner.clone().perform(call);
        }
        Box::pin(async move {
            if !call.profile.is_held && !call.profile.card.push {
                return Err(
                    Error::new(Reason::PushNotSupported, "The agent does not support push notifications").unsent()
                );
            }
            let hooks = match &call.ids().task {
                Some(task) => self.relay.hooks_of(&self.name, call.caller(), task).await?,
                None => Vec::new(),
            };
            let wanted = call.request().push_id.as_ref();
            let named = hooks.iter().find(|hook| wanted.is_none_or(|id| hook.id() == *id));
            match operation {
                Operation::ListPush => {
                    Ok(Answer::of(Outcome::Pushes(hooks.iter().map(|hook| shown(hook, &call)).collect())))
                }
                Operation::GetPush => {
                    let missing =
                        || Error::new(Reason::TaskNotFound, "The task has no such push notification configuration");
                    // The official 0.3 server ignores the id here, so clients make one up for what they set without.
                    let unnamed = || {
                        let is_v03 = call.client_dialect() == Some(Dialect::V03);
                        hooks.iter().find(|hook| is_v03 && Some(hook.id()) == call.ids().task)
                    };
                    Ok(Answer::of(Outcome::Push(shown(named.or_else(unnamed).ok_or_else(missing)?, &call))))
                }
                Operation::DeletePush => self.delete(call, named).await,
                _ => self.register(call, hooks).await,
            }
        })
    }
}

/// A configuration reads back as the client gave it.
fn shown(hook: &Hook, call: &Call) -> PushConfig {
    PushConfig { task_id: call.ids().task.clone(), ..hook.config() }
}

impl PushLayer {
    async fn register(&self, mut call: Call, hooks: Vec<Hook>) -> Result<Answer, Error> {
        let mut config = call.request().push.as_deref().cloned().unwrap_or_default();
        // The official clients give the same webhook, without an id, with every message. That must replace it.
        let sends = call.operation().sends_message();
        let same_url = hooks.iter().find(|hook| sends && hook.config().url == config.url).map(Hook::id);
        let id = config.id.get_or_insert_with(|| same_url.or(call.ids().task.clone()).unwrap_or_else(mint_id)).clone();
        let replaced = hooks.iter().find(|hook| hook.id() == id).cloned();
        if replaced.is_none() && hooks.len() >= MAX_HOOKS {
            return Err(Error::new(
                Reason::WebhookRefused,
                "A task can have at most 10 push notification configurations",
            ));
        }
        delivery::headers(&config, Dialect::V1)?;
        self.relay.destinations.load_full().admit(&config.url).await?;
        let dialect = call.client_dialect().filter(|dialect| *dialect == Dialect::V1).unwrap_or(Dialect::V03);
        let mut hook = Hook::new(self.name.clone(), *call.caller(), dialect, &config);
        // With the same secret it has the same queue, so nothing that is waiting is lost.
        let succeeded = replaced.clone().filter(|old| old.dialect == dialect);
        succeeded.iter().for_each(|old| hook.secret.clone_from(&old.secret));
        self.relay.open(&hook).await?;

        let url = format!("{}/hooks/{}", self.callback_url, hook.secret).into();
        let stand_in =
            (!call.profile.is_held).then(|| Box::new(PushConfig { id: Some(id), url, ..PushConfig::default() }));
        call.edit().push = stand_in;
        let attachment =
            Arc::new(Attachment { relay: self.relay.clone(), hook, replaced, is_done: AtomicBool::new(false) });
        let answer = self.tell_agent(call, &attachment).await;
        if answer.as_ref().is_err_and(|error| error.unsent || error.agent.is_some())
            && !attachment.is_done.load(Relaxed)
        {
            match succeeded {
                Some(old) => self.relay.open(&old).await?,
                None => self.relay.close(&attachment.hook, None).await?,
            }
        }
        answer
    }

    async fn tell_agent(&self, mut call: Call, attachment: &Arc<Attachment>) -> Result<Answer, Error> {
        let hook = &attachment.hook;
        // A 0.3 client is sent the whole task, and a 1.0 agent will tell only of what changes in it from now on.
        if hook.dialect == Dialect::V03
            && call.profile.wire.dialect == Dialect::V1
            && !call.profile.is_held
            && call.ids().task.is_some()
        {
            let task =
                self.inner.clone().perform(call.related(Operation::Get, call.ids().task.clone())).await?.into_task()?;
            self.relay.seed(hook.key(), task).await?;
        }
        if call.operation() == Operation::CreatePush {
            let (config, task) = (shown(hook, &call), call.ids().task.clone().unwrap_or_default());
            if !call.profile.is_held {
                call.client = None;
                self.inner.clone().perform(call).await?;
            }
            self.relay.attach(hook, &task, attachment.replaced.as_ref()).await?;
            return Ok(Answer::of(Outcome::Push(config)));
        }
        // A follow-up's first events must already find the hook.
        attachment.attach(call.ids().task.as_ref().filter(|_| call.profile.is_held)).await;
        call.witnesses.push(attachment.clone());
        let answer = self.inner.clone().perform(call).await?;
        attachment.attach(answer.event().and_then(|event| event.ids().0)).await;
        let attachment = attachment.clone();
        Ok(answer.map_feed(|feed| {
            feed.then(move |batch| {
                let attachment = attachment.clone();
                async move {
                    attachment
                        .attach(batch.iter().flatten().filter_map(Item::event).find_map(|event| event.ids().0))
                        .await;
                    batch
                }
            })
        }))
    }

    async fn delete(&self, mut call: Call, hook: Option<&Hook>) -> Result<Answer, Error> {
        if let Some(hook) = hook {
            self.relay.close(hook, call.ids().task.as_deref()).await?;
            // Nothing more reaches the client either way, so an agent that keeps calling only gets a 404.
            if !call.profile.is_held {
                call.client = None;
                let _ = self.inner.clone().perform(call).await;
            }
        }
        Ok(Answer::of(Outcome::Empty))
    }
}

/// Lists a send's hook under its task, once that has an id.
struct Attachment {
    relay: Arc<Relay>,
    hook: Hook,
    replaced: Option<Hook>,
    is_done: AtomicBool,
}

impl Attachment {
    async fn attach(&self, task: Option<&Id>) {
        let Some(task) = task.filter(|_| !self.is_done.load(Relaxed)) else { return };
        match self.relay.attach(&self.hook, task, self.replaced.as_ref()).await {
            Ok(()) => self.is_done.store(true, Relaxed),
            Err(cause) => {
                tracing::warn!(event = "webhook_not_stored", agent = %self.hook.agent, %cause)
            }
        }
    }
}

impl Witness for Attachment {
    fn saw<'a>(&'a self, ids: &'a Ids, _: &'a Status, _: Option<ReplicaId>) -> BoxFuture<'a, ()> {
        Box::pin(self.attach(ids.task.as_ref()))
    }
}

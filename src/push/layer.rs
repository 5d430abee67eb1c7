//! The layer that keeps clients' webhooks at the gateway, and gives the agent the gateway's own in their place.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;

use super::{Hook, Webhooks, delivery};
use crate::{
    agent::{Agent, Answer, Call, Frame, Observer, Observers, Pending, Sighting, Source},
    protocol::{
        Dialect, Error, Operation, Reason,
        dialect::Notifications,
        model::{Outcome, PushConfig, mint_id},
    },
};

const MAX_HOOKS: usize = 10;

pub struct PushLayer {
    pub name: Arc<str>,
    pub inner: Arc<dyn Agent>,
    pub webhooks: Arc<Webhooks>,
    /// Where agents reach the gateway, with no trailing slash.
    pub callback_url: Arc<str>,
}

impl Agent for PushLayer {
    fn perform(self: Arc<Self>, mut call: Call) -> Pending {
        call.observers.add_shown_last(self.clone());
        let operation = call.operation();
        if call.request().push.is_none()
            && !matches!(operation, Operation::GetPush | Operation::ListPush | Operation::DeletePush)
        {
            return self.inner.clone().perform(call);
        }
        Box::pin(async move {
            if call.profile.notifications().is_none() {
                return Err(
                    Error::new(Reason::PushNotSupported, "The agent does not support push notifications").unsent()
                );
            }
            let hooks = match &call.ids().task {
                Some(task) => self.webhooks.hooks_of(&self.name, call.caller(), task).await?,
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

    fn watch(self: Arc<Self>, observers: &mut Observers) {
        observers.add_shown_last(self.clone());
        self.inner.clone().watch(observers);
    }
}

/// No agent posts a held task's notifications, so they are made here. This observer is the last, so that a webhook
/// gets what a client would, and only once the task is recorded as its caller's.
#[async_trait]
impl Observer for PushLayer {
    async fn observe(&self, sighting: &mut Sighting<'_>) -> Result<(), Error> {
        if let Source::HeldTask { in_new_state } = sighting.source
            && let Err(cause) = self.webhooks.notify(&self.name, sighting, in_new_state).await
            && in_new_state.is_some()
        {
            tracing::warn!(event = "notification_not_stored", agent = %self.name, %cause);
        }
        Ok(())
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
        self.webhooks.destinations.load_full().admit(&config.url).await?;
        let dialect = call.client_dialect().filter(|dialect| *dialect == Dialect::V1).unwrap_or(Dialect::V03);
        let mut hook = Hook::new(self.name.clone(), *call.caller(), dialect, &config);
        // With the same secret it has the same queue, so nothing that is waiting is lost.
        let succeeded = replaced.clone().filter(|old| old.dialect == dialect);
        succeeded.iter().for_each(|old| hook.secret.clone_from(&old.secret));
        self.webhooks.open(&hook).await?;

        let url = format!("{}/hooks/{}", self.callback_url, hook.secret).into();
        call.edit().push = Some(Box::new(PushConfig { id: Some(id), url, ..PushConfig::default() }));
        let attachment =
            Arc::new(Attachment { webhooks: self.webhooks.clone(), hook, replaced, is_done: AtomicBool::new(false) });
        let answer = self.tell_agent(call, &attachment).await;
        if answer.as_ref().is_err_and(|error| error.unsent || error.agent.is_some())
            && !attachment.is_done.load(Relaxed)
        {
            match succeeded {
                Some(old) => self.webhooks.open(&old).await?,
                None => self.webhooks.close(&attachment.hook, None).await?,
            }
        }
        answer
    }

    async fn tell_agent(&self, mut call: Call, attachment: &Arc<Attachment>) -> Result<Answer, Error> {
        let hook = &attachment.hook;
        // A 0.3 client is sent the whole task, and this agent will tell only of what changes in it from now on.
        if hook.dialect == Dialect::V03
            && call.profile.notifications() == Some(Notifications::Events)
            && call.ids().task.is_some()
        {
            let task =
                self.inner.clone().perform(call.related(Operation::Get, call.ids().task.clone())).await?.into_task()?;
            self.webhooks.seed(hook.key(), task).await?;
        }
        if call.operation() == Operation::CreatePush {
            let config = shown(hook, &call);
            let task = call.ids().task.clone().unwrap_or_default();
            call.client = None;
            self.inner.clone().perform(call).await?;
            self.webhooks.attach(hook, &task, attachment.replaced.as_ref()).await?;
            return Ok(Answer::of(Outcome::Push(config)));
        }
        call.observers.add(attachment.clone());
        self.inner.clone().perform(call).await
    }

    async fn delete(&self, mut call: Call, hook: Option<&Hook>) -> Result<Answer, Error> {
        if let Some(hook) = hook {
            self.webhooks.close(hook, call.ids().task.as_deref()).await?;
            // Nothing more reaches the client either way, so an agent that keeps calling only gets a 404.
            call.client = None;
            let _ = self.inner.clone().perform(call).await;
        }
        Ok(Answer::of(Outcome::Empty))
    }
}

/// Lists a send's hook under its task, once that has an id.
struct Attachment {
    webhooks: Arc<Webhooks>,
    hook: Hook,
    replaced: Option<Hook>,
    is_done: AtomicBool,
}

#[async_trait]
impl Observer for Attachment {
    async fn observe(&self, sighting: &mut Sighting<'_>) -> Result<(), Error> {
        let named = sighting.frames.iter().filter_map(Frame::event).find_map(|event| event.ids().0);
        let Some(task) = named.filter(|_| !self.is_done.load(Relaxed)) else { return Ok(()) };
        // The agent's result is delivered all the same, and the next frames bring another attempt.
        match self.webhooks.attach(&self.hook, task, self.replaced.as_ref()).await {
            Ok(()) => self.is_done.store(true, Relaxed),
            Err(cause) => tracing::warn!(event = "webhook_not_stored", agent = %self.hook.agent, %cause),
        }
        Ok(())
    }
}

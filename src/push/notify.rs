//! Turns frames into queued notifications, once every layer has observed them.

use bytes::Bytes;

use super::{
    Hook, Webhooks,
    queue::{Content, body},
};
use crate::{
    agent::{Frame, Observers, Sighting, Source},
    protocol::{
        Dialect, Error, Reason, binding,
        model::{Event, Outcome, Task},
        read::Reader,
    },
};

impl Webhooks {
    /// Takes what an agent posted to a hook.
    pub async fn accept(&self, hook: &Hook, posted: Bytes, observers: Observers) -> Result<(), Error> {
        let mut frame = read(posted, hook.dialect)?;
        observers.show(std::slice::from_mut(&mut frame), Source::Notification, None).await?;
        let Some(event) = frame.event() else { return Ok(()) };
        // A blocking send's notifications come before its reply, and the client may ask for the task's webhooks.
        if let Some(task) = event.ids().0
            && !self.is_attached(hook, task).await?
        {
            self.attach(hook, task, None).await?;
        }
        self.store.has_room()?;
        let content = match (hook.dialect, event, frame.original_body()) {
            (Dialect::V1, _, Some(original)) | (_, Event::Task(_), Some(original)) => {
                Content::Bodies(vec![original.to_vec()])
            }
            (Dialect::V1, ..) => Content::Bodies(vec![body(Dialect::V1, event)]),
            _ => Content::Change(Box::new(event.clone())),
        };
        self.enqueue(hook.key(), content).await
    }

    /// Queues a held task's events for each of its hooks.
    pub(super) async fn notify(
        &self,
        agent: &str,
        sighting: &Sighting<'_>,
        in_new_state: Option<&(dyn Fn() -> Task + Sync)>,
    ) -> Result<(), Error> {
        let events = sighting.frames.iter().filter_map(Frame::event);
        let Some(task) = events.clone().find_map(|event| event.ids().0) else { return Ok(()) };
        for hook in self.hooks_of(agent, &sighting.observers.caller, task).await? {
            let bodies = match (hook.dialect, in_new_state) {
                (Dialect::V1, _) => events.clone().map(|event| body(Dialect::V1, event)).collect(),
                // Only at a change of state: the whole task for each chunk would cost the square of its size.
                (dialect, Some(whole_task)) => {
                    let mut whole = [Frame::from(Event::Task(whole_task()))];
                    sighting.observers.show(&mut whole, Source::HeldToClient, sighting.replica).await?;
                    whole.iter().filter_map(Frame::event).map(|task| body(dialect, task)).collect()
                }
                (_, None) => continue,
            };
            self.enqueue(hook.key(), Content::Bodies(bodies)).await?;
        }
        Ok(())
    }
}

/// The frame keeps the agent's bytes if they are in the client's dialect.
fn read(posted: Bytes, client: Dialect) -> Result<Frame, Error> {
    let unreadable = |why: &str| Error::new(Reason::BadNotification, format!("The notification cannot be read: {why}"));
    let document = binding::parse_reply(posted.clone()).map_err(|_| unreadable("it is not JSON"))?;
    let mut reader = Reader::of_agent(Dialect::V1);
    let event = reader.event(document.root()).map_err(|flaw| unreadable(&flaw.to_string()))?;
    Ok(Frame::of_body(Outcome::Event(event), (!reader.marks.contradict(client)).then_some(posted)))
}

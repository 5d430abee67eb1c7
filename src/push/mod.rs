//! The webhook relay. An agent is given a gateway URL in place of the client's; what arrives there is stored,
//! and then delivered in the client's dialect.

mod delivery;
mod destination;
mod hook;
mod layer;
mod queue;

use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use bytes::Bytes;

pub use destination::Destinations;
pub use hook::Hook;
pub use layer::PushLayer;

use crate::{
    net::Budget,
    protocol::{
        Dialect, Error,
        dialect::{v1, v03},
        json::Out,
        model::{Event, Task},
    },
    store::{Digest, Leases, Retention, Store},
    tasks::held::Notifier,
};
use queue::Content;

/// The process's one relay. It outlives reloads, as its deliveries do.
pub struct Relay {
    store: Arc<dyn Store>,
    leases: Leases,
    retention: Retention,
    pub destinations: ArcSwap<Destinations>,
    /// Bounds the connections to receivers.
    attempts: Arc<Budget>,
    this: std::sync::Weak<Self>,
}

impl Relay {
    pub fn new(store: Arc<dyn Store>, retention: Retention, calls: &Arc<Budget>) -> Arc<Self> {
        let (leases, destinations) = (Leases::new(store.clone(), "webhooks"), ArcSwap::default());
        Arc::new_cyclic(|this| Self {
            store,
            leases,
            retention,
            destinations,
            attempts: calls.half(),
            this: this.clone(),
        })
    }

    /// Stores what an agent sent to a hook. `original` is its bytes, where the client may have them as they are.
    pub async fn accept(&self, hook: &Hook, event: Event, original: Option<Bytes>) -> Result<(), Error> {
        self.store.has_room()?;
        let content = match (hook.dialect, &event) {
            (Dialect::V1, _) => Content::Bodies(vec![original.map_or_else(|| body(Dialect::V1, &event), Vec::from)]),
            (_, Event::Task(_)) if original.is_some() => Content::Bodies(original.into_iter().map(Vec::from).collect()),
            _ => Content::Change(Box::new(event)),
        };
        self.enqueue(hook.key(), content).await
    }
}

fn body(dialect: Dialect, event: &Event) -> Vec<u8> {
    let mut body = Vec::new();
    if dialect == Dialect::V1 {
        v1::event(event, &mut Out(&mut body))
    } else {
        v03::event(event, &mut Out(&mut body))
    }
    body
}

#[async_trait]
impl Notifier for Relay {
    async fn notify(
        &self,
        agent: &str,
        caller: &Digest,
        events: &[Event],
        task: &(dyn Fn() -> Task + Sync),
        has_new_state: bool,
    ) {
        let Some(id) = events.iter().find_map(|event| event.ids().0) else { return };
        let notified = async {
            for hook in self.hooks_of(agent, caller, id).await? {
                let bodies = match hook.dialect {
                    Dialect::V1 => events.iter().map(|event| body(Dialect::V1, event)).collect(),
                    // The whole task for each chunk would cost the square of its size.
                    dialect if has_new_state => vec![body(dialect, &Event::Task(task()))],
                    _ => continue,
                };
                self.enqueue(hook.key(), Content::Bodies(bodies)).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(cause) = notified.await
            && has_new_state
        {
            tracing::warn!(event = "notification_not_stored", %agent, %cause);
        }
    }
}

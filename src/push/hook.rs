//! A client's webhook, as the gateway keeps it.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use serde::{Deserialize, Serialize};

use super::Webhooks;
use crate::{
    protocol::{
        Dialect, Error,
        dialect::v03,
        json::Json,
        model::{Id, PushConfig},
        read::Reader,
    },
    store::{Change, Digest, Key, Record, Table, decode, digest, encode, now},
};

pub(super) const HOOK: &[u8] = b"hook";

#[derive(Clone, Serialize, Deserialize)]
pub struct Hook {
    /// The last segment of the URL that the agent is given.
    pub(super) secret: String,
    pub agent: Arc<str>,
    pub caller: Digest,
    /// The one that the client registered in.
    pub dialect: Dialect,
    /// The client's configuration, as 0.3 writes it, which loses nothing of 1.0's.
    config: String,
    pub(super) registered: i64,
}

impl Record for Hook {}

impl Hook {
    pub(super) fn new(agent: Arc<str>, caller: Digest, dialect: Dialect, config: &PushConfig) -> Self {
        let secret = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat();
        let config = Json::build(|out| v03::push_config(config, out)).as_str().to_owned();
        Self { secret, agent, caller, dialect, config, registered: now() }
    }

    pub(super) fn key(&self) -> Key {
        key_of(&self.secret)
    }

    pub(super) fn config(&self) -> PushConfig {
        let document = Json::parse(self.config.clone().into()).ok().and_then(|json| json.document());
        document
            .and_then(|document| Reader::of_agent(Dialect::V03).push_config(document.root()).ok())
            .unwrap_or_default()
    }

    pub(super) fn id(&self) -> Id {
        self.config().id.unwrap_or_default()
    }

    /// Its row in its task's list.
    fn field(&self) -> Digest {
        digest(&[self.id().as_bytes()])
    }
}

fn key_of(secret: &str) -> Key {
    Key::new(Table::Webhook, &[secret.as_bytes()])
}

fn list_of(agent: &str, caller: &Digest, task: &str) -> Key {
    Key::new(Table::TaskWebhooks, &[agent.as_bytes(), caller, task.as_bytes()])
}

impl Webhooks {
    pub async fn find(&self, secret: &str) -> Result<Option<Hook>, Error> {
        self.load(key_of(secret)).await
    }

    pub(super) async fn load(&self, key: Key) -> Result<Option<Hook>, Error> {
        Ok(self.store.get(key, HOOK).await?.as_deref().map(decode).transpose()?)
    }

    /// A task's hooks, the oldest first.
    pub(super) async fn hooks_of(&self, agent: &str, caller: &Digest, task: &str) -> Result<Vec<Hook>, Error> {
        let list = list_of(agent, caller, task);
        let attached = self.attached.load(SeqCst);
        if self.without_hooks.get(&list) == Some(attached) {
            return Ok(Vec::new());
        }
        let rows = self.store.rows(list).await?;
        if rows.is_empty() && !self.store.is_shared() {
            self.without_hooks.insert(list, attached);
        }
        let mut hooks = rows.iter().map(|(_, hook)| decode(hook)).collect::<Result<Vec<Hook>, _>>()?;
        hooks.sort_by_key(|hook| hook.registered);
        Ok(hooks)
    }

    /// Makes a hook take notifications. A send's must do so before its task has an id.
    pub(super) async fn open(&self, hook: &Hook) -> Result<(), Error> {
        Ok(self.store.write(vec![Change::put(hook.key(), HOOK, encode(hook), self.retention.lifetime())]).await?)
    }

    pub(super) async fn is_attached(&self, hook: &Hook, task: &str) -> Result<bool, Error> {
        Ok(self.store.get(list_of(&hook.agent, &hook.caller, task), &hook.field()).await?.is_some())
    }

    /// Lists a hook under its task, in place of one with the same id.
    pub(super) async fn attach(&self, hook: &Hook, task: &str, replaced: Option<&Hook>) -> Result<(), Error> {
        let list = list_of(&hook.agent, &hook.caller, task);
        let field = hook.field();
        let mut changes = vec![Change::put(list, &field, encode(hook), self.retention.lifetime())];
        changes.extend(replaced.filter(|old| old.secret != hook.secret).map(|old| Change::remove(old.key(), HOOK)));
        let written = self.store.write(changes).await;
        self.attached.fetch_add(1, SeqCst);
        Ok(written?)
    }

    /// What is still queued for it is not delivered, and expires.
    pub(super) async fn close(&self, hook: &Hook, task: Option<&str>) -> Result<(), Error> {
        let mut changes = vec![Change::remove(hook.key(), HOOK)];
        changes.extend(task.map(|task| Change::remove(list_of(&hook.agent, &hook.caller, task), &hook.field())));
        Ok(self.store.write(changes).await?)
    }
}

//! The file relay. A link to the agent's own origin needs the agent's credential, so the client gets a gateway
//! link in its place, which works only for the task's caller.

mod download;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use url::Url;

pub use download::{context_resource, no_such_file};

use crate::{
    agent::{Agent, Call, Observer, Observers, Pending, Reading, ReplicaId, Sighting},
    net,
    protocol::{
        Error,
        json::Json,
        model::{Content, Event, Part, Role},
        read::Flaw,
        stash,
    },
    store::{Change, Digest, Key, Record, StoreError, Table, digest, encode},
    tasks::Ledger,
    upstream::Remote,
};

const LINK: &[u8] = b"link";

/// What a gateway link stands for.
#[derive(Serialize, Deserialize)]
struct Link {
    path: String,
    replica: Option<ReplicaId>,
    filename: Option<String>,
    /// The key hides whose it is, and all that one caller has must be findable.
    caller: Option<Digest>,
}

impl Record for Link {
    const VERSION: u8 = 2;
}

pub struct FileRelay {
    pub inner: Arc<dyn Agent>,
    pub remote: Arc<Remote>,
    pub ledger: Arc<Ledger>,
    /// The agent's URL at the gateway.
    pub base_url: String,
}

impl Agent for FileRelay {
    fn perform(self: Arc<Self>, mut call: Call) -> Pending {
        // If the agent echoed such a link, the gateway would open it, and it could be someone else's file.
        let mut parts = call.request().message.iter().flat_map(|message| &message.parts);
        if let Some(index) = parts.position(|part| self.may_link_to_agent(part)) {
            let problem = "must be text, data or a file that is not at the agent's own origin";
            let refusal = Flaw::new(&format!("message.parts[{index}]"), problem).in_request().unsent();
            return Box::pin(std::future::ready(Err(refusal)));
        }
        call.reading = Reading::Strict;
        call.observers.add(self.clone());
        self.inner.clone().perform(call)
    }

    fn watch(self: Arc<Self>, observers: &mut Observers) {
        observers.add(self.clone());
        self.inner.clone().watch(observers);
    }
}

#[async_trait]
impl Observer for FileRelay {
    async fn observe(&self, sighting: &mut Sighting<'_>) -> Result<(), Error> {
        for frame in sighting.frames.iter_mut() {
            // An edit costs the frame its bytes, so only those with a link are edited.
            if frame.event().is_some_and(|event| agents_parts(event).any(|part| self.own_url(part).is_some()))
                && let Some(event) = frame.edit()
            {
                self.replace_links(&sighting.observers.caller, sighting.replica, event).await;
            }
        }
        Ok(())
    }
}

impl FileRelay {
    fn own_url(&self, part: &Part) -> Option<Url> {
        let Content::Url(url) = &part.content else { return None };
        let url = Url::parse(&url.text()?).ok()?;
        self.remote.settings.agent.url.iter().any(|own| own.origin() == url.origin()).then_some(url)
    }

    /// What the gateway cannot read for certain, the agent might still read as such a link.
    fn may_link_to_agent(&self, part: &Part) -> bool {
        let is_unreadable = match &part.content {
            Content::Unknown(_) => true,
            Content::Url(url) => url.text().is_none_or(|url| Url::parse(&url).is_err()),
            _ => part.metadata.as_ref().is_some_and(|metadata| metadata.member(stash::PART).is_some()),
        };
        is_unreadable || self.own_url(part).is_some()
    }

    /// The caller is part of the key, so to anyone else the link does not exist.
    fn key(&self, caller: &Digest, id: &str) -> Key {
        Key::new(Table::FileLink, &[self.remote.settings.name.as_bytes(), caller, id.as_bytes()])
    }

    async fn replace_links(&self, caller: &Digest, replica: Option<ReplicaId>, event: &mut Event) {
        let mut changes = Vec::new();
        for part in agents_parts_mut(event) {
            let Some(url) = self.own_url(part) else { continue };
            let id = format!("{:032x}", u128::from_be_bytes(digest(&[caller, url.as_str().as_bytes()])));
            let replicas = self.remote.replicas();
            let mut at_origin =
                replicas.iter().filter(|replica| replica.url.origin() == url.origin()).map(|replica| replica.id);
            let replica =
                replica.filter(|answering| at_origin.clone().any(|id| id == *answering)).or_else(|| at_origin.next());
            let filename = part.filename.as_ref().and_then(Json::text).map(Into::into);
            let link = Link { path: net::path_and_query(&url).to_owned(), replica, filename, caller: Some(*caller) };
            changes.push(Change::put(self.key(caller, &id), LINK, encode(&link), self.ledger.retention.lifetime()));
            part.content = Content::Url(Json::string(&format!("{}/files/{id}", self.base_url)));
        }
        // A link's id depends only on its caller and URL, so reading the task again mends one that was not stored.
        let _ = self.ledger.store.write(changes).await.inspect_err(StoreError::count);
    }
}

/// Defines a function that gives the parts of an event which the agent wrote, borrowed in one way or the other.
macro_rules! agents_parts {
    ($name:ident, $iter:ident, $as_deref:ident $(, $mut:tt)?) => {
        fn $name(event: &$($mut)? Event) -> impl Iterator<Item = &$($mut)? Part> {
            let (artifacts, messages): (Vec<_>, Vec<_>) = match event {
                Event::Task(task) => {
                    (task.artifacts.$iter().collect(), task.history.$iter().chain(task.status.message.$as_deref()).collect())
                }
                Event::Message(message) => (Vec::new(), vec![message]),
                Event::Status(update) => (Vec::new(), update.status.message.$as_deref().into_iter().collect()),
                Event::Artifact(update) => (vec![&$($mut)? update.artifact], Vec::new()),
            };
            let said = messages.into_iter().filter(|message| message.role == Role::Agent);
            let said = said.flat_map(|message| message.parts.$iter());
            artifacts.into_iter().flat_map(|artifact| artifact.parts.$iter()).chain(said)
        }
    };
}

agents_parts!(agents_parts, iter, as_deref);
agents_parts!(agents_parts_mut, iter_mut, as_deref_mut, mut);

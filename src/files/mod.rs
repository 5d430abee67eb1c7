//! The file relay. A link to the agent's own origin needs the agent's credential, so the client gets a gateway
//! link in its place, which works only for the task's caller.

mod download;

use std::sync::Arc;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use url::Url;

pub use download::{Download, no_such_file, ui_resource};

use crate::{
    agent::{Agent, Batch, Call, Item, Payload, Pending, ReplicaId},
    net,
    protocol::{
        Error,
        json::Json,
        model::{Content, Event, Outcome, Part, Role},
        read::Flaw,
        stash,
    },
    store::{Change, Digest, Key, Table, digest, encode},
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
        Box::pin(async move {
            // An agent that echoed it would have the gateway open someone else's file for this caller.
            let mut parts = call.request().message.iter().flat_map(|message| &message.parts);
            if let Some(index) = parts.position(|part| self.may_link_to_agent(part)) {
                let flaw = Flaw::new(
                    &format!("message.parts[{index}]"),
                    "must be text, data or a file that is not at the agent's own origin",
                );
                return Err(flaw.in_request().unsent());
            }
            call.reads_every_event = true;
            let caller = *call.caller();
            let mut answer = self.inner.clone().perform(call).await?;
            let replica = answer.replica;
            if let Payload::Reply { outcome, verbatim } = &mut answer.payload
                && let Outcome::Event(event) = &mut **outcome
                && self.replace_links(&caller, replica, event).await
            {
                *verbatim = None;
            }
            Ok(answer.map_feed(|feed| {
                feed.then(move |batch| {
                    let this = self.clone();
                    async move { Ok(this.replace_in_batch(&caller, replica, batch?).await) }
                })
            }))
        })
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

    /// An event that changes is written afresh. The others keep their own bytes.
    async fn replace_in_batch(&self, caller: &Digest, replica: Option<ReplicaId>, batch: Batch) -> Batch {
        let (mut items, mut replaced) = (batch.into_iter(), Batch::new());
        while let Some(mut item) = items.next() {
            if let Item::Event(event) | Item::Seen(event) = &mut item
                && self.replace_links(caller, replica, event).await
                && let Item::Seen(event) = item
            {
                item = Item::Event(event);
                items.next();
            }
            replaced.push(item);
        }
        replaced
    }

    /// Says whether there were any.
    pub async fn replace_links(&self, caller: &Digest, replica: Option<ReplicaId>, event: &mut Event) -> bool {
        let mut changes = Vec::new();
        for part in agents_parts(event) {
            let Some(url) = self.own_url(part) else { continue };
            let id = format!("{:032x}", u128::from_be_bytes(digest(&[caller, url.as_str().as_bytes()])));
            let replicas = self.remote.replicas();
            let mut at_origin =
                replicas.iter().filter(|replica| replica.url.origin() == url.origin()).map(|replica| replica.id);
            let replica =
                replica.filter(|answering| at_origin.clone().any(|id| id == *answering)).or_else(|| at_origin.next());
            let filename = part.filename.as_ref().and_then(Json::text).map(Into::into);
            let link = Link { path: net::path_and_query(&url).to_owned(), replica, filename };
            changes.push(Change::put(self.key(caller, &id), LINK, encode(&link), self.ledger.retention.lifetime()));
            part.content = Content::Url(Json::string(&format!("{}/files/{id}", self.base_url)));
        }
        let has_links = !changes.is_empty();
        if has_links {
            // A link's id depends only on its caller and URL, so reading the task again mends one that was not stored.
            let _ = self.ledger.store.write(changes).await.map_err(Error::from);
        }
        has_links
    }
}

/// The parts that the agent wrote.
fn agents_parts(event: &mut Event) -> Vec<&mut Part> {
    let (artifacts, messages): (Vec<_>, Vec<_>) = match event {
        Event::Task(task) => (
            task.artifacts.iter_mut().collect(),
            task.history.iter_mut().chain(task.status.message.as_deref_mut()).collect(),
        ),
        Event::Message(message) => (Vec::new(), vec![message]),
        Event::Status(update) => (Vec::new(), update.status.message.as_deref_mut().into_iter().collect()),
        Event::Artifact(update) => (vec![&mut update.artifact], Vec::new()),
    };
    let said =
        messages.into_iter().filter(|message| message.role == Role::Agent).flat_map(|message| &mut message.parts);
    artifacts.into_iter().flat_map(|artifact| &mut artifact.parts).chain(said).collect()
}

//! A group of agents that answers as one.
//!
//! It is the producer of a held task, and calls each member through that member's layers, though not through its rate
//! limit. So it needs no translation or ownership code of its own.

mod group_turn;
mod member;
mod roster;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, future::join_all};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use crate::{
    agent::{Backend, Call, Describe, Profile},
    config::{self, Limits, Strategy, Visibility},
    net::Budget,
    protocol::{
        Dialect, Error, Wire,
        card::Card,
        json::Json,
        model::{Id, Ids, State, Task, mint_id},
    },
    store::{Digest, Field, Key, Record, Retention, Store, Table, decode, digest},
    tasks::held::{Producer, Started, Turn, Updates},
};
use group_turn::GroupTurn;
use roster::Roster;

pub struct Group {
    pub name: Arc<str>,
    pub config: config::Group,
    pub members: Vec<Backend>,
    /// The members that keep private contexts, and so can be given a name for one.
    pub private_members: Vec<Arc<str>>,
    pub limits: Limits,
    pub store: Arc<dyn Store>,
    pub context_retention: Retention,
    pub memory: Arc<Budget>,
    /// Cancels that are still on their way are finished before a shutdown.
    pub work: TaskTracker,
    pub forwards_token: bool,
}

/// A member's own context, in one of the group's.
#[derive(Serialize, Deserialize)]
struct MemberContext {
    id: Id,
    /// The key hides whose it is, and all that one caller has must be findable.
    caller: Option<Digest>,
}

impl Record for MemberContext {
    const VERSION: u8 = 2;
}

impl Group {
    fn member(&self, name: &str) -> Option<&Backend> {
        self.members.iter().find(|member| *member.name == *name)
    }

    /// Where each member's own context for one of the group's is kept.
    fn contexts_of(&self, call: &Call, ids: &Ids) -> Key {
        let context = ids.context.as_deref().unwrap_or_default();
        Key::new(Table::GroupContext, &[self.name.as_bytes(), call.caller(), context.as_bytes()])
    }

    async fn new_roster(&self, call: &Call) -> Result<Roster, Error> {
        let mut roster = Roster::of(self.members.iter().map(|member| member.name.clone()));
        let fields: Vec<_> =
            self.members.iter().map(|member| Field::from_slice(&digest(&[member.name.as_bytes()]))).collect();
        let contexts = self.store.get_many(self.contexts_of(call, call.ids()), &fields).await?;
        for (seat, context) in roster.seats.iter_mut().zip(contexts) {
            seat.context = context.as_deref().map(decode::<MemberContext>).transpose()?.map(|context| context.id);
            // So that a conversation which the client has named outlives the store, as it would at the member itself.
            if call.has_named_context && self.private_members.contains(&seat.name) {
                let context = call.ids().context.as_deref().unwrap_or_default();
                seat.context.get_or_insert_with(|| format!("{}/{}/{context}", self.name, seat.name).into());
            }
        }
        Ok(roster)
    }
}

pub struct GroupProducer(pub Arc<Group>);

#[async_trait]
impl Producer for GroupProducer {
    async fn start(&self, turn: Turn) -> Result<Started, Error> {
        let is_new = turn.notes.is_empty();
        let roster = if is_new { self.0.new_roster(&turn.call).await? } else { decode(&turn.notes)? };
        let ids = Ids { task: turn.call.ids().task.clone().or_else(|| Some(mint_id())), ..turn.call.ids().clone() };
        let mut group_turn = GroupTurn::new(self.0.clone(), turn, ids, roster);
        if is_new {
            group_turn.begin()
        } else {
            group_turn.answer()
        }
        Ok(Started { updates: group_turn.into_updates().boxed(), replica: None, headers: Default::default() })
    }

    fn resume(&self, turn: Turn, task: &Task) -> Option<Updates> {
        let roster = decode(&turn.notes).ok()?;

        let mut group_turn = GroupTurn::new(self.0.clone(), turn, task.ids.clone(), roster);
        group_turn.resume();
        Some(group_turn.into_updates().boxed())
    }

    async fn cancel(&self, call: &Call, notes: &Bytes, is_running: bool) -> Result<Option<Json>, Error> {
        if is_running {
            return Ok(None);
        }
        let mut roster: Roster = decode(notes)?;
        let open = roster.seats.iter_mut().filter(|seat| seat.is_open());
        join_all(open.map(async |seat| {
            if let Some(member) = self.0.member(&seat.name) {
                member::cancel(member, &call.origin, seat.task.clone()).await;
            }
            seat.state = Some(State::Canceled);
        }))
        .await;
        Ok(Some(roster.metadata()))
    }

    fn grace(&self) -> Duration {
        member::CANCEL_TIME + Duration::from_secs(1)
    }

    fn needs_token(&self) -> bool {
        self.0.forwards_token
    }
}

/// A group's card, made from its members' and made again when one of theirs changes.
pub struct GroupCard {
    group: Arc<Group>,
    /// What calls need, which does not wait for any member.
    bare: Arc<Profile>,
    cached: Mutex<Option<(MemberProfiles, Arc<Profile>)>>,
}

type MemberProfiles = Vec<Arc<Profile>>;

impl GroupCard {
    pub fn new(group: Arc<Group>) -> Arc<Self> {
        Arc::new(Self { bare: profile(&group, &[]), group, cached: Mutex::default() })
    }
}

fn profile(group: &Group, members: &[(&str, Arc<Profile>)]) -> Arc<Profile> {
    let names = group.members.iter().map(|member| &*member.name).collect::<Vec<_>>().join(", ");
    let description = group.config.description.clone().unwrap_or_else(|| match group.config.strategy {
        Strategy::All => format!("Asks all of {names}."),
        Strategy::First => format!("Answers with the first of {names} to complete."),
        Strategy::Fallback => format!("Tries {names}, in that order."),
    });
    let cards: Vec<_> = members.iter().map(|(name, profile)| (*name, &profile.card)).collect();
    let has_private_member = members.iter().any(|(_, profile)| profile.is_private);
    let is_private = group.config.card.map_or(has_private_member, |stated| stated == Visibility::Private);
    let card = Card::group(&group.name, &description, &cards);
    Arc::new(Profile {
        card,
        wire: Wire::json_rpc(Dialect::V1),
        description: Dialect::V1.description(),
        is_held: true,
        is_private,
    })
}

impl Describe for GroupCard {
    fn profile(&self) -> Option<Arc<Profile>> {
        Some(self.bare.clone())
    }

    fn discover(&self) -> BoxFuture<'_, Result<Arc<Profile>, Error>> {
        Box::pin(async {
            let known =
                self.group.members.iter().map(async |member| Some((&*member.name, member.profile().await.ok()?)));
            let members: Vec<_> = join_all(known).await.into_iter().flatten().collect();
            let sources: Vec<_> = members.iter().map(|(_, profile)| profile.clone()).collect();
            let mut cached = self.cached.lock();
            cached.take_if(|(old, _)| !old.iter().map(Arc::as_ptr).eq(sources.iter().map(Arc::as_ptr)));
            Ok(cached.get_or_insert_with(|| (sources, profile(&self.group, &members))).1.clone())
        })
    }
}

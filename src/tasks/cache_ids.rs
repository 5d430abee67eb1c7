//! Keeps each `cache_id` to its caller: those that a client names, and those that an agent hands out.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashSet;
use parking_lot::Mutex;

use super::{
    Ledger,
    claims::{Claim, Claims, Namespace, derive},
};
use crate::{
    agent::{Call, Frame, Observer, Origin, Sighting, Source},
    protocol::{Error, dialect::cache, model::Id},
    store::{Digest, StoreError, now},
};

/// Checks the ids in the call's header, and puts in their place those that the agent is to see.
pub async fn admit(claims: &Claims, call: &mut Call, starts_work: bool) -> Result<(), Error> {
    let mut renames = Vec::new();
    for name in cache::named_in(&call.origin.headers)? {
        if !is_passed_on(claims, call.caller(), &name, starts_work).await? {
            let derived = derive(call.caller(), Namespace::Cache, &name);
            renames.push((name, derived));
        }
    }
    if !renames.is_empty() {
        let mut origin = Origin::clone(&call.origin);
        cache::rename(&mut origin.headers, &renames)?;
        call.origin = Arc::new(origin);
    }
    Ok(())
}

async fn is_passed_on(claims: &Claims, caller: &Digest, id: &str, starts_work: bool) -> Result<bool, Error> {
    let mut standing = claims.standing(caller, Namespace::Cache, id).await?;
    if starts_work && !claims.are_private() && standing.own.is_none() && !standing.is_foreign {
        standing = claims.claim(caller, Namespace::Cache, id, Claim::default()).await?;
    }
    match standing.own {
        // Even if others have it too: an agent gives the same id to all who ask the same question.
        Some(claim) => {
            if starts_work && claims.retention.is_due(claim.written, now()) {
                record(claims, caller, &[id.into()]).await?;
            }
            Ok(true)
        }
        None if claims.are_private() => Ok(false),
        None if standing.is_foreign => Err(cache::refused()),
        None => Ok(true),
    }
}

async fn record(claims: &Claims, caller: &Digest, ids: &[Id]) -> Result<(), StoreError> {
    let claim = Claim { written: now(), ..Claim::default() };
    claims.store.write(ids.iter().map(|id| claims.row(caller, Namespace::Cache, id, &claim)).collect()).await
}

/// Records the ids that an agent hands out in one turn.
pub struct HandedOut {
    ledger: Arc<Ledger>,
    /// Those that have been recorded, and those in the client's own message, which an agent may only be echoing.
    seen: Mutex<HashSet<Id>>,
}

impl HandedOut {
    pub fn new(ledger: Arc<Ledger>, call: &Call) -> Arc<Self> {
        Arc::new(Self { ledger, seen: Mutex::new(HashSet::from_iter(cache::sent_in(call.request()))) })
    }
}

#[async_trait]
impl Observer for HandedOut {
    async fn observe(&self, sighting: &mut Sighting<'_>) -> Result<(), Error> {
        if matches!(sighting.source, Source::HeldToClient) {
            return Ok(());
        }
        let mut ids: Vec<_> = sighting.frames.iter().filter_map(Frame::event).flat_map(cache::handed_out_in).collect();
        ids.retain(|id| self.seen.lock().insert(id.clone()));
        if !ids.is_empty() {
            // The answer is delivered all the same. An id without a record is then only an unknown name.
            let _ = record(&self.ledger.claims, &sighting.observers.caller, &ids).await.inspect_err(StoreError::count);
        }
        Ok(())
    }
}

//! Which context a client means by a name.
//!
//! With private contexts, an agent is sent only an id that it made for this caller, or one derived from the caller and
//! the name. So a record that is lost can cost a caller their own conversation, but gives them nobody else's.

use super::claims::{Claim, Claims, Namespace, Standing, derive};
use crate::{
    protocol::model::{Id, detach},
    store::{Change, Digest, StoreError},
};

/// A conversation of the caller's.
#[derive(Clone)]
pub struct Context {
    /// As its agent knows it.
    pub id: Id,
    pub claim: Claim,
}

pub enum Meaning {
    Own(Context),
    /// The id that the name stands for is nobody's yet.
    Unused(Id),
    Foreign,
}

impl Meaning {
    pub fn of(id: Id, standing: Standing) -> Self {
        match standing {
            Standing { is_foreign: true, .. } => Self::Foreign,
            Standing { own: Some(claim), .. } => Self::Own(Context { id, claim }),
            Standing { own: None, .. } => Self::Unused(id),
        }
    }
}

impl Claims {
    pub async fn meaning(&self, caller: &Digest, name: &Id) -> Result<Meaning, StoreError> {
        let as_named = Meaning::of(detach(name), self.standing(caller, Namespace::Context, name).await?);
        if !self.are_private() || matches!(as_named, Meaning::Own(_)) {
            return Ok(as_named);
        }
        let derived = derive(caller, Namespace::Context, name);
        let standing = self.standing(caller, Namespace::Context, &derived).await?;
        let Some(claim) = standing.own else { return Ok(Meaning::of(derived, standing)) };
        let Some(made) = claim.made else { return Ok(Meaning::Own(Context { id: derived, claim })) };
        let standing = self.standing(caller, Namespace::Context, &made).await?;
        Ok(if standing.is_foreign {
            Meaning::Unused(derived)
        } else {
            Meaning::Own(Context { id: made, claim: standing.own.unwrap_or_default() })
        })
    }

    /// Adds the rows that record a context. One that the agent made for a name is also found under that name.
    pub fn add_rows(&self, caller: &Digest, Context { id, claim }: &Context, changes: &mut Vec<Change>) {
        changes.push(self.row(caller, Namespace::Context, id, claim));
        let derived = claim.name.as_ref().map(|name| derive(caller, Namespace::Context, name));
        if let Some(derived) = derived.filter(|derived| derived != id) {
            let pointer = Claim { made: Some(id.clone()), written: claim.written, ..Claim::default() };
            changes.push(self.row(caller, Namespace::Context, &derived, &pointer));
        }
    }
}

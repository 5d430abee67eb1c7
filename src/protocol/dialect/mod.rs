//! A module for each dialect: its [`Description`], and its writer if it has a spelling of its own. Writers write
//! protocol fields only as the dialect spells them, with all that it requires.
//!
//! To add a dialect:
//!
//! 1. Give it a module here with a `DESCRIPTION`, and list that in [`DESCRIPTIONS`].
//! 2. Name it in the configuration's `DialectSetting`.
//! 3. Only if it spells messages differently: add a [`Dialect`], also to `Dialect::ALL`, and follow the compiler to its
//!    writers. The compiler does not find the rest: its keys (`json::key`, `read`), its events (`stream`), how its
//!    requests and errors are told (`binding::json_rpc`, `error`), and its cards (`card`). Searching `protocol` for
//!    `Dialect::Intugle` finds each of those places.
//!
//! If it behaves in a way that no description has a field for, add the field and read it in the layer concerned.

pub mod agentic_star;
mod description;
pub mod intugle;
mod spelling;
pub mod v03;
pub mod v1;

use super::{
    Dialect, Error, Operation, Reason,
    json::Out,
    model::{Content, Event, Outcome, Request},
    read::Flaw,
};
pub use description::{Description, Notifications, ResourcePath, StreamRefusal};
// The header passes to every agent, so its ids are checked whatever the dialect.
pub use intugle::cache;
pub use spelling::Spelling;

pub(crate) const DESCRIPTIONS: [&Description; 4] =
    [&v1::DESCRIPTION, &v03::DESCRIPTION, &agentic_star::DESCRIPTION, &intugle::DESCRIPTION];

impl Dialect {
    /// That of the dialect which the spelling is named after.
    pub fn description(self) -> &'static Description {
        match self {
            Self::V1 => &v1::DESCRIPTION,
            Self::V03 => &v03::DESCRIPTION,
            Self::Intugle => &intugle::DESCRIPTION,
        }
    }

    /// Writes a request's `params`, or refuses what an agent of this dialect cannot take.
    pub(crate) fn write_params(self, request: &Request, out: &mut Out) -> Result<(), Error> {
        let mut parts = request.message.iter().flat_map(|message| &message.parts);
        if let Some(index) = parts.position(|part| matches!(part.content, Content::Unknown(_))) {
            return Err(Flaw::new(&format!("message.parts[{index}]"), "must hold text, data or a file").in_request());
        }
        if request.operation.method(self).is_none() {
            return Err(Error::new(Reason::Unsupported, "The agent does not have this operation"));
        }
        match self {
            Self::V1 => v1::params(request, out),
            Self::V03 => v03::params(request, out),
            Self::Intugle => intugle::params(request, out)?,
        }
        Ok(())
    }

    pub(crate) fn write_result(self, operation: Operation, outcome: &Outcome, out: &mut Out) {
        match (self, outcome) {
            (_, Outcome::Raw(json)) => out.json(json),
            (Self::V1, outcome) => v1::result(operation, outcome, out),
            (Self::Intugle, Outcome::Event(Event::Task(task))) => intugle::cancel_result(task, out),
            (Self::V03 | Self::Intugle, outcome) => v03::result(outcome, out),
        }
    }
}

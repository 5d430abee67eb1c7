//! Each dialect's writer. They write protocol fields only as the dialect spells them, with all that it requires.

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
pub use spelling::Spelling;

impl Dialect {
    /// Writes a request's `params`, or refuses what an agent of this dialect cannot take.
    pub fn write_params(self, request: &Request, out: &mut Out) -> Result<(), Error> {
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

    pub fn write_result(self, operation: Operation, outcome: &Outcome, out: &mut Out) {
        match (self, outcome) {
            (_, Outcome::Raw(json)) => out.json(json),
            (Self::V1, outcome) => v1::result(operation, outcome, out),
            (Self::Intugle, Outcome::Event(Event::Task(task))) => intugle::cancel_result(task, out),
            (_, outcome) => v03::result(outcome, out),
        }
    }
}

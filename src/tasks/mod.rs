//! Tasks: who owns one, where it lives, and the operations that its agent lacks.

pub mod held;
mod ledger;
mod list;
mod owned;
mod poll;
mod recorder;
mod supplied;

pub use ledger::{Ledger, Neighbourhood};
pub use owned::{Owned, Rules};
pub use supplied::Supplied;

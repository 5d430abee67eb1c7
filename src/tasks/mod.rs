//! Tasks: who owns one, where it lives, and the operations that its agent lacks.

mod emulation;
pub mod held;
mod ledger;
mod list;
mod owned;
mod recorder;

pub use emulation::Emulation;
pub use ledger::{Ledger, SharedOrigins};
pub use owned::{Owned, Rules};

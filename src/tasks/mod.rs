//! Tasks: who owns one, where it lives, and the operations that its agent lacks.

mod cache_ids;
mod claims;
mod contexts;
mod emulation;
pub mod held;
mod ledger;
mod list;
mod owned;
mod recorder;

pub use claims::{SharedOrigins, plain_spelling};
pub use emulation::Emulation;
pub use ledger::{Adoption, Ledger};
pub use owned::{Owned, Rules};

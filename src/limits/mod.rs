//! How much a caller, and the process as a whole, may take.

mod admission;
mod capacity;

pub use admission::{Admission, Slot};
pub use capacity::Capacity;

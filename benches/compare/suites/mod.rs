//! The suites, each of which prints its own tables.

pub mod peers;
pub mod soak;
pub mod store;
pub mod wide;

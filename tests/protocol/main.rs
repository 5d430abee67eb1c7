//! Translation on its own, with no sockets: properties over generated values, and snapshots of each mapping.

#![allow(clippy::unwrap_used, clippy::expect_used)]

#[path = "../fuzz/src/checks/mod.rs"]
mod checks;
mod folding;
mod generate;
mod intugle;
mod mappings;
mod parsers;
mod round_trips;
mod wire;

use a2a_gateway::protocol;

//! The gateway from outside: the real binary, over real sockets on loopback, with a module for each behaviour.
//!
//! Tests that wait out one of the long timeouts are ignored by default: `cargo test --test gateway -- --ignored`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod support;

mod samples;
mod store;

//! The gateway from outside: the real binary, over real sockets on loopback, with a module for each behaviour.
//!
//! Tests that wait out one of the long timeouts are ignored by default: `cargo test --test gateway -- --ignored`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod support;

mod cards;
mod cli;
mod credentials;
mod demo;
mod errors;
mod forwarding;
mod headers;
mod intugle;
mod keys;
mod limits;
mod samples;
mod scopes;
mod store;
mod streams;
mod telemetry;
mod tls;
mod tokens;
mod translation;
mod translation_rules;
mod urls;
mod vendors;

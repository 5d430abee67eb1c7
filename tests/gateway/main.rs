//! The gateway from outside: the real binary, over real sockets on loopback, with a module for each behaviour.
//!
//! Tests that wait out one of the long timeouts are ignored by default: `cargo test --test gateway -- --ignored`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod support;

mod bindings;
mod cache_ids;
mod cards;
mod cli;
mod client_certificates;
mod contexts;
mod credentials;
mod demo;
mod errors;
mod faults;
mod files;
mod first_run;
mod forwarding;
mod group_members;
mod groups;
mod hardship;
mod headers;
mod held;
mod intugle;
mod keys;
mod limits;
mod listing;
mod ownership;
mod reload;
mod replicas;
mod retention;
mod samples;
mod scopes;
mod several_gateways;
mod shutdown;
mod status_page;
mod store;
mod store_commands;
mod store_faults;
mod store_upgrade;
mod streams;
mod telemetry;
mod tls;
mod tokens;
mod traces;
mod translation;
mod translation_rules;
mod urls;
mod vendors;
mod webhooks;

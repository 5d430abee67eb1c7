//! A reverse proxy for A2A (Agent2Agent) agents.
//!
//! Each row imports only from the rows below it:
//!
//! ```text
//! cli                              the commands
//! demo                             the sample agents, and the gateway in front of them
//! app                              build from the configuration, reload, shut down
//! admin                            metrics, health and the status page
//! gateway                          one request, start to end
//! fanout  push  files              groups; webhooks; the file relay
//! tasks                            who owns a task and where it lives; held tasks
//! upstream  auth  server           remote agents; callers; listeners and TLS
//! agent  limits                    the interface of whatever answers an operation; rates and capacity
//! store                            embedded and Redis behind one interface; records and leases
//! telemetry                        metrics, logs and traces
//! net                              sockets, outgoing connections and budgets
//! config                           the file's types, parsed and checked once
//! protocol                         the A2A model, dialects, bindings and SSE framing, with no I/O
//! ```
//!
//! This is not a public API. Only what `main`, the tests and the benchmarks need is public.

mod admin;
mod agent;
mod app;
mod auth;
pub mod cli;
mod config;
pub mod demo;
mod fanout;
mod files;
mod gateway;
mod limits;
mod net;
pub mod protocol;
mod push;
mod server;
pub mod store;
mod tasks;
mod telemetry;
mod upstream;

//! What operators see: metrics, logs and traces.

pub mod failures;
pub mod log;
pub mod metrics;
mod sink;
pub mod trace;

//! What the tests share.
//!
//! ```ignore
//! let agent = SampleAgent::start(Sample::V03).await;
//! let gateway = Gateway::start(agent.config("a")).await;
//! let outcome = gateway.client().run("a", V1.stream("echo hi")).await;
//! assert_eq!((outcome.state.as_str(), outcome.text().as_str()), ("completed", "hi"));
//! ```

mod agents;
mod bindings;
mod client;
mod gateway;
mod mock;
mod outcome;
mod raw;
mod redis;
mod reply;
mod rpc;
mod script;
mod steps;
mod tls;
mod tokens;

use std::time::{Duration, Instant};

pub use a2a_gateway::demo::samples::Sample;
pub use agents::{ClosedPort, SAMPLE_TOKEN, SampleAgent};
pub use bindings::Binding;
pub use client::{Answer, Client, Request, Stream};
pub use gateway::{BINARY, Gateway, Setup, Signal};
pub use mock::{Mock, Seen};
pub use outcome::Outcome;
pub use raw::RawConnection;
pub use redis::Redis;
pub use reply::{Gate, Reply};
pub use rpc::{
    Dialect::{self, Intugle, Star, V1, V03},
    Rpc,
};
pub use serde_json::{Value, json};
pub use steps::{Following, NO_RATE_LIMIT, under_load};
pub use tls::Certificate;
pub use tokens::{AUDIENCE, ISSUER, Key, SECRET, claims, hs256, jwt, now, token};

/// How long anything may take before a test fails. Generous, because only a failing test waits that long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out: {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        sleep_ms(20).await;
    }
}

pub async fn sleep_ms(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// `base` with the top-level fields of `changes`; a null removes the field.
pub fn with(mut base: Value, changes: Value) -> Value {
    let object = base.as_object_mut().unwrap();
    for (key, value) in changes.as_object().unwrap() {
        match value {
            Value::Null => object.shift_remove(key),
            value => object.insert(key.clone(), value.clone()),
        };
    }
    base
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in: {text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, unwanted: &str) {
    assert!(!text.contains(unwanted), "{unwanted:?} is in: {text}");
}

//! One `check` for each fuzz target. It panics where the input shows a fault.

pub mod cards;
pub mod dialects;
pub mod lenient;
pub mod paths;
pub mod request;
pub mod scanner;
pub mod sse;

use crate::protocol::{Binding, Dialect, Wire};

pub const WIRES: [Wire; 5] = [
    Wire::json_rpc(Dialect::V1),
    Wire::json_rpc(Dialect::V03),
    Wire::json_rpc(Dialect::Intugle),
    Wire { dialect: Dialect::V1, binding: Binding::Rest },
    Wire { dialect: Dialect::V1, binding: Binding::Grpc },
];

pub fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}

#[track_caller]
pub fn assert_json(bytes: &[u8]) {
    assert!(is_json(bytes), "not JSON: {}", String::from_utf8_lossy(bytes));
}

/// The first line, which says how to take the rest, and the rest.
fn split_head(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}

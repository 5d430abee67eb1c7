//! The A2A model, its dialects and bindings, and SSE framing. Nothing here does I/O.
//!
//! One liberal reader ([`read`]) takes any dialect into the [`model`], and each dialect has one strict writer
//! ([`dialect`]). A [`binding`] is the envelope around either. User payloads stay slices of the input throughout.

pub mod binding;
pub mod card;
mod case;
pub mod dialect;
mod error;
pub mod fold;
pub mod json;
pub mod model;
mod operation;
pub mod overlay;
pub mod progress;
pub mod protobuf;
pub mod read;
pub mod sse;
pub mod stash;
pub mod stream;

pub use error::{Error, Reason};
pub use operation::{Operation, Scope};

/// A way of spelling A2A's messages. How those who use it behave is in a [`dialect::Description`], of which there
/// is one more: AGENTIC STAR spells as 0.3 does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Dialect {
    V1,
    V03,
    Intugle,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::V1, Self::V03, Self::Intugle];

    pub fn name(self) -> &'static str {
        self.description().name
    }

    /// Reads an `A2A-Version`. The patch number does not matter, and 0.2 reads as 0.3.
    pub(crate) fn from_version(version: &str) -> Option<Self> {
        let mut numbers = version.trim().split('.');
        match (numbers.next()?, numbers.next().unwrap_or("0")) {
            ("1", "0") => Some(Self::V1),
            ("0", "2" | "3") => Some(Self::V03),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binding {
    JsonRpc,
    Rest,
    Grpc,
}

impl Binding {
    pub fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "jsonrpc",
            Self::Rest => "rest",
            Self::Grpc => "grpc",
        }
    }
}

/// How one party talks. Where two match, bytes can pass between them untouched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wire {
    pub dialect: Dialect,
    pub binding: Binding,
}

impl Wire {
    pub const fn json_rpc(dialect: Dialect) -> Self {
        Self { dialect, binding: Binding::JsonRpc }
    }
}

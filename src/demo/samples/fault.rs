//! The ways in which a sample refuses a call, and their JSON-RPC errors.

use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("Parse error")]
    Parse,
    #[error("Invalid request: {0}")]
    Request(&'static str),
    #[error("Method not found")]
    Method,
    #[error("Invalid params: {0}")]
    Params(String),
    #[error("Task not found")]
    NoTask,
    #[error("Task cannot be canceled")]
    NotCancelable,
    #[error("Unsupported operation: {0}")]
    Unsupported(&'static str),
    #[error("A2A-Version must be 1.0")]
    Version,
    /// Never written: the connection breaks instead.
    #[error("Crashed on purpose")]
    Crash,
}

impl Fault {
    pub fn params(why: impl Into<String>) -> Self {
        Self::Params(why.into())
    }

    /// Before 1.0, a message to a task that does not expect one is a fault in the parameters.
    pub fn before_1_0(self) -> Self {
        match self {
            Self::Unsupported(why) => Self::params(why),
            other => other,
        }
    }

    pub fn envelope(&self, id: &Value) -> Value {
        let code = match self {
            Self::Parse => -32700,
            Self::Request(_) => -32600,
            Self::Method => -32601,
            Self::Params(_) => -32602,
            Self::Crash => -32603,
            Self::NoTask => -32001,
            Self::NotCancelable => -32002,
            Self::Unsupported(_) => -32004,
            Self::Version => -32009,
        };
        json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": self.to_string()}})
    }
}

//! Every way a call can fail, and the code that each binding gives it.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;

use super::{Dialect, json::Json};

macro_rules! reasons {
    ($($reason:ident = $name:literal, $code:literal, $json_rpc:literal, $rest:literal, $grpc:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Reason { $($reason,)* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason,)*];

            /// The stable `google.rpc.ErrorInfo` reason.
            pub fn name(self) -> &'static str {
                match self { $(Self::$reason => $name,)* }
            }

            fn code(self) -> i64 {
                match self { $(Self::$reason => $code,)* }
            }

            pub(crate) fn json_rpc_status(self) -> u16 {
                match self { $(Self::$reason => $json_rpc,)* }
            }

            pub(crate) fn rest_status(self) -> u16 {
                match self { $(Self::$reason => $rest,)* }
            }

            pub fn grpc_code(self) -> u8 {
                match self { $(Self::$reason => $grpc,)* }
            }
        }
    };
}

// Name, JSON-RPC code, HTTP status under JSON-RPC, HTTP status under REST, gRPC code.
reasons! {
    // The protocol's own come first: an agent's code or reason reads as the first row that has it.
    Parse = "PARSE_ERROR", -32700, 200, 400, 3;
    InvalidRequest = "INVALID_REQUEST", -32600, 200, 400, 3;
    MethodNotFound = "METHOD_NOT_FOUND", -32601, 200, 404, 12;
    InvalidParams = "INVALID_PARAMS", -32602, 200, 400, 3;
    Internal = "INTERNAL_ERROR", -32603, 200, 500, 13;
    TaskNotFound = "TASK_NOT_FOUND", -32001, 200, 404, 5;
    TaskNotCancelable = "TASK_NOT_CANCELABLE", -32002, 200, 400, 9;
    PushNotSupported = "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 200, 400, 9;
    Unsupported = "UNSUPPORTED_OPERATION", -32004, 200, 400, 9;
    TaskFinished = "UNSUPPORTED_OPERATION", -32004, 200, 400, 9;
    ContentType = "CONTENT_TYPE_NOT_SUPPORTED", -32005, 200, 400, 3;
    InvalidReply = "INVALID_AGENT_RESPONSE", -32006, 502, 502, 13;
    NoExtendedCard = "EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, 200, 400, 9;
    ExtensionRequired = "EXTENSION_SUPPORT_REQUIRED", -32008, 200, 400, 9;
    Version = "VERSION_NOT_SUPPORTED", -32009, 200, 400, 9;

    TokenMissing = "TOKEN_MISSING", -32000, 401, 401, 16;
    TokenInvalid = "TOKEN_INVALID", -32000, 401, 401, 16;
    TokenExpired = "TOKEN_EXPIRED", -32000, 401, 401, 16;
    ScopeMissing = "SCOPE_MISSING", -32000, 403, 403, 7;
    IssuerNotAllowed = "ISSUER_NOT_ALLOWED", -32000, 403, 403, 7;
    AgentNotFound = "AGENT_NOT_FOUND", -32000, 404, 404, 5;
    NotFound = "NOT_FOUND", -32000, 404, 404, 5;
    HttpMethod = "HTTP_METHOD_NOT_ALLOWED", -32000, 405, 405, 12;
    BodyTimeout = "BODY_TIMEOUT", -32000, 408, 408, 4;
    BodyBroken = "BODY_INCOMPLETE", -32000, 400, 400, 3;
    BadNotification = "NOTIFICATION_UNREADABLE", -32000, 400, 400, 3;
    BodyTooLarge = "BODY_TOO_LARGE", -32000, 413, 413, 8;
    MediaType = "CONTENT_TYPE_NOT_SUPPORTED", -32005, 415, 415, 3;
    RateLimited = "RATE_LIMITED", -32000, 429, 429, 8;
    InFlightLimited = "IN_FLIGHT_LIMITED", -32000, 429, 429, 8;
    ContextRefused = "CONTEXT_REFUSED", -32602, 200, 400, 3;
    WebhookRefused = "WEBHOOK_REFUSED", -32602, 200, 400, 3;
    AgentUnreachable = "AGENT_UNREACHABLE", -32603, 502, 502, 14;
    AgentBrokeOff = "AGENT_CONNECTION_BROKEN", -32603, 502, 502, 14;
    AgentCredential = "AGENT_CREDENTIAL_REFUSED", -32603, 502, 502, 13;
    AgentTimeout = "AGENT_TIMEOUT", -32603, 504, 504, 4;
    Overloaded = "OVERLOADED", -32000, 503, 503, 14;
    KeysUnavailable = "KEYS_UNAVAILABLE", -32000, 503, 503, 14;
    StoreUnavailable = "STORE_UNAVAILABLE", -32000, 503, 503, 14;
    StoreFull = "STORE_FULL", -32000, 503, 503, 14;
    ShuttingDown = "SHUTTING_DOWN", -32000, 503, 503, 14;
}

impl Reason {
    /// Whether the specification defines it.
    pub fn is_in_spec(self) -> bool {
        self as usize <= Self::Version as usize || self == Self::MediaType
    }

    pub(crate) fn of_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.is_in_spec() && reason.code() == code)
    }

    pub(crate) fn of_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.is_in_spec() && reason.name() == name)
    }
}

#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
pub struct Details {
    pub reason: Reason,
    /// For the client: never an internal address or a secret.
    pub message: Cow<'static, str>,
    /// For the operator's log only.
    pub cause: Option<String>,
    pub retry_after: Option<Duration>,
    /// The value of `WWW-Authenticate`.
    pub challenge: Option<String>,
    /// The value of `Allow`.
    pub allow: Option<http::Method>,
    pub agent: Option<AgentError>,
    /// None of the request reached an agent, so it is surely not running.
    pub unsent: bool,
}

/// What an agent said, where the error is its own.
#[derive(Debug, Clone, Default)]
pub struct AgentError {
    /// A code that A2A does not define.
    pub code: Option<i64>,
    pub data: Option<Json>,
    /// The HTTP status and body that the agent gave, where the client speaks as it does and so gets them as they are.
    pub response: Option<(u16, Bytes)>,
}

impl Error {
    #[cold]
    pub fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            reason,
            message: message.into(),
            cause: None,
            retry_after: None,
            challenge: None,
            allow: None,
            agent: None,
            unsent: false,
        }))
    }

    #[cold]
    pub fn from_agent(reason: Reason, message: impl Into<Cow<'static, str>>, agent: AgentError) -> Self {
        let mut error = Self::new(reason, message);
        error.agent = Some(agent);
        error
    }

    /// The same whether the task is unknown or someone else's.
    #[cold]
    pub(crate) fn task_not_found() -> Self {
        Self::new(Reason::TaskNotFound, "Task not found")
    }

    #[cold]
    pub(crate) fn task_finished() -> Self {
        Self::new(Reason::TaskFinished, "The task is in a terminal state")
    }

    /// 0.3 has a code for this alone. In 1.0 that code is for an agent which offers a card and then has none.
    #[cold]
    pub(crate) fn no_extended_card(client: Option<Dialect>) -> Self {
        let reason = if client == Some(Dialect::V03) { Reason::NoExtendedCard } else { Reason::Unsupported };
        Self::new(reason, "The agent has no extended card")
    }

    #[cold]
    pub(crate) fn unreachable(cause: impl std::fmt::Display) -> Self {
        Self::new(Reason::AgentUnreachable, "The agent cannot be reached").caused_by(cause)
    }

    #[cold]
    pub(crate) fn invalid_reply(why: impl std::fmt::Display) -> Self {
        Self::new(Reason::InvalidReply, format!("The agent's reply cannot be understood: {why}"))
    }

    pub(crate) fn ended_early() -> Self {
        Self::new(Reason::AgentBrokeOff, "The agent's stream ended before its task had settled")
    }

    #[cold]
    pub(crate) fn broke_off(cause: impl std::fmt::Display) -> Self {
        Self::new(Reason::AgentBrokeOff, "The agent's connection broke off").caused_by(cause)
    }

    #[cold]
    pub(crate) fn only_method(method: http::Method) -> Self {
        let mut error = Self::new(Reason::HttpMethod, format!("This URL takes only {method}"));
        error.allow = Some(method);
        error
    }

    pub(crate) fn caused_by(mut self, cause: impl std::fmt::Display) -> Self {
        self.cause = Some(cause.to_string());
        self
    }

    pub(crate) fn retry_in(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    #[cold]
    pub(crate) fn unsent(mut self) -> Self {
        self.0.unsent = true;
        self
    }

    pub(crate) fn json_rpc_code(&self, dialect: Dialect) -> i64 {
        match (self.agent.as_ref().and_then(|agent| agent.code), self.reason) {
            (Some(code), _) => code,
            (None, Reason::Version) if dialect != Dialect::V1 => Reason::InvalidRequest.code(),
            (None, Reason::TaskFinished) if dialect != Dialect::V1 => Reason::InvalidParams.code(),
            (None, reason) => reason.code(),
        }
    }
}

impl std::ops::Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, " ({cause})"))
    }
}

impl std::error::Error for Error {}

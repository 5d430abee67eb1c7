//! The operations, and what each dialect calls them.

use super::Dialect;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Operation {
    #[default]
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreatePush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
    /// A method that an agent's `extension_methods` lists.
    Extension,
}

/// The part of the API that a token opens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    Send,
    Read,
    Cancel,
    Push,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "a2a:all",
            Self::Send => "a2a:send",
            Self::Read => "a2a:read",
            Self::Cancel => "a2a:cancel",
            Self::Push => "a2a:push",
        }
    }
}

struct Row {
    operation: Operation,
    label: &'static str,
    scope: Scope,
    /// By dialect, in the order of [`Dialect::ALL`]. Empty where the dialect lacks it.
    methods: [&'static str; 3],
}

const fn row(operation: Operation, label: &'static str, scope: Scope, methods: [&'static str; 3]) -> Row {
    Row { operation, label, scope, methods }
}

#[rustfmt::skip]
const ROWS: [Row; Operation::COUNT] = [
    row(Operation::Send, "send", Scope::Send, ["SendMessage", "message/send", ""]),
    row(Operation::Stream, "stream", Scope::Send, ["SendStreamingMessage", "message/stream", "message/send"]),
    row(Operation::Get, "get", Scope::Read, ["GetTask", "tasks/get", ""]),
    row(Operation::List, "list", Scope::Read, ["ListTasks", "", ""]),
    row(Operation::Cancel, "cancel", Scope::Cancel, ["CancelTask", "tasks/cancel", "task/cancel"]),
    row(Operation::Subscribe, "subscribe", Scope::Read, ["SubscribeToTask", "tasks/resubscribe", ""]),
    row(Operation::CreatePush, "push_create", Scope::Push, ["CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set", ""]),
    row(Operation::GetPush, "push_get", Scope::Push, ["GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get", ""]),
    row(Operation::ListPush, "push_list", Scope::Push, ["ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list", ""]),
    row(Operation::DeletePush, "push_delete", Scope::Push, ["DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete", ""]),
    row(Operation::ExtendedCard, "extended_card", Scope::Read, ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard", ""]),
    // Nothing is known of what it does, so only the widest scope allows it.
    row(Operation::Extension, "extension", Scope::All, ["", "", ""]),
];

impl Operation {
    pub const COUNT: usize = Self::Extension as usize + 1;

    /// What a method means. `message/send` is read as 0.3's: only its message can say that it is Intugle's.
    pub fn from_method(method: &str) -> Option<(Self, Dialect)> {
        let named = |dialect| Some((Self::named(method, dialect)?, dialect));
        Dialect::ALL.into_iter().find_map(named)
    }

    pub fn named(method: &str, dialect: Dialect) -> Option<Self> {
        let row = ROWS.iter().find(|row| row.methods[dialect as usize] == method && !method.is_empty())?;
        Some(row.operation)
    }

    pub fn method(self, dialect: Dialect) -> Option<&'static str> {
        Some(ROWS[self as usize].methods[dialect as usize]).filter(|method| !method.is_empty())
    }

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        ROWS[self as usize].label
    }

    pub fn scope(self) -> Scope {
        ROWS[self as usize].scope
    }

    pub fn sends_message(self) -> bool {
        matches!(self, Self::Send | Self::Stream)
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Subscribe)
    }

    /// Whether running it twice does no harm.
    pub fn is_repeatable(self) -> bool {
        !matches!(self, Self::Send | Self::Stream | Self::CreatePush | Self::Extension)
    }
}

//! Field numbers, JSON names and types of the `lf.a2a.v1` messages.

mod card;
mod task;

use crate::protocol::case::snake_case;

/// A message that the A2A service takes or returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    SendMessageRequest,
    SendMessageResponse,
    StreamResponse,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    CancelTaskRequest,
    SubscribeToTaskRequest,
    Task,
    TaskPushNotificationConfig,
    GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTaskPushNotificationConfigsResponse,
    DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest,
    AgentCard,
    Empty,
}

impl Message {
    pub(super) fn fields(self) -> Fields {
        match self {
            Self::SendMessageRequest => task::SEND_MESSAGE_REQUEST,
            Self::SendMessageResponse => task::SEND_MESSAGE_RESPONSE,
            Self::StreamResponse => task::STREAM_RESPONSE,
            Self::GetTaskRequest => task::GET_TASK_REQUEST,
            Self::ListTasksRequest => task::LIST_TASKS_REQUEST,
            Self::ListTasksResponse => task::LIST_TASKS_RESPONSE,
            Self::CancelTaskRequest => task::CANCEL_TASK_REQUEST,
            Self::SubscribeToTaskRequest => task::SUBSCRIBE_TO_TASK_REQUEST,
            Self::Task => task::TASK,
            Self::TaskPushNotificationConfig => task::PUSH_CONFIG,
            Self::GetTaskPushNotificationConfigRequest => task::GET_PUSH_CONFIG_REQUEST,
            Self::ListTaskPushNotificationConfigsRequest => task::LIST_PUSH_CONFIGS_REQUEST,
            Self::ListTaskPushNotificationConfigsResponse => task::LIST_PUSH_CONFIGS_RESPONSE,
            Self::DeleteTaskPushNotificationConfigRequest => task::DELETE_PUSH_CONFIG_REQUEST,
            Self::GetExtendedAgentCardRequest => task::GET_EXTENDED_AGENT_CARD_REQUEST,
            Self::AgentCard => card::AGENT_CARD,
            Self::Empty => &[],
        }
    }
}

pub type Fields = &'static [Field];

pub struct Field {
    /// Below 16, so that a field's key is one byte and a set of fields is a `u16`.
    pub number: u8,
    pub name: &'static str,
    pub kind: Kind,
    pub label: Label,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Bytes,
    Bool,
    Int32,
    /// The names, indexed by number.
    Enum(&'static [&'static str]),
    Timestamp,
    Struct,
    Value,
    Message(Fields),
    /// From strings to this kind.
    Map(&'static Kind),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// A scalar's default value is the same as its absence.
    Plain,
    Optional,
    /// A member of the message's `oneof`; no message has two.
    Choice,
    Repeated,
}

impl Field {
    /// The field's bit in a set of those already seen. A `oneof`'s members share bit 0, which no number has.
    pub fn bit(&self) -> u16 {
        if self.label == Label::Choice { 1 } else { 1 << self.number }
    }

    /// Why the field is refused when its bit is already set.
    pub fn conflict(&self) -> &'static str {
        if self.label == Label::Choice { "only one of its alternatives may be given" } else { "given twice" }
    }

    /// Whether `key` is the field's snake_case name, which ProtoJSON accepts too.
    pub fn has_proto_name(&self, key: &str) -> bool {
        snake_case(self.name).eq(key.chars())
    }
}

const fn field(number: u8, name: &'static str, kind: Kind, label: Label) -> Field {
    // The tables are constants, so this fails the build and never a request.
    assert!(number > 0 && number < 16);
    Field { number, name, kind, label }
}

pub const fn plain(number: u8, name: &'static str, kind: Kind) -> Field {
    field(number, name, kind, Label::Plain)
}

pub const fn optional(number: u8, name: &'static str, kind: Kind) -> Field {
    field(number, name, kind, Label::Optional)
}

pub const fn choice(number: u8, name: &'static str, kind: Kind) -> Field {
    field(number, name, kind, Label::Choice)
}

pub const fn repeated(number: u8, name: &'static str, kind: Kind) -> Field {
    field(number, name, kind, Label::Repeated)
}

/// The field numbers of `google.protobuf.Value`'s alternatives.
pub mod value {
    pub const NULL: u8 = 1;
    pub const NUMBER: u8 = 2;
    pub const STRING: u8 = 3;
    pub const BOOL: u8 = 4;
    pub const STRUCT: u8 = 5;
    pub const LIST: u8 = 6;
}

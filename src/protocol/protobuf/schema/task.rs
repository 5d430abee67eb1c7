//! The fields of tasks, messages, events, and the requests about them.

use super::Kind::{Bool, Bytes, Enum, Int32, Message, Struct, Text, Timestamp, Value};
use super::{Fields, choice, optional, plain, repeated};

const TASK_STATES: &[&str] = &[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_REJECTED",
    "TASK_STATE_AUTH_REQUIRED",
];
const ROLES: &[&str] = &["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"];

pub const SEND_MESSAGE_CONFIGURATION: Fields = &[
    repeated(1, "acceptedOutputModes", Text),
    plain(2, "taskPushNotificationConfig", Message(PUSH_CONFIG)),
    optional(3, "historyLength", Int32),
    plain(4, "returnImmediately", Bool),
];
pub const TASK: Fields = &[
    plain(1, "id", Text),
    plain(2, "contextId", Text),
    plain(3, "status", Message(TASK_STATUS)),
    repeated(4, "artifacts", Message(ARTIFACT)),
    repeated(5, "history", Message(MESSAGE)),
    plain(6, "metadata", Struct),
];
pub const TASK_STATUS: Fields =
    &[plain(1, "state", Enum(TASK_STATES)), plain(2, "message", Message(MESSAGE)), plain(3, "timestamp", Timestamp)];
pub const PART: Fields = &[
    choice(1, "text", Text),
    choice(2, "raw", Bytes),
    choice(3, "url", Text),
    choice(4, "data", Value),
    plain(5, "metadata", Struct),
    plain(6, "filename", Text),
    plain(7, "mediaType", Text),
];
pub const MESSAGE: Fields = &[
    plain(1, "messageId", Text),
    plain(2, "contextId", Text),
    plain(3, "taskId", Text),
    plain(4, "role", Enum(ROLES)),
    repeated(5, "parts", Message(PART)),
    plain(6, "metadata", Struct),
    repeated(7, "extensions", Text),
    repeated(8, "referenceTaskIds", Text),
];
pub const ARTIFACT: Fields = &[
    plain(1, "artifactId", Text),
    plain(2, "name", Text),
    plain(3, "description", Text),
    repeated(4, "parts", Message(PART)),
    plain(5, "metadata", Struct),
    repeated(6, "extensions", Text),
];
pub const TASK_STATUS_UPDATE_EVENT: Fields = &[
    plain(1, "taskId", Text),
    plain(2, "contextId", Text),
    plain(3, "status", Message(TASK_STATUS)),
    plain(4, "metadata", Struct),
];
pub const TASK_ARTIFACT_UPDATE_EVENT: Fields = &[
    plain(1, "taskId", Text),
    plain(2, "contextId", Text),
    plain(3, "artifact", Message(ARTIFACT)),
    plain(4, "append", Bool),
    plain(5, "lastChunk", Bool),
    plain(6, "metadata", Struct),
];
pub const AUTHENTICATION_INFO: Fields = &[plain(1, "scheme", Text), plain(2, "credentials", Text)];
pub const PUSH_CONFIG: Fields = &[
    plain(1, "tenant", Text),
    plain(2, "id", Text),
    plain(3, "taskId", Text),
    plain(4, "url", Text),
    plain(5, "token", Text),
    plain(6, "authentication", Message(AUTHENTICATION_INFO)),
];
pub const SEND_MESSAGE_REQUEST: Fields = &[
    plain(1, "tenant", Text),
    plain(2, "message", Message(MESSAGE)),
    plain(3, "configuration", Message(SEND_MESSAGE_CONFIGURATION)),
    plain(4, "metadata", Struct),
];
pub const GET_TASK_REQUEST: Fields =
    &[plain(1, "tenant", Text), plain(2, "id", Text), optional(3, "historyLength", Int32)];
pub const LIST_TASKS_REQUEST: Fields = &[
    plain(1, "tenant", Text),
    plain(2, "contextId", Text),
    plain(3, "status", Enum(TASK_STATES)),
    optional(4, "pageSize", Int32),
    plain(5, "pageToken", Text),
    optional(6, "historyLength", Int32),
    plain(7, "statusTimestampAfter", Timestamp),
    optional(8, "includeArtifacts", Bool),
];
pub const LIST_TASKS_RESPONSE: Fields = &[
    repeated(1, "tasks", Message(TASK)),
    plain(2, "nextPageToken", Text),
    plain(3, "pageSize", Int32),
    plain(4, "totalSize", Int32),
];
pub const CANCEL_TASK_REQUEST: Fields = &[plain(1, "tenant", Text), plain(2, "id", Text), plain(3, "metadata", Struct)];
pub const GET_PUSH_CONFIG_REQUEST: Fields = &[plain(1, "tenant", Text), plain(2, "taskId", Text), plain(3, "id", Text)];
pub const DELETE_PUSH_CONFIG_REQUEST: Fields =
    &[plain(1, "tenant", Text), plain(2, "taskId", Text), plain(3, "id", Text)];
pub const SUBSCRIBE_TO_TASK_REQUEST: Fields = &[plain(1, "tenant", Text), plain(2, "id", Text)];
pub const LIST_PUSH_CONFIGS_REQUEST: Fields =
    &[plain(1, "taskId", Text), plain(2, "pageSize", Int32), plain(3, "pageToken", Text), plain(4, "tenant", Text)];
pub const GET_EXTENDED_AGENT_CARD_REQUEST: Fields = &[plain(1, "tenant", Text)];
pub const SEND_MESSAGE_RESPONSE: Fields = &[choice(1, "task", Message(TASK)), choice(2, "message", Message(MESSAGE))];
pub const STREAM_RESPONSE: Fields = &[
    choice(1, "task", Message(TASK)),
    choice(2, "message", Message(MESSAGE)),
    choice(3, "statusUpdate", Message(TASK_STATUS_UPDATE_EVENT)),
    choice(4, "artifactUpdate", Message(TASK_ARTIFACT_UPDATE_EVENT)),
];
pub const LIST_PUSH_CONFIGS_RESPONSE: Fields =
    &[repeated(1, "configs", Message(PUSH_CONFIG)), plain(2, "nextPageToken", Text)];

//! The protocol's keys, recognised in every spelling that an agent might act on.

macro_rules! keys {
    ($($key:ident = $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Key { Other, $($key,)* }

        const KEYS: &[(Key, &str)] = &[$((Key::$key, $name),)*];

        impl Key {
            /// The camelCase spelling.
            pub fn name(self) -> &'static str {
                match self { Self::Other => "", $(Self::$key => $name,)* }
            }

            #[inline]
            fn exact(name: &[u8]) -> Option<Self> {
                $(if name == $name.as_bytes() { return Some(Self::$key); })*
                None
            }
        }
    };
}

keys! {
    AcceptedOutputModes = "acceptedOutputModes", Append = "append", Artifact = "artifact",
    ArtifactId = "artifactId", Artifacts = "artifacts", ArtifactUpdate = "artifactUpdate",
    Authentication = "authentication", Blocking = "blocking", Bytes = "bytes", Code = "code",
    Configuration = "configuration", ContextId = "contextId", Credentials = "credentials", Data = "data",
    Description = "description", Details = "details", Error = "error", Extensions = "extensions", File = "file",
    Filename = "filename", Final = "final", History = "history", HistoryLength = "historyLength", Id = "id",
    IncludeArtifacts = "includeArtifacts", JsonRpc = "jsonrpc", Kind = "kind", LastChunk = "lastChunk",
    MediaType = "mediaType", Message = "message", MessageId = "messageId", Metadata = "metadata",
    Method = "method", MimeType = "mimeType", Name = "name", PageSize = "pageSize", PageToken = "pageToken",
    Params = "params", Parent = "parent", Parts = "parts", PushNotification = "pushNotification",
    PushNotificationConfig = "pushNotificationConfig", PushNotificationConfigId = "pushNotificationConfigId",
    Raw = "raw", ReferenceTaskIds = "referenceTaskIds", Result = "result",
    ReturnImmediately = "returnImmediately", Role = "role", Scheme = "scheme", Schemes = "schemes",
    SessionId = "sessionId", State = "state", Status = "status", StatusTimestampAfter = "statusTimestampAfter",
    StatusUpdate = "statusUpdate", Task = "task", TaskId = "taskId",
    TaskPushNotificationConfig = "taskPushNotificationConfig", Tenant = "tenant", Text = "text",
    Timestamp = "timestamp", Token = "token", Type = "type", Uri = "uri", Url = "url",
}

// The scanner keeps the keys it has seen in one `u128`.
const _: () = assert!(KEYS.len() < 128);

impl Key {
    /// The keys that name a context. The second is from before 0.2, and some agents still take it.
    pub(crate) const OF_CONTEXT: [Self; 2] = [Self::ContextId, Self::SessionId];

    /// Recognises a key as it is written, quotes included.
    #[inline]
    pub(super) fn of(literal: &[u8]) -> Self {
        Self::exact(&literal[1..literal.len() - 1]).unwrap_or_else(|| Self::respelled(literal))
    }

    fn respelled(literal: &[u8]) -> Self {
        const LONGEST: usize = 32;
        let Some(name) = str::from_utf8(literal).ok().and_then(super::token::unquote) else { return Self::Other };
        let mut folded = [0; LONGEST];
        let mut length = 0;
        for letter in name.chars().filter(|letter| !matches!(letter, '_' | '-')) {
            let ascii = match letter {
                // Go's and Java's case-insensitive matching takes these for ASCII letters.
                '\u{212A}' => b'k',
                '\u{17F}' => b's',
                '\u{130}' | '\u{131}' => b'i',
                _ if letter.is_ascii_alphabetic() => letter as u8,
                _ => return Self::Other,
            };
            let Some(slot) = folded.get_mut(length) else { return Self::Other };
            *slot = ascii;
            length += 1;
        }
        let known = KEYS.iter().find(|(_, known)| known.as_bytes().eq_ignore_ascii_case(&folded[..length]));
        known.map_or(Self::Other, |(key, _)| *key)
    }

    /// Whether the protocol, rather than the user, decides what is inside this key's value.
    pub(super) fn holds_protocol(self) -> bool {
        use Key::*;
        matches!(
            self,
            Artifact
                | Artifacts
                | ArtifactUpdate
                | Authentication
                | Configuration
                | Error
                | File
                | History
                | Message
                | Params
                | Parts
                | PushNotification
                | PushNotificationConfig
                | ReferenceTaskIds
                | Result
                | Schemes
                | Status
                | StatusUpdate
                | Task
                | TaskPushNotificationConfig
        )
    }
}

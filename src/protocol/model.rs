//! What every dialect says, apart from how it spells it.

use bytestring::ByteString;

use super::{Operation, json::Json};

/// The text of an id, with its escapes resolved. Never empty.
pub type Id = ByteString;

/// Members that the protocol does not define, kept so that they stay in place.
pub type Extra = Vec<(Json, Json)>;

pub(crate) fn mint_id() -> Id {
    (&*uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())).into()
}

/// A copy that does not keep the buffer it was read from alive.
pub(crate) fn detach(id: &Id) -> Id {
    Id::from(&**id)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, serde::Serialize, serde::Deserialize)]
pub enum State {
    #[default]
    Unknown,
    Submitted,
    Working,
    Completed,
    Failed,
    Canceled,
    InputRequired,
    Rejected,
    AuthRequired,
}

impl State {
    /// In the order of their protobuf numbers.
    pub const ALL: [Self; 9] = [
        Self::Unknown,
        Self::Submitted,
        Self::Working,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::InputRequired,
        Self::Rejected,
        Self::AuthRequired,
    ];

    /// As 0.3 spells it, and with it the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Submitted => "submitted",
            Self::Working => "working",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::InputRequired => "input-required",
            Self::Rejected => "rejected",
            Self::AuthRequired => "auth-required",
        }
    }

    pub(crate) fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    pub(crate) fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether nothing more happens until the client acts.
    pub(crate) fn is_settled(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Role {
    #[default]
    User,
    Agent,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Text(Json),
    Data(Json),
    Url(Json),
    /// Base64.
    Bytes(Json),
    /// A whole part of a kind that no dialect defines.
    Unknown(Json),
}

impl Content {
    pub fn json(&self) -> &Json {
        let (Self::Text(json) | Self::Data(json) | Self::Url(json) | Self::Bytes(json) | Self::Unknown(json)) = self;
        json
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Part {
    pub content: Content,
    pub media_type: Option<Json>,
    pub filename: Option<Json>,
    pub metadata: Option<Json>,
    pub extra: Extra,
}

impl Part {
    pub fn new(content: Content) -> Self {
        Self { content, media_type: None, filename: None, metadata: None, extra: Extra::new() }
    }

    pub fn text(text: &str) -> Self {
        Self::new(Content::Text(Json::string(text)))
    }

    /// Whether its media type is `essence`, whatever the parameters.
    pub(crate) fn is_of_type(&self, essence: &str) -> bool {
        let media_type = self.media_type.as_ref().and_then(Json::text);
        media_type.is_some_and(|text| text.split(';').next().unwrap_or("").trim().eq_ignore_ascii_case(essence))
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Message {
    pub id: Option<Id>,
    pub context_id: Option<Id>,
    pub task_id: Option<Id>,
    pub role: Role,
    pub parts: Vec<Part>,
    pub metadata: Option<Json>,
    pub extensions: Option<Json>,
    pub reference_task_ids: Vec<Id>,
    pub extra: Extra,
}

impl Message {
    pub fn from_agent(parts: Vec<Part>) -> Self {
        Self { id: Some(mint_id()), role: Role::Agent, parts, ..Self::default() }
    }

    /// Its text parts, a line each.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter(|part| matches!(part.content, Content::Text(_)));
        texts.filter_map(|part| part.content.json().text()).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Artifact {
    pub id: Id,
    pub name: Option<Json>,
    pub description: Option<Json>,
    pub parts: Vec<Part>,
    pub metadata: Option<Json>,
    pub extensions: Option<Json>,
    pub extra: Extra,
}

impl From<Message> for Artifact {
    fn from(message: Message) -> Self {
        let Message { id, parts, metadata, extensions, extra, .. } = message;
        Self { id: id.unwrap_or_else(mint_id), parts, metadata, extensions, extra, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Status {
    pub state: State,
    pub message: Option<Box<Message>>,
    pub timestamp: Option<Json>,
    pub extra: Extra,
}

impl Status {
    /// A status that the gateway gives, as of now.
    pub fn now(state: State, message: Option<Message>) -> Self {
        let timestamp = Some(Json::string(&format!("{:.6}", jiff::Timestamp::now())));
        Self { state, message: message.map(Box::new), timestamp, extra: Extra::new() }
    }

    pub fn saying(state: State, text: &str) -> Self {
        Self::now(state, Some(Message::from_agent(vec![Part::text(text)])))
    }

    pub fn time(&self) -> Option<jiff::Timestamp> {
        parse_time(&self.timestamp.as_ref()?.text()?)
    }

    /// What a message becomes in the midst of a task.
    pub(crate) fn working_with(message: Message) -> Self {
        Self::now(State::Working, Some(message))
    }
}

/// A timestamp without a zone is UTC.
pub(crate) fn parse_time(text: &str) -> Option<jiff::Timestamp> {
    text.parse().ok().or_else(|| jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok())
}

/// Which task something belongs to, as far as is known.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Ids {
    pub task: Option<Id>,
    pub context: Option<Id>,
}

impl Ids {
    /// Takes from `other` whichever ids are missing here.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        for (own, other) in [(&mut self.task, &other.task), (&mut self.context, &other.context)] {
            if own.is_none() {
                *own = other.as_ref().map(detach);
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Task {
    pub ids: Ids,
    pub status: Status,
    pub artifacts: Vec<Artifact>,
    pub history: Vec<Message>,
    pub metadata: Option<Json>,
    pub extra: Extra,
}

impl Task {
    /// The client's message that began it.
    pub(crate) fn first_message(&self) -> Option<Message> {
        self.history.iter().find(|message| message.role == Role::User).cloned()
    }

    /// Keeps the most recent `length` messages.
    pub(crate) fn trim_history(&mut self, length: Option<u32>) {
        if let Some(length) = length {
            self.history.drain(..self.history.len().saturating_sub(length as usize));
        }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct StatusUpdate {
    pub ids: Ids,
    pub status: Status,
    /// A 0.3 agent said that the stream ends here, whatever the state.
    pub closes: bool,
    pub metadata: Option<Json>,
    pub extra: Extra,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct ArtifactUpdate {
    pub ids: Ids,
    pub artifact: Artifact,
    pub append: bool,
    pub last_chunk: bool,
    pub metadata: Option<Json>,
    pub extra: Extra,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Task(Task),
    Message(Message),
    Status(StatusUpdate),
    Artifact(ArtifactUpdate),
}

impl Event {
    pub fn status(ids: Ids, status: Status) -> Self {
        Self::Status(StatusUpdate { ids, status, ..StatusUpdate::default() })
    }

    pub(crate) fn whole_artifact(ids: Ids, artifact: Artifact) -> Self {
        Self::Artifact(ArtifactUpdate { ids, artifact, last_chunk: true, ..ArtifactUpdate::default() })
    }

    /// The task and the context.
    pub fn ids(&self) -> (Option<&Id>, Option<&Id>) {
        match self {
            Self::Message(message) => (message.task_id.as_ref(), message.context_id.as_ref()),
            Self::Task(Task { ids, .. })
            | Self::Status(StatusUpdate { ids, .. })
            | Self::Artifact(ArtifactUpdate { ids, .. }) => (ids.task.as_ref(), ids.context.as_ref()),
        }
    }

    /// The ids of anything but a message, which need not belong to a task.
    pub(crate) fn task_ids_mut(&mut self) -> Option<&mut Ids> {
        match self {
            Self::Message(_) => None,
            Self::Task(Task { ids, .. })
            | Self::Status(StatusUpdate { ids, .. })
            | Self::Artifact(ArtifactUpdate { ids, .. }) => Some(ids),
        }
    }

    /// Gives every mention of the context `old` the name `new`, in the event's messages too.
    pub(crate) fn rename_context(&mut self, old: &str, new: &Id) {
        let rename = |context: &mut Option<Id>| {
            if context.as_deref() == Some(old) {
                *context = Some(new.clone());
            }
        };
        self.task_ids_mut().into_iter().for_each(|ids| rename(&mut ids.context));
        let (status, messages) = match self {
            Self::Task(task) => (Some(&mut task.status), &mut task.history[..]),
            Self::Message(message) => (None, std::slice::from_mut(message)),
            Self::Status(update) => (Some(&mut update.status), &mut [][..]),
            Self::Artifact(_) => return,
        };
        let said = status.and_then(|status| status.message.as_deref_mut());
        messages.iter_mut().chain(said).for_each(|message| rename(&mut message.context_id));
    }

    pub(crate) fn task_status(&self) -> Option<&Status> {
        match self {
            Self::Task(Task { status, .. }) | Self::Status(StatusUpdate { status, .. }) => Some(status),
            Self::Message(_) | Self::Artifact(_) => None,
        }
    }

    pub fn state(&self) -> Option<State> {
        self.task_status().map(|status| status.state)
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct PushConfig {
    pub id: Option<Id>,
    pub task_id: Option<Id>,
    pub url: ByteString,
    pub token: Option<ByteString>,
    /// 0.3 lists several. The first is used.
    pub schemes: Vec<ByteString>,
    pub credentials: Option<ByteString>,
    pub extra: Extra,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct ListQuery {
    pub state: Option<State>,
    pub page_size: Option<u32>,
    pub page_token: Option<ByteString>,
    pub updated_since: Option<jiff::Timestamp>,
    pub include_artifacts: bool,
}

/// One operation's parameters. Each operation uses the fields that it has.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Request {
    pub operation: Operation,
    /// What the request acts on, wherever in it they were named.
    pub ids: Ids,
    pub tenant: Option<ByteString>,
    /// Its own ids are in `ids`.
    pub message: Option<Box<Message>>,
    pub return_immediately: Option<bool>,
    pub accepted_output_modes: Option<Json>,
    pub history_length: Option<u32>,
    pub configuration_extra: Extra,
    pub push: Option<Box<PushConfig>>,
    pub push_id: Option<Id>,
    pub list: Option<Box<ListQuery>>,
    /// An extension's method and parameters.
    pub extension: Option<Box<(Json, Option<Json>)>>,
    pub metadata: Option<Json>,
    pub extra: Extra,
}

impl Request {
    /// About how many bytes its model takes beside the body that it was read from.
    pub(crate) fn overhead(&self) -> usize {
        let extras = |extra: &Extra| extra.capacity() * size_of::<(Json, Json)>();
        let of_message = |message: &Message| {
            let parts: usize = message.parts.iter().map(|part| extras(&part.extra)).sum();
            message.parts.capacity() * size_of::<Part>() + parts + extras(&message.extra)
        };
        self.message.as_deref().map_or(0, of_message) + extras(&self.extra) + extras(&self.configuration_extra)
    }

    pub fn about(operation: Operation, task: Option<Id>) -> Self {
        Self { operation, ids: Ids { task, context: None }, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct TaskPage {
    pub tasks: Vec<Task>,
    pub next_page_token: String,
    pub page_size: u32,
    pub total_size: u64,
    pub include_artifacts: bool,
}

/// What an operation that does not stream answers.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// The task or message that answers a send, or the task that answers a get or a cancel.
    Event(Event),
    Tasks(TaskPage),
    Push(PushConfig),
    Pushes(Vec<PushConfig>),
    Empty,
    /// A card, or an extension's result.
    Raw(Json),
}

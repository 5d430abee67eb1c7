//! What the layers know of a dialect. They read this, and name no vendor.
//!
//! A client is known only by its spelling. So `methods`, `version` and `stream_refusal` count only in the description
//! that a spelling is named after, and a client that spells as its agent does is taken to expect how that behaves.

use crate::protocol::{Dialect, Operation};

pub struct Description {
    /// As the configuration, the status page and the metrics write it.
    pub name: &'static str,
    /// Whose reader and writer it uses. Two descriptions may share one.
    pub spelling: Dialect,
    /// Its operations, with their JSON-RPC methods.
    pub methods: &'static [(Operation, &'static str)],
    /// What its agents are sent as `A2A-Version`.
    pub version: Option<&'static str>,
    /// The header that lists extensions, in a request and in its reply.
    pub extensions_header: &'static str,
    /// Headers of its own, which pass from any client to any agent.
    pub own_headers: &'static [&'static str],
    pub clients: Clients,
    pub agents: Agents,
}

/// What its clients expect.
pub struct Clients {
    /// What they add to an agent's base URL before they post to it.
    pub endpoint_path: &'static str,
    /// Below this path every request and card is in this dialect, for requests that cannot be told by their shape.
    pub pinned_path: Option<&'static str>,
    pub stream_refusal: StreamRefusal,
}

/// How a streaming call that fails before its first event is answered. Clients lose the error's code unless it comes
/// as their own servers send it.
#[derive(Clone, Copy)]
pub enum StreamRefusal {
    Json,
    /// As an event, unless the request itself was refused.
    Event,
    /// As an event only if it is the agent's internal error.
    EventIfInternal,
}

/// How its agents behave.
pub struct Agents {
    /// They can be asked for a task. Otherwise the gateway holds their tasks.
    pub keep_tasks: bool,
    /// What they post to a webhook, if they have push at all.
    pub notifications: Option<Notifications>,
    pub have_extended_card: bool,
    /// They know only the contexts that they made, and take none that a client names.
    pub make_contexts: bool,
    /// They put a `cache_id` in what they say, which the client may then name.
    pub hand_out_cache_ids: bool,
    /// A follow-up must name its context as well as its task.
    pub need_context: bool,
    /// They take a message that has no `kind`, `messageId` or role.
    pub take_incomplete_messages: bool,
    /// A send waits for its task unless it says otherwise.
    pub wait_by_default: bool,
    pub open_subscription_with_task: bool,
    /// They, rather than the gateway, decide whether a finished task takes another message from their own clients.
    pub may_reopen_tasks: bool,
    /// Their reply to a cancel is the task. Otherwise only its being an error or not means anything.
    pub answer_cancel_with_task: bool,
    /// Their events may have no blank line between them, and a JSON reply to a stream is one event. Reading events
    /// that have no JSON-RPC envelope is the spelling's job.
    pub send_bare_events: bool,
    /// The file links that they hand out need their credential.
    pub guard_file_links: bool,
    /// Where they serve resources that belong to a context.
    pub context_resources: Option<ResourcePath>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Notifications {
    /// Each event by itself.
    Events,
    /// The whole task, after each change.
    WholeTasks,
}

/// A path of the form `{before}CONTEXT{between}ID`.
pub struct ResourcePath {
    pub before: &'static str,
    pub between: &'static str,
}

impl ResourcePath {
    /// The context and the id, still percent-encoded.
    pub fn read<'a>(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let (context, id) = path.strip_prefix(self.before)?.split_once(self.between)?;
        (!context.contains('/') && !id.contains('/')).then_some((context, id))
    }

    pub fn write(&self, context: &str, id: &str) -> String {
        format!("{}{context}{}{id}", self.before, self.between)
    }
}

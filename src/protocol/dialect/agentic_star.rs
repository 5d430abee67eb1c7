//! AGENTIC STAR: spelled as 0.3 is, but a task is a whole conversation, which the agent names.
//!
//! Its clients count as 0.3's. They are told only by a message that has neither an id nor a role, which the reader
//! notes as `Marks::abbreviated`.

use super::{
    description::{Agents, Clients, Description, ResourcePath},
    v03,
};

pub(crate) const DESCRIPTION: Description = Description {
    name: "agentic-star",
    clients: Clients { endpoint_path: "/api/v1/a2a", ..v03::DESCRIPTION.clients },
    agents: Agents {
        notifications: None,
        have_extended_card: false,
        make_contexts: true,
        need_context: true,
        take_incomplete_messages: true,
        guard_file_links: true,
        context_resources: Some(ResourcePath { before: "/api/v1/conversations/", between: "/ui-resources/" }),
        ..v03::DESCRIPTION.agents
    },
    ..v03::DESCRIPTION
};

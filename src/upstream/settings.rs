//! An agent's configuration, with what it takes from the rest of the file.

use std::sync::Arc;

use crate::config::{self, Limits};

/// All that a remote agent is made from. While it stays the same, a reload keeps the agent and its connections.
#[derive(Clone, PartialEq)]
pub struct Settings {
    pub name: Arc<str>,
    pub agent: config::Agent,
    pub limits: Limits,
    pub public_url: url::Url,
    pub is_one_of_several: bool,
}

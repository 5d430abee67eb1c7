//! Where each member stands in one of a group's tasks. It is stored with the task, as its producer's notes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{
        json::Json,
        model::{Id, State},
    },
    store::Record,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Roster {
    pub seats: Vec<Seat>,
}

impl Record for Roster {}

#[derive(Serialize, Deserialize)]
pub struct Seat {
    pub name: Arc<str>,
    /// `None` until the member is called.
    pub state: Option<State>,
    pub error: Option<String>,
    /// The member's own ids.
    pub task: Option<Id>,
    pub context: Option<Id>,
    /// What it asked, as a 1.0 message, while it waits for input.
    pub question: Option<String>,
    /// It failed in a way that leaves open whether it did the work.
    pub may_have_run: bool,
}

impl Seat {
    pub fn is_running(&self) -> bool {
        self.state.is_some_and(|state| !state.is_settled())
    }

    pub fn is_asking(&self) -> bool {
        self.state.is_some_and(State::is_interrupted)
    }

    /// Whether its agent has a task that has not ended.
    pub fn is_open(&self) -> bool {
        self.is_running() || self.is_asking()
    }

    pub fn has_completed(&self) -> bool {
        self.state == Some(State::Completed)
    }

    /// Its name and what became of it.
    pub fn account(&self) -> Option<String> {
        let state = self.state?.name();
        Some(match &self.error {
            Some(error) => format!("{} ({state}: {error})", self.name),
            None => format!("{} ({state})", self.name),
        })
    }
}

impl Roster {
    pub fn of(names: impl Iterator<Item = Arc<str>>) -> Self {
        let seat = |name| Seat {
            name,
            state: None,
            error: None,
            task: None,
            context: None,
            question: None,
            may_have_run: false,
        };
        Self { seats: names.map(seat).collect() }
    }

    /// The task's `metadata`. A member that was never called reads as `unknown`, and says why.
    pub fn metadata(&self) -> Json {
        Json::build(|out| {
            out.raw("{\"fanOut\":{\"members\":{");
            for seat in &self.seats {
                out.key(&seat.name).object(|out| {
                    out.key("state").word(seat.state.unwrap_or_default().name());
                    out.optional_string(
                        "error",
                        if seat.state.is_some() { seat.error.as_deref() } else { Some("not called") },
                    );
                });
            }
            out.raw("}}}");
        })
    }
}

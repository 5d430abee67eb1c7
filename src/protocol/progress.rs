//! Decides, from a stream's events, whether it has said all that it has to.

use super::model::Event;

#[derive(Clone, Copy, Default)]
pub struct Progress {
    has_task: bool,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// More must come.
    #[default]
    Open,
    /// A whole task that waits for input. A follow-up's stream may open with that, as the task was, and go on.
    WaitingTask,
    /// A whole task that has finished. Some agents send its artifacts after it.
    FinishedTask,
    /// A last status, or a message that stands for the whole answer.
    Final,
}

impl Progress {
    /// For a stream that is joined in the middle of its task.
    pub(crate) fn in_task() -> Self {
        Self { has_task: true, stage: Stage::Open }
    }

    pub fn note(&mut self, event: &Event) {
        self.stage = match event {
            Event::Status(update) if update.closes || update.status.state.is_settled() => Stage::Final,
            Event::Task(task) if task.status.state.is_terminal() => Stage::FinishedTask,
            Event::Task(task) if task.status.state.is_interrupted() => Stage::WaitingTask,
            Event::Message(_) if !self.has_task => Stage::Final,
            Event::Message(_) => self.stage,
            Event::Artifact(_) if self.stage != Stage::WaitingTask => self.stage,
            _ => Stage::Open,
        };
        self.has_task |= !matches!(event, Event::Message(_));
    }

    /// Whether any event so far was about a task.
    pub(crate) fn has_task(self) -> bool {
        self.has_task
    }

    /// Whether the stream would be whole if it ended here.
    pub(crate) fn may_end(self) -> bool {
        self.stage != Stage::Open
    }

    /// Whether there is no need to wait for more.
    pub(crate) fn has_ended(self) -> bool {
        self.stage == Stage::Final
    }
}

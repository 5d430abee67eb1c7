//! What a sample does with a message. The first word of its text decides:
//!
//! | Word | What happens |
//! |---|---|
//! | `reply` | A direct message, "direct reply"; an artifact at the vendors, who have no direct messages. |
//! | `ask` | Asks "which colour?". The answer X completes the task with "answer: X". |
//! | `chunks` | The artifact "out", in five chunks from "c0 " to "c4 ". |
//! | `slow` | The same, 300 ms apart and with progress. |
//! | `wait` | Works until it is cancelled, or for a minute. |
//! | `silent` | No event for 10 s. |
//! | `file` | A file by URL, a file by bytes and a data part. |
//! | `mirror` | An artifact that holds the parts received. |
//! | `fail` | Fails with "failed on purpose". |
//! | `crash` | The connection breaks in mid-stream. |
//! | `echo X` | An artifact with the text X. |
//!
//! Anything else gets a short answer that says it comes from a sample.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Agent, Sample, star_artifacts,
    tasks::{Artifact, Events, Part, Record, State, Task, new_id},
};

pub const DIRECT_REPLY: &str = "direct reply";
const QUESTION: &str = "which colour?";

fn text_of(message: &Value) -> &str {
    message["parts"].as_array().into_iter().flatten().find_map(|part| part["text"].as_str()).unwrap_or_default()
}

pub fn wants_direct_reply(message: &Value) -> bool {
    message["taskId"].is_null() && text_of(message).split_whitespace().next() == Some("reply")
}

/// Plays the message's scenario in the background, so that it goes on when the client leaves.
pub fn start(agent: &Agent, task: &Task, message: &Value) -> Events {
    let mut record = task.lock();
    let is_answer = record.now.status.state == State::InputRequired;
    record.begin_turn(message.clone());
    let turn = Turn {
        sample: agent.sample,
        origin: agent.origin.clone(),
        task: task.clone(),
        id: new_id(),
        stop: record.turn.clone(),
    };
    let message = message.clone();
    tokio::spawn(async move { turn.stop.run_until_cancelled(turn.play(&message, is_answer)).await });
    // As on the official servers, the stream of an answer starts with an update and not with the task.
    record.stream(!is_answer)
}

struct Turn {
    sample: Sample,
    origin: String,
    task: Task,
    id: String,
    stop: CancellationToken,
}

impl Turn {
    async fn play(&self, message: &Value, is_answer: bool) {
        let text = text_of(message).trim_start();
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        self.state(State::Working, None);
        match word {
            _ if is_answer => self.say("answer", format!("answer: {text}")),
            "reply" => self.say("reply", DIRECT_REPLY),
            "ask" => return self.ask(),
            "chunks" | "slow" => {
                for index in 0..5 {
                    if word == "slow" {
                        sleep(Duration::from_millis(300)).await;
                        self.state(State::Working, Some(&format!("step {index}")));
                    }
                    self.output("out", vec![Part::Text(format!("c{index} "))], index > 0, index == 4);
                }
            }
            "wait" | "silent" => {
                sleep(Duration::from_secs(if word == "wait" { 60 } else { 10 })).await;
                self.say("out", "done");
            }
            "file" => self.files(),
            "mirror" => {
                let parts = message["parts"].as_array().into_iter().flatten().cloned();
                self.output("mirror", parts.map(Part::Verbatim).collect(), false, true);
            }
            "fail" => return self.state(State::Failed, Some("failed on purpose")),
            "crash" => return self.change(Record::crash),
            "echo" => self.say("echo", rest),
            _ => self.introduce().await,
        }
        self.state(State::Completed, (self.sample == Sample::AgenticStar).then_some("The sample has finished."));
    }

    fn ask(&self) {
        if self.sample == Sample::AgenticStar {
            self.add(star_artifacts::interaction(&self.id, QUESTION));
        }
        self.state(State::InputRequired, Some(QUESTION));
    }

    fn files(&self) {
        let mut parts = vec![
            Part::Inline { base64: "APv//mhlbGxv", name: "a.bin", media_type: "application/octet-stream" },
            Part::Data(json!({"snake_key": 1, "camelKey": {"taskId": "keep", "state": "input_required"}})),
        ];
        if self.sample == Sample::AgenticStar {
            self.add(star_artifacts::file(&self.id, &self.origin));
            self.add(star_artifacts::ui_resource(&self.id));
        } else {
            let url = "https://files.invalid/report.pdf".to_owned();
            parts.insert(0, Part::Link { url, name: "report.pdf", media_type: "application/pdf" });
        }
        self.output("files", parts, false, true);
    }

    async fn introduce(&self) {
        self.state(State::Working, Some("Writing a sample answer"));
        let first = format!("This is a sample agent that speaks the {} dialect. ", self.sample.dialect());
        self.output("out", vec![Part::Text(first)], false, false);
        sleep(Duration::from_millis(100)).await;
        let second = "Try: ask, slow, file, fail, or echo and some text.".to_owned();
        self.output("out", vec![Part::Text(second)], true, true);
    }

    fn say(&self, name: &'static str, text: impl Into<String>) {
        self.output(name, vec![Part::Text(text.into())], false, true);
    }

    fn output(&self, name: &'static str, parts: Vec<Part>, append: bool, last: bool) {
        let id = if self.sample == Sample::AgenticStar { format!("result-{}", self.id) } else { name.to_owned() };
        self.change(|record| record.add(Artifact { id, name, parts, metadata: Value::Null }, append, last));
    }

    fn add(&self, artifact: Artifact) {
        self.change(|record| record.add(artifact, false, true));
    }

    fn state(&self, state: State, text: Option<&str>) {
        self.change(|record| record.set_state(state, text));
    }

    /// Checked under the lock, so that nothing follows a cancel.
    fn change(&self, change: impl FnOnce(&mut Record)) {
        let mut record = self.task.lock();
        if !self.stop.is_cancelled() {
            change(&mut record);
        }
    }
}

//! The artifacts that only AGENTIC STAR has.

use serde_json::json;

use super::tasks::{Artifact, Part};

pub const REPORT: &str = "This is a sample report.\n";
pub const REPORT_PATH: &str = "/api/v1/files/proxy?path=report.txt";

pub fn interaction(turn: &str, question: &str) -> Artifact {
    let parts = vec![Part::Text(question.to_owned())];
    Artifact { id: format!("interaction-{turn}"), name: "Question", parts, metadata: json!({"messageId": turn}) }
}

pub fn file(turn: &str, origin: &str) -> Artifact {
    let name = "report.txt";
    Artifact {
        id: format!("file-{name}-{turn}"),
        name,
        parts: vec![Part::Link { url: format!("{origin}{REPORT_PATH}"), name, media_type: "text/plain" }],
        metadata: json!({"filepath": name, "source": "agent", "isPrimary": true, "size": REPORT.len()}),
    }
}

pub fn ui_resource(turn: &str) -> Artifact {
    Artifact {
        id: format!("ui-resource-{turn}"),
        name: "UI resource",
        parts: vec![Part::Data(json!({"type": "html", "tool_call_id": turn, "altText": "A sample chart"}))],
        metadata: json!({"messageId": turn}),
    }
}

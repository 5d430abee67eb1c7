//! Each sample's agent card, in its own dialect.

use serde_json::{Value, json};

use super::{Agent, Sample};

pub fn public(agent: &Agent) -> Value {
    card(agent, Vec::new())
}

pub fn extended(agent: &Agent) -> Value {
    card(agent, vec![skill("extended", "Listed only in the extended card")])
}

fn skill(id: &str, description: &str) -> Value {
    json!({"id": id, "name": id, "description": description, "tags": ["sample"]})
}

fn card(agent: &Agent, more_skills: Vec<Value>) -> Value {
    let sample = agent.sample;
    let name = format!("Sample agent ({})", sample.dialect());
    let description = format!("A sample that speaks only the {} dialect and gives canned answers.", sample.dialect());
    let url = format!("{}{}", agent.origin, sample.path());
    let modes = ["text/plain", "application/json"];
    let words = "Understands reply, ask, chunks, slow, wait, silent, file, mirror, fail, crash and echo";
    let skills = [vec![skill("scenarios", words)], more_skills].concat();
    match sample {
        Sample::V1 => json!({
            "name": name, "description": description, "version": "1.0.0",
            "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {"streaming": true, "pushNotifications": true, "extendedAgentCard": true},
            "defaultInputModes": modes, "defaultOutputModes": modes, "skills": skills,
        }),
        Sample::V03 => json!({
            "name": name, "description": description, "version": "1.0.0",
            "protocolVersion": "0.3.0", "url": url, "preferredTransport": "JSONRPC",
            "capabilities": {"streaming": true, "pushNotifications": true},
            "supportsAuthenticatedExtendedCard": true,
            "defaultInputModes": modes, "defaultOutputModes": modes, "skills": skills,
        }),
        Sample::AgenticStar => json!({
            "name": name, "description": description, "version": "1.0.0",
            "protocolVersion": "0.3.0", "url": url, "preferredTransport": "JSONRPC",
            "capabilities": {"streaming": true, "pushNotifications": false},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "security": [{"bearer": ["a2a:all"]}],
            "defaultInputModes": modes, "defaultOutputModes": modes,
            "skills": [skill("execute_task", words), skill("direct_llm", words)],
        }),
        Sample::Intugle => json!({
            "name": name, "description": description, "version": "0.1.0",
            "supported_interfaces": [{"protocol_binding": "JSONRPC", "protocol_version": "1.0", "url": url}],
            "capabilities": {"streaming": true, "push_notifications": false},
            "security_schemes": {
                "bearerAuth": {"http_auth_security_scheme": {"scheme": "bearer", "bearer_format": "JWT"}},
            },
            "default_input_modes": modes, "default_output_modes": modes, "skills": skills,
        }),
    }
}

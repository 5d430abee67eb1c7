//! Reads a card of any generation, mending what it can and noting each fault.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::interface::take_interfaces;
use super::object::{Faults, Members, Source, items, parse};
use super::{Card, DEFAULT_MODE, DEFAULT_VERSION, Extension, Provider, Skill, unique_id};

/// Fields that describe the agent's own front door, in one generation or another.
const SUPERSEDED: [&str; 6] =
    ["securitySchemes", "security", "securityRequirements", "authentication", "signatures", "protocolVersions"];

impl Card {
    /// Reads an agent's card. One with no name is called `fallback_name`.
    pub fn read(bytes: &[u8], fallback_name: &str) -> Result<Self, String> {
        let mut faults = Faults::default();
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // Raw values escape serde_json's checks on depth, numbers and escapes, and clients would choke on them.
        serde_json::from_slice::<serde_json::Value>(bytes).map_err(|error| format!("the card is not JSON: {error}"))?;
        let members = serde_json::from_slice(bytes).or(Err("the card is not a JSON object"))?;
        let mut source = Source::new(members, "", &mut faults);
        if !looks_like_a_card(&source) {
            return Err("the document is not an agent card".to_owned());
        }

        let (interfaces, dialect) = take_interfaces(&mut source);
        let name = source.required_text("name", fallback_name);
        let mut card = Self {
            description: source.required_text("description", &name),
            version: source.required_text("version", DEFAULT_VERSION),
            provider: take_provider(&mut source, &name),
            documentation_url: source.text("documentationUrl"),
            icon_url: source.text("iconUrl"),
            input_modes: take_default_modes(&mut source, "defaultInputModes"),
            output_modes: take_default_modes(&mut source, "defaultOutputModes"),
            skills: take_skills(&mut source),
            interfaces,
            ..Self::minimal(&name, dialect)
        };
        card.take_capabilities(&mut source);
        for name in SUPERSEDED {
            source.take(name);
        }
        card.unknown = source.members;
        card.faults = faults.0;
        Ok(card)
    }

    fn take_capabilities(&mut self, card: &mut Source<'_>) {
        let extended = ["supportsAuthenticatedExtendedCard", "supportsExtendedAgentCard"].map(|name| card.flag(name));
        let members = match card.take("capabilities") {
            Some(raw) => parse(&raw).unwrap_or_else(|| {
                card.fault("capabilities", "is not an object");
                capabilities_from_list(raw)
            }),
            None => {
                card.fault("capabilities", "is missing");
                Members::new()
            }
        };
        let mut capabilities = Source::new(members, "capabilities.", card.faults);
        self.streaming = capabilities.flag("streaming").unwrap_or(false);
        self.push = capabilities.flag("pushNotifications").unwrap_or(false);
        self.extended = capabilities.flag("extendedAgentCard").unwrap_or(false) || extended.contains(&Some(true));
        self.state_transition_history = capabilities.flag("stateTransitionHistory");
        let extensions = capabilities.list("extensions").into_iter();
        self.extensions =
            extensions.filter_map(|raw| read_extension(capabilities.child(raw, "extension ", "uri")?)).collect();
        self.unknown_capabilities = capabilities.members;
    }
}

/// Tells a card from the error or status page that a server may send in its place, which can have a `name` too.
fn looks_like_a_card(document: &Source<'_>) -> bool {
    let has_any = |names: &[&str]| names.iter().any(|name| document.has(name));
    has_any(&["skills", "capabilities", "supportedInterfaces", "defaultInputModes", "preferredTransport"])
        || (document.has("url") && has_any(&["name", "protocolVersion"]))
        || (document.has("name") && !has_any(&["error", "message", "detail", "status", "code"]))
}

/// Reads `["streaming", {"name": "pushNotifications"}]` as those capabilities being true.
fn capabilities_from_list(list: Box<RawValue>) -> Members {
    let name_of = |item: &RawValue| parse(item).or_else(|| parse(parse::<Members>(item)?.get("name")?));
    items(list).iter().filter_map(|item| Some((name_of(item)?, RawValue::TRUE.to_owned()))).collect()
}

fn take_default_modes(card: &mut Source<'_>, name: &str) -> Vec<String> {
    let mut modes = card.texts(name);
    if modes.is_empty() {
        card.fault(name, "is missing");
        modes.push(DEFAULT_MODE.to_owned());
    }
    modes
}

fn take_provider(card: &mut Source<'_>, agent_name: &str) -> Option<Provider> {
    let raw = card.take("provider")?;
    let mut provider = card.child(raw, "provider ", "organization").filter(|provider| !provider.members.is_empty())?;
    let name = provider.members.get("name").and_then(|name| parse::<String>(name));
    let organization = provider.required_text("organization", name.as_deref().unwrap_or(agent_name));
    let url = Some(provider.required_text("url", "")).filter(|url| !url.is_empty());
    Some(Provider { organization, url, unknown: provider.members })
}

fn take_skills(card: &mut Source<'_>) -> Vec<Skill> {
    let list = card.list("skills").into_iter();
    let mut skills: Vec<_> = list.filter_map(|raw| card.child(raw, "skill ", "name").map(read_skill)).collect();
    if skills.is_empty() {
        card.faults.note("lists no skills");
    }
    let mut taken = HashMap::new();
    for skill in &mut skills {
        if taken.contains_key(&skill.id) {
            card.faults.note("two skills share an id");
        }
        skill.id = unique_id(std::mem::take(&mut skill.id), &mut taken);
    }
    skills
}

fn read_skill(mut skill: Source<'_>) -> Skill {
    let name = skill.text("name");
    let id = skill.required_text("id", name.as_deref().unwrap_or("skill"));
    let name = name.unwrap_or_else(|| {
        skill.fault("name", "is missing");
        id.clone()
    });
    let tags = skill.texts("tags");
    if tags.is_empty() {
        skill.faults.note("a skill has no tags");
    }
    let mut examples = skill.texts("examples");
    if let Some(example) = skill.take("example") {
        skill.faults.note("a skill has `example` for `examples`");
        examples.extend(items(example).iter().map(|item| parse(item).unwrap_or_else(|| item.get().to_owned())));
    }
    // They name the agent's schemes. Without them the card's requirements, which are the gateway's, apply.
    skill.take("security");
    skill.take("securityRequirements");
    Skill {
        description: skill.required_text("description", &name),
        input_modes: skill.texts("inputModes"),
        output_modes: skill.texts("outputModes"),
        unknown: skill.members,
        id,
        name,
        tags,
        examples,
    }
}

fn read_extension(mut extension: Source<'_>) -> Option<Extension> {
    let uri = Some(extension.required_text("uri", "")).filter(|uri| !uri.is_empty())?;
    let mut params = extension.take("params");
    if params.take_if(|params| !params.get().starts_with('{')).is_some() {
        extension.fault("params", "is not an object");
    }
    Some(Extension {
        uri,
        description: extension.text("description"),
        required: extension.flag("required").unwrap_or(false),
        params,
        unknown: extension.members,
    })
}

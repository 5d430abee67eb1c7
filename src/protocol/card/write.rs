//! Writes the card that the gateway serves for an agent.

use super::conceal::Concealer;
use super::object::{Members, Object, json_text};
use super::security::with_security;
use super::{Card, Extension, Front, Skill};
use crate::protocol::Dialect;

impl Card {
    /// The card for clients of `dialect`. The 0.3 card has the 1.0 fields too, and only the 1.0 card is signed.
    pub fn write(&self, dialect: Dialect, front: &Front) -> Vec<u8> {
        let mut writer = Writer::new(self, dialect, front);
        let mut card = writer.card();
        if let Some(signer) = front.signer.as_ref().filter(|_| dialect == Dialect::V1) {
            writer.keep_unknown = false;
            let signatures = signer.sign_card(&card, &writer.card());
            card = card.with_any("signatures", &signatures);
        }
        json_text(&card).into_bytes()
    }

    /// The skills as a JSON array. Only the addresses that the card itself names are known here, and removed.
    pub fn skills_json(&self) -> String {
        let front = Front::default();
        let writer = Writer::new(self, Dialect::V1, &front);
        let skills: Vec<_> = writer.skills().into_iter().map(|skill| writer.concealed(skill)).collect();
        json_text(&skills)
    }

    /// The agent's entry in the list of agents, with its addresses replaced as in the card.
    pub fn listing_json(&self, name: &str, front: &Front) -> String {
        let writer = Writer::new(self, Dialect::V1, front);
        let about = writer.object().with("description", &self.description).with("skills", writer.skills());
        let card_url = format!("{}/.well-known/agent-card.json", front.base_url);
        json_text(
            &writer.object().with("name", name).with("cardUrl", card_url).with_all(writer.concealed(about).members),
        )
    }
}

/// Leaves out every default that is not required, so the card as served is the one that the specification signs.
struct Writer<'a> {
    card: &'a Card,
    dialect: Dialect,
    front: &'a Front,
    concealer: Concealer<'a>,
    keep_unknown: bool,
}

impl<'a> Writer<'a> {
    fn new(card: &'a Card, dialect: Dialect, front: &'a Front) -> Self {
        let concealer = Concealer::new(card.own_urls().chain(&front.hidden_origins), &front.base_url);
        Self { card, dialect, front, concealer, keep_unknown: true }
    }

    fn card(&self) -> Object {
        // The gateway's own fields come after: an issuer may share a host with the agent.
        let mut card = self.concealed(self.agent_fields()).with("supportedInterfaces", self.interfaces());
        if self.dialect == Dialect::V03 {
            card = card
                .with("protocolVersion", "0.3.0")
                .with("url", &self.front.base_url)
                .with("preferredTransport", "JSONRPC")
                .with("supportsAuthenticatedExtendedCard", self.front.extended);
        }
        with_security(card, self.dialect, self.front)
    }

    fn agent_fields(&self) -> Object {
        let card = self.card;
        // The gateway does not serve the agent's pages, so a link to one is left out.
        let public = |url: &'a Option<String>| url.as_ref().filter(|url| !self.concealer.reveals(url));
        let provider = card.provider.as_ref().map(|provider| {
            self.object()
                .with("organization", &provider.organization)
                .with("url", public(&provider.url).unwrap_or(&self.front.base_url))
                .with_all(self.unknown(&provider.unknown))
        });
        self.object()
            .with("name", &card.name)
            .with("description", &card.description)
            .with("version", &card.version)
            .with("provider", provider)
            .with("documentationUrl", public(&card.documentation_url))
            .with("iconUrl", public(&card.icon_url))
            .with("capabilities", self.capabilities())
            .with("defaultInputModes", &card.input_modes)
            .with("defaultOutputModes", &card.output_modes)
            .with("skills", self.skills())
            .with_all(self.unknown(&card.unknown))
    }

    fn interfaces(&self) -> Vec<Object> {
        let base = &self.front.base_url;
        let interface = |url: &str, binding: &str, version: &str| {
            self.object().with("url", url).with("protocolBinding", binding).with("protocolVersion", version)
        };
        if let Some(path) = self.dialect.description().clients.pinned_path {
            return vec![interface(&format!("{base}{path}"), "JSONRPC", "1.0")];
        }
        // The SDKs hand this URL to gRPC as its target, and that takes no `https://`.
        let grpc = self.front.grpc_authority.as_ref().map(|authority| {
            let tenant = Some(&self.front.grpc_tenant).filter(|tenant| !tenant.is_empty());
            interface(authority, "GRPC", "1.0").with("tenant", tenant)
        });
        let rest = interface(&format!("{base}/rest"), "HTTP+JSON", "1.0");
        [interface(base, "JSONRPC", "1.0"), rest]
            .into_iter()
            .chain(grpc)
            .chain([interface(base, "JSONRPC", "0.3")])
            .collect()
    }

    fn capabilities(&self) -> Object {
        // Intugle has neither operation.
        let standard = self.dialect != Dialect::Intugle;
        let extensions: Vec<_> = self.card.extensions.iter().map(|extension| self.extension(extension)).collect();
        self.object()
            .with("streaming", self.front.streaming)
            .with("pushNotifications", self.front.push && standard)
            .with("extendedAgentCard", standard.then_some(self.front.extended))
            .with("stateTransitionHistory", self.card.state_transition_history.filter(|_| self.dialect == Dialect::V03))
            .with_any("extensions", &extensions)
            .with_all(self.unknown(&self.card.unknown_capabilities))
    }

    fn extension(&self, extension: &Extension) -> Object {
        self.object()
            .with("uri", &extension.uri)
            .with("description", &extension.description)
            .with("required", extension.required.then_some(true))
            .with("params", &extension.params)
            .with_all(self.unknown(&extension.unknown))
    }

    fn skills(&self) -> Vec<Object> {
        let write = |skill: &Skill| {
            self.object()
                .with("id", &skill.id)
                .with("name", &skill.name)
                .with("description", &skill.description)
                .with("tags", &skill.tags)
                .with_any("examples", &skill.examples)
                .with_any("inputModes", &skill.input_modes)
                .with_any("outputModes", &skill.output_modes)
                .with_all(self.unknown(&skill.unknown))
        };
        self.card.skills.iter().map(write).collect()
    }

    fn object(&self) -> Object {
        Object::new(self.dialect == Dialect::Intugle)
    }

    fn unknown(&self, members: &Members) -> Members {
        if self.keep_unknown { members.clone() } else { Members::new() }
    }

    fn concealed(&self, object: Object) -> Object {
        let members = object.members.iter();
        self.object()
            .with_all(members.map(|(key, value)| (self.concealer.text(key).into_owned(), self.concealer.json(value))))
    }
}

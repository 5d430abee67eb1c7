//! `[agents.NAME]` and `[groups.NAME]`.

use std::{collections::BTreeMap, num::NonZero};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use super::{File, Header, HttpUrl, LimitSettings, Name, OneOrMany, ScopeName, Secret, Span};
use crate::protocol::{
    Binding,
    dialect::{Description, agentic_star, intugle, v1, v03},
};

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// The endpoint that is dialled. A list names replicas.
    pub url: OneOrMany<HttpUrl>,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub dialect: DialectSetting,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub binding: BindingSetting,
    /// What the agent is given on every call. Default: nothing.
    pub credential: Option<Credential>,
    /// Scopes that a caller needs on top of the operation's.
    #[serde(default, deserialize_with = "super::values::list")]
    pub scopes: Vec<ScopeName>,
    /// The issuers whose callers it takes. Default: all.
    pub issuers: Option<Vec<String>>,
    /// A `Host` at whose root it is also served.
    pub host: Option<String>,
    /// Default: `.well-known/agent-card.json`, then `agent.json`, below `url` and then at its origin.
    pub card_url: Option<HttpUrl>,
    /// The card itself, for an agent that serves none.
    pub card_file: Option<File>,
    /// What the card is fetched with. Default: `credential`, unless that is `"forward"`.
    pub card_credential: Option<Credential>,
    /// Whether the served card needs a token. Default: as the agent's own does.
    pub card: Option<Visibility>,
    /// The authorities that its certificate comes from. Default: the system's.
    pub ca_file: Option<File>,
    /// A certificate to present to it, in PEM.
    pub client_cert: Option<File>,
    pub client_key: Option<File>,
    /// Further headers of the client's that reach it.
    #[serde(default, deserialize_with = "super::values::list")]
    pub forward_headers: Vec<Header>,
    /// A header that is given a value of its own for each context.
    pub session_header: Option<Header>,
    /// JSON-RPC methods that are passed on although the gateway does not know them.
    #[serde(default, deserialize_with = "super::values::list")]
    pub extension_methods: Vec<String>,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub streams: Streams,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub resolve: Resolve,
    /// Any replica can serve any task.
    #[serde(default)]
    pub shared_state: bool,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub isolation: Isolation,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub client_contexts: ClientContexts,
    /// Default: `"relay"` for AGENTIC STAR with a credential of the gateway's, otherwise `"untouched"`.
    pub files: Option<Files>,
    /// Overrides `[limits]`, and counts calls to this agent apart.
    pub limits: Option<LimitSettings>,
}

impl Agent {
    pub fn forwards_token(&self) -> bool {
        self.credential == Some(Credential::Forward)
    }

    pub fn relays_files(&self) -> bool {
        let holds_token = self.credential.is_some() && !self.forwards_token();
        let guards_links = self.dialect.stated().is_some_and(|dialect| dialect.agents.guard_file_links);
        self.files.map_or(guards_links && holds_token, |files| files == Files::Relay)
    }

    /// `scheme://host:port` of each replica.
    pub fn origins(&self) -> Vec<String> {
        self.url.iter().map(|url| url.origin().ascii_serialization()).collect()
    }
}

/// What becomes of a context that a client names. With `"private"` each caller has names of their own. With `true` a
/// name is passed on, and belongs to the first caller who uses it. With `false` only the agent makes contexts.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[schemars(transform = private_or_boolean)]
pub enum ClientContexts {
    #[default]
    #[serde(rename = "private")]
    Private,
    #[serde(rename = "true")]
    FirstCome,
    #[serde(rename = "false")]
    OnlyMade,
}

fn private_or_boolean(schema: &mut schemars::Schema) {
    schema.remove("type");
    schema.insert("enum".into(), serde_json::json!(["private", true, false]));
}

/// How the agent spells A2A. `auto` reads it from the card; AGENTIC STAR must be stated.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DialectSetting {
    #[default]
    Auto,
    #[serde(rename = "1.0")]
    V1,
    #[serde(rename = "0.3")]
    V03,
    AgenticStar,
    Intugle,
}

impl DialectSetting {
    pub fn stated(self) -> Option<&'static Description> {
        match self {
            Self::Auto => None,
            Self::V1 => Some(&v1::DESCRIPTION),
            Self::V03 => Some(&v03::DESCRIPTION),
            Self::AgenticStar => Some(&agentic_star::DESCRIPTION),
            Self::Intugle => Some(&intugle::DESCRIPTION),
        }
    }
}

/// How calls are carried to the agent. Only 1.0 has `rest` and `grpc`.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BindingSetting {
    #[default]
    JsonRpc,
    Rest,
    Grpc,
}

impl From<BindingSetting> for Binding {
    fn from(setting: BindingSetting) -> Self {
        match setting {
            BindingSetting::JsonRpc => Self::JsonRpc,
            BindingSetting::Rest => Self::Rest,
            BindingSetting::Grpc => Self::Grpc,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    Public,
    Private,
}

/// `untouched` passes the agent's SSE byte for byte to every client, whatever its dialect.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Streams {
    #[default]
    Translated,
    Untouched,
}

/// `all` makes each DNS address of a name a replica.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resolve {
    #[default]
    First,
    All,
}

/// Who checks that a task is its caller's.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    Gateway,
    Agent,
}

/// `relay` replaces links to the agent's own origin by links to the gateway.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Files {
    Relay,
    Untouched,
}

#[derive(Clone, PartialEq)]
pub enum Credential {
    /// The caller's own token.
    Forward,
    Header(http::HeaderName, http::HeaderValue),
    OAuth(Box<OAuth>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CredentialTable {
    bearer: Option<Secret>,
    header: Option<Header>,
    value: Option<Secret>,
    oauth: Option<Box<OAuth>>,
}

/// OAuth 2.0 client credentials.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: HttpUrl,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    /// Further form fields, such as Auth0's `audience`.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// The authorities that the token endpoint's certificate comes from. Default: the system's.
    pub ca_file: Option<File>,
}

impl<'de> Deserialize<'de> for Credential {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "expected \"forward\", { bearer = SECRET }, { header = \"NAME\", value = SECRET } \
                                or { oauth = { ... } }";
        let table: CredentialTable = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(word) if word == "forward" => return Ok(Self::Forward),
            table @ toml::Value::Table(_) => table.try_into().map_err(|error| D::Error::custom(error.message()))?,
            _ => return Err(D::Error::custom(EXPECTED)),
        };
        let (name, value) = match (table.bearer, table.header, table.value, table.oauth) {
            (Some(token), None, None, None) => {
                (http::header::AUTHORIZATION, format!("Bearer {}", token.expose().trim()))
            }
            (None, Some(name), Some(value), None) => (name.0, value.expose().trim().to_owned()),
            (None, None, None, Some(oauth)) => return Ok(Self::OAuth(oauth)),
            _ => return Err(D::Error::custom(EXPECTED)),
        };
        let mut value = http::HeaderValue::try_from(value)
            .map_err(|_| D::Error::custom("the secret has a line break or another character that a header cannot"))?;
        value.set_sensitive(true);
        Ok(Self::Header(name, value))
    }
}

impl JsonSchema for Credential {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Credential".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [{"const": "forward"}, generator.subschema_for::<CredentialTable>()]})
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// From 1 to 16 agents.
    pub members: Vec<Name>,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub strategy: Strategy,
    /// Under `all`, how many members must complete. Default: 1.
    pub min_success: Option<NonZero<usize>>,
    /// How long a member may take. Default: `timeout`.
    pub member_timeout: Option<Span>,
    /// What its card says.
    pub description: Option<String>,
    /// Scopes that a caller needs on top of every member's.
    #[serde(default, deserialize_with = "super::values::list")]
    pub scopes: Vec<ScopeName>,
    /// A `Host` at whose root it is also served.
    pub host: Option<String>,
    /// Whether its card needs a token. Default: if any member's does.
    pub card: Option<Visibility>,
    #[serde(default, deserialize_with = "super::values::keyword")]
    pub client_contexts: ClientContexts,
    /// Overrides `[limits]`, and counts calls to this group apart.
    pub limits: Option<LimitSettings>,
}

/// `all` waits for every member, `first` for the first to complete, and `fallback` tries them in order.
#[derive(Clone, Copy, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    All,
    First,
    Fallback,
}

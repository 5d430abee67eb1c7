//! The fields of the agent card and its parts.

use super::Kind::{Bool, Map, Message, Struct, Text};
use super::{Fields, choice, optional, plain, repeated};

pub const AGENT_INTERFACE: Fields = &[
    plain(1, "url", Text),
    plain(2, "protocolBinding", Text),
    plain(3, "tenant", Text),
    plain(4, "protocolVersion", Text),
];
pub const AGENT_CARD: Fields = &[
    plain(1, "name", Text),
    plain(2, "description", Text),
    repeated(3, "supportedInterfaces", Message(AGENT_INTERFACE)),
    plain(4, "provider", Message(AGENT_PROVIDER)),
    plain(5, "version", Text),
    optional(6, "documentationUrl", Text),
    plain(7, "capabilities", Message(AGENT_CAPABILITIES)),
    plain(8, "securitySchemes", Map(&Message(SECURITY_SCHEME))),
    repeated(9, "securityRequirements", Message(SECURITY_REQUIREMENT)),
    repeated(10, "defaultInputModes", Text),
    repeated(11, "defaultOutputModes", Text),
    repeated(12, "skills", Message(AGENT_SKILL)),
    repeated(13, "signatures", Message(AGENT_CARD_SIGNATURE)),
    optional(14, "iconUrl", Text),
];
pub const AGENT_PROVIDER: Fields = &[plain(1, "url", Text), plain(2, "organization", Text)];
pub const AGENT_CAPABILITIES: Fields = &[
    optional(1, "streaming", Bool),
    optional(2, "pushNotifications", Bool),
    repeated(3, "extensions", Message(AGENT_EXTENSION)),
    optional(4, "extendedAgentCard", Bool),
];
pub const AGENT_EXTENSION: Fields =
    &[plain(1, "uri", Text), plain(2, "description", Text), plain(3, "required", Bool), plain(4, "params", Struct)];
pub const AGENT_SKILL: Fields = &[
    plain(1, "id", Text),
    plain(2, "name", Text),
    plain(3, "description", Text),
    repeated(4, "tags", Text),
    repeated(5, "examples", Text),
    repeated(6, "inputModes", Text),
    repeated(7, "outputModes", Text),
    repeated(8, "securityRequirements", Message(SECURITY_REQUIREMENT)),
];
pub const AGENT_CARD_SIGNATURE: Fields =
    &[plain(1, "protected", Text), plain(2, "signature", Text), plain(3, "header", Struct)];
pub const STRING_LIST: Fields = &[repeated(1, "list", Text)];
pub const SECURITY_REQUIREMENT: Fields = &[plain(1, "schemes", Map(&Message(STRING_LIST)))];
pub const SECURITY_SCHEME: Fields = &[
    choice(1, "apiKeySecurityScheme", Message(API_KEY_SCHEME)),
    choice(2, "httpAuthSecurityScheme", Message(HTTP_AUTH_SCHEME)),
    choice(3, "oauth2SecurityScheme", Message(OAUTH2_SCHEME)),
    choice(4, "openIdConnectSecurityScheme", Message(OPEN_ID_CONNECT_SCHEME)),
    choice(5, "mtlsSecurityScheme", Message(MUTUAL_TLS_SCHEME)),
];
pub const API_KEY_SCHEME: Fields = &[plain(1, "description", Text), plain(2, "location", Text), plain(3, "name", Text)];
pub const HTTP_AUTH_SCHEME: Fields =
    &[plain(1, "description", Text), plain(2, "scheme", Text), plain(3, "bearerFormat", Text)];
pub const OAUTH2_SCHEME: Fields =
    &[plain(1, "description", Text), plain(2, "flows", Message(OAUTH_FLOWS)), plain(3, "oauth2MetadataUrl", Text)];
pub const OPEN_ID_CONNECT_SCHEME: Fields = &[plain(1, "description", Text), plain(2, "openIdConnectUrl", Text)];
pub const MUTUAL_TLS_SCHEME: Fields = &[plain(1, "description", Text)];
pub const OAUTH_FLOWS: Fields = &[
    choice(1, "authorizationCode", Message(AUTHORIZATION_CODE_FLOW)),
    choice(2, "clientCredentials", Message(CLIENT_CREDENTIALS_FLOW)),
    choice(3, "implicit", Message(IMPLICIT_FLOW)),
    choice(4, "password", Message(PASSWORD_FLOW)),
    choice(5, "deviceCode", Message(DEVICE_CODE_FLOW)),
];
pub const AUTHORIZATION_CODE_FLOW: Fields = &[
    plain(1, "authorizationUrl", Text),
    plain(2, "tokenUrl", Text),
    plain(3, "refreshUrl", Text),
    plain(4, "scopes", Map(&Text)),
    plain(5, "pkceRequired", Bool),
];
pub const CLIENT_CREDENTIALS_FLOW: Fields =
    &[plain(1, "tokenUrl", Text), plain(2, "refreshUrl", Text), plain(3, "scopes", Map(&Text))];
pub const IMPLICIT_FLOW: Fields =
    &[plain(1, "authorizationUrl", Text), plain(2, "refreshUrl", Text), plain(3, "scopes", Map(&Text))];
pub const PASSWORD_FLOW: Fields =
    &[plain(1, "tokenUrl", Text), plain(2, "refreshUrl", Text), plain(3, "scopes", Map(&Text))];
pub const DEVICE_CODE_FLOW: Fields = &[
    plain(1, "deviceAuthorizationUrl", Text),
    plain(2, "tokenUrl", Text),
    plain(3, "refreshUrl", Text),
    plain(4, "scopes", Map(&Text)),
];

//! The kinds of value in the file. Each is checked as it is parsed, so its errors come with their line.

use std::{borrow::Cow, net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, Error, IntoDeserializer},
};

use super::{Tls, load::read_file};

/// Makes a type one that is written as a string, with `parse` reading it.
macro_rules! written_as_string {
    ($type:ident, $example:literal, $parse:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let expected = |why| D::Error::custom(format!("{why}expected {}", $example));
                let text = match toml::Value::deserialize(deserializer)? {
                    toml::Value::String(text) => text,
                    toml::Value::Integer(number) => number.to_string(),
                    _ => return Err(expected(String::new())),
                };
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(text.trim()).map_err(|why| expected(if why.is_empty() { why } else { format!("{why}; ") }))
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "integer"], "description": $example})
            }
        }
    };
}

/// An agent's or a group's name, which is a segment of its URL.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(pub Arc<str>);

written_as_string!(
    Name,
    "a name of up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit",
    |text| {
        let is_name = text.len() <= 64
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        is_name.then(|| Name(text.into())).ok_or_else(String::new)
    }
);

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ScopeName(pub String);

written_as_string!(ScopeName, "one scope, without spaces or quotes", |text| {
    let is_scope = !text.is_empty() && text.chars().all(|letter| letter.is_ascii_graphic() && !"\"\\".contains(letter));
    is_scope.then(|| ScopeName(text.to_owned())).ok_or_else(String::new)
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size(pub usize);

written_as_string!(Size, "a size such as \"8MiB\"", |text| {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes.filter(|bytes| *bytes > 0).map(Size).ok_or_else(String::new)
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub Duration);

written_as_string!(Span, "a time such as \"30s\", \"10m\" or \"30d\", of at most 100 years", |text| {
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months".to_owned());
    }
    let span = humantime::parse_duration(&text.to_lowercase()).ok();
    span.filter(|span| span.as_secs() <= 100 * 366 * 86_400).map(Span).ok_or_else(String::new)
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub interval: Duration,
}

written_as_string!(Rate, "a rate such as \"100/s\", \"600/min\" or \"1000/h\"", |text| {
    let (count, unit) = text.split_once('/').ok_or_else(String::new)?;
    let seconds = match &*unit.trim().to_ascii_lowercase() {
        "s" | "sec" | "second" => 1,
        "m" | "min" | "minute" => 60,
        "h" | "hour" => 3600,
        _ => return Err(String::new()),
    };
    let interval = count.trim().parse().ok().and_then(|count| Duration::from_secs(seconds).checked_div(count));
    Ok(Rate { interval: interval.ok_or_else(String::new)?.max(Duration::from_nanos(1)) })
});

#[derive(Debug, Clone, PartialEq)]
pub struct HttpUrl(pub url::Url);

written_as_string!(HttpUrl, "an http:// or https:// URL", |text| {
    let url = url::Url::parse(text).map_err(|error| error.to_string())?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL may not hold a user or a password".to_owned());
    }
    matches!(url.scheme(), "http" | "https").then_some(HttpUrl(url)).ok_or_else(String::new)
});

impl Deref for HttpUrl {
    type Target = url::Url;

    fn deref(&self) -> &url::Url {
        &self.0
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct CorsOrigin(pub http::HeaderValue);

written_as_string!(CorsOrigin, "an origin such as \"https://app.example.com\", or \"*\"", |text| {
    let origin = match url::Url::parse(text) {
        Ok(url) if url.origin().is_tuple() && url.path() == "/" => url.origin().ascii_serialization(),
        _ if text == "*" => text.to_owned(),
        _ => return Err(String::new()),
    };
    origin.try_into().map(CorsOrigin).map_err(|_| String::new())
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Network(pub ipnet::IpNet);

written_as_string!(Network, "a network such as \"10.0.0.0/8\", or an address", |text| {
    text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(Into::into)).map(Network).map_err(|_| String::new())
});

#[derive(Debug, Clone, PartialEq)]
pub struct Header(pub http::HeaderName);

written_as_string!(Header, "a header name", |text| text.parse().map(Header).map_err(|_| String::new()));

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Address(pub SocketAddr);

written_as_string!(Address, "an IP address and a port, such as \"0.0.0.0:8443\"", |text| {
    text.replacen("localhost:", "127.0.0.1:", 1).parse().map(Address).map_err(|_| String::new())
});

pub(super) fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    Address::deserialize(deserializer).map(|address| address.0)
}

/// A word from a fixed list, in any case. A version may lack its quotes.
pub(super) fn keyword<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let word = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(word) => word.trim().to_ascii_lowercase(),
        other => other.to_string(),
    };
    T::deserialize(word.into_deserializer())
}

/// A list that may be empty, or be written as its only item.
pub(super) fn list<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(many) => many,
        one => vec![one],
    };
    values
        .into_iter()
        .map(toml::Value::try_into)
        .collect::<Result<_, _>>()
        .map_err(|error| D::Error::custom(error.message()))
}

/// A file's contents.
#[derive(Clone, PartialEq)]
pub struct File(pub Vec<u8>);

written_as_string!(File, "the path of a file", |path| read_file(path).map(|text| File(text.into_bytes())));

/// Has no `Debug` or `Display`, so it cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SecretSource {
    Env(String),
    File(String),
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde's own message would repeat a secret that was written in place.
        let source = toml::Value::deserialize(deserializer)?.try_into().map_err(|_| {
            D::Error::custom("expected { env = \"NAME\" } or { file = \"path\" }: a secret is not written in this file")
        })?;
        let (text, place) = match source {
            SecretSource::Env(name) => {
                (std::env::var(&name).map_err(|_| format!("the environment variable {name} is not set")), name)
            }
            SecretSource::File(path) => (read_file(&path), path),
        };
        let text = text.map_err(D::Error::custom)?;
        match text.trim() {
            "" => Err(D::Error::custom(format!("the secret in {place} is empty"))),
            secret => Ok(Self(secret.to_owned())),
        }
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        SecretSource::json_schema(generator)
    }
}

/// `None` is `tls = false`.
#[derive(Clone, PartialEq)]
pub struct TlsSetting(pub Option<Tls>);

impl<'de> Deserialize<'de> for TlsSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = TlsSetting;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("{ cert = \"cert.pem\", key = \"key.pem\" }, or false")
            }

            fn visit_bool<E: Error>(self, on: bool) -> Result<TlsSetting, E> {
                if on { Err(E::invalid_value(de::Unexpected::Bool(on), &self)) } else { Ok(TlsSetting(None)) }
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<TlsSetting, A::Error> {
                Tls::deserialize(de::value::MapAccessDeserializer::new(map)).map(|tls| TlsSetting(Some(tls)))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl JsonSchema for TlsSetting {
    fn schema_name() -> Cow<'static, str> {
        "TlsSetting".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"const": false}, generator.subschema_for::<Tls>()]})
    }
}

/// One value, or a list of at least one.
#[derive(Clone, PartialEq)]
pub struct OneOrMany<T>(Vec<T>);

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = list(deserializer)?;
        if values.is_empty() { Err(D::Error::custom("expected at least one value")) } else { Ok(Self(values)) }
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [one, {"type": "array", "items": one, "minItems": 1}]})
    }
}

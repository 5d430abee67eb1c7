//! Replaces an agent's addresses with the gateway's, wherever its card mentions them.
//!
//! A URL is matched by its host, on any scheme and port, and keeps its path. Outside a URL, a host that could be an
//! ordinary word (`research`) is matched only with its port.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::value::RawValue;
use url::Url;

use super::object::json_text;

pub struct Concealer<'a> {
    /// The hosts to hide, in lower case, with the ports that they are known to use.
    hosts: HashMap<String, HashSet<u16>>,
    base_url: &'a str,
    gateway: Option<(String, u16)>,
}

impl<'a> Concealer<'a> {
    /// Hides the hosts of `urls` behind `base_url`. An agent that advertises the gateway has nothing to hide there.
    pub fn new<'u>(urls: impl Iterator<Item = &'u String>, base_url: &'a str) -> Self {
        let gateway = host_and_port(base_url);
        let mut hosts = HashMap::<_, HashSet<_>>::new();
        for address in urls.filter_map(|url| host_and_port(url)).filter(|address| Some(address) != gateway.as_ref()) {
            hosts.entry(address.0).or_default().insert(address.1);
        }
        Self { hosts, base_url, gateway }
    }

    pub fn reveals(&self, text: &str) -> bool {
        matches!(self.text(text), Cow::Owned(_))
    }

    /// Rewrites the strings and keys that have an address in them. All other bytes stay.
    pub fn json(&self, raw: &RawValue) -> Box<RawValue> {
        let mut out = String::new();
        let mut rest = raw.get();
        while let Some((before, from_quote)) = rest.find('"').map(|quote| rest.split_at(quote)) {
            let mut strings = serde_json::Deserializer::from_str(from_quote).into_iter::<String>();
            let Some(Ok(text)) = strings.next() else { break };
            let (literal, after) = from_quote.split_at(strings.byte_offset());
            out.push_str(before);
            match self.text(&text) {
                Cow::Borrowed(_) => out.push_str(literal),
                Cow::Owned(concealed) => out.push_str(&json_text(&concealed)),
            }
            rest = after;
        }
        RawValue::from_string(out + rest).unwrap_or_default()
    }

    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut out = String::new();
        let mut copied = 0;
        let mut position = 0;
        while let Some(host) = next_host(text, position) {
            position = host.end;
            let Some((address, replacement)) = self.address_at(&text[copied..], host.start - copied..host.end - copied)
            else {
                continue;
            };
            out.push_str(&text[copied..copied + address.start]);
            out.push_str(replacement);
            copied += address.end;
            position = copied;
        }
        if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(out + &text[copied..]) }
    }

    /// If `host` is to be hidden: its extent with scheme and port, and what goes in their place.
    fn address_at(&self, text: &str, host: Range<usize>) -> Option<(Range<usize>, &'a str)> {
        let name = text[host.clone()].to_ascii_lowercase();
        let known_ports = self.hosts.get(&name)?;
        let (port, port_length) = port_at(&text[host.end..]).unzip();
        let end = host.end + port_length.unwrap_or(0);
        let own_port = self.gateway.as_ref().filter(|(own, _)| *own == name).map(|&(_, port)| port);
        if let Some(start) = url_start(&text[..host.start]) {
            let is_gateway = own_port.is_some() && host_and_port(&text[start..end]) == self.gateway;
            return (!is_gateway).then_some((start..end, self.base_url));
        }
        let is_address = match port {
            Some(port) => known_ports.contains(&port) || (name.contains(['.', ':']) && Some(port) != own_port),
            None => name.contains(['.', ':']) && own_port.is_none() && !text[..host.start].ends_with('@'),
        };
        is_address.then(|| (host.start..end, self.base_url.split('/').nth(2).unwrap_or_default()))
    }
}

/// Also reads a gRPC target, which may have no scheme or `dns:///`.
fn host_and_port(address: &str) -> Option<(String, u16)> {
    let (scheme, rest) =
        address.trim().split_once("://").or_else(|| (!address.starts_with('/')).then_some(("", address)))?;
    let scheme = if scheme.eq_ignore_ascii_case("http") { "http" } else { "https" };
    let url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
    Some((url.host_str()?.to_owned(), url.port_or_known_default()?))
}

/// The next word that could be a host: a name, or an IPv6 address in brackets.
fn next_host(text: &str, mut start: usize) -> Option<Range<usize>> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
    loop {
        let rest = text.as_bytes().get(start..)?;
        match rest {
            [] => return None,
            // An escaped delimiter, as in a URL inside a query, is not the start of the name after it.
            [b'%', b'2'..=b'4', digit, ..] if digit.is_ascii_hexdigit() => start += 3,
            [b'[', inside @ ..] => {
                let length = inside.iter().take_while(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)).count();
                if inside.get(length) == Some(&b']') && inside[..length].contains(&b':') {
                    return Some(start..start + length + 2);
                }
                start += 1;
            }
            [first, ..] if first.is_ascii_alphanumeric() => {
                let word = &text[start..start + rest.iter().take_while(|byte| is_name(byte)).count()];
                return Some(start..start + word.trim_end_matches(['.', '-', '_']).len());
            }
            _ => start += 1,
        }
    }
}

/// The port at the start of `text`, and its length with the colon.
fn port_at(text: &str) -> Option<(u16, usize)> {
    let after_colon = [":", "%3A", "%3a"].into_iter().find_map(|colon| text.strip_prefix(colon))?;
    let digits = after_colon.bytes().take_while(u8::is_ascii_digit).count();
    Some((after_colon[..digits].parse().ok()?, text.len() - after_colon.len() + digits))
}

/// Where `scheme://` or `scheme://user:password@` starts, if `text` ends with one.
fn url_start(text: &str) -> Option<usize> {
    let is_user = |letter: char| !letter.is_whitespace() && letter != '/' && letter != '@';
    let text = text.strip_suffix('@').map_or(text, |text| text.trim_end_matches(is_user));
    Some(text.strip_suffix("://")?.trim_end_matches(|letter: char| letter.is_ascii_alphabetic()).len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conceal(text: &str) -> String {
        let urls = ["http://research:8080/a2a", "https://a.corp.test", "10.0.0.5:50051", "http://[fd00::1]:81", "/a2a"];
        let urls = urls.into_iter().chain(["https://gw.test/agents/r", "http://gw.test:9000"]).map(str::to_owned);
        Concealer::new(urls.collect::<Vec<_>>().iter(), "https://gw.test/agents/r").text(text).into_owned()
    }

    #[test]
    fn every_spelling_of_an_address_is_replaced() {
        for (given, expected) in [
            ("é http://research:8080/docs é", "é https://gw.test/agents/r/docs é"),
            ("(WS://user:secret@Research:9090)", "(https://gw.test/agents/r)"),
            ("https://a.corp.test:443, a.corp.test.", "https://gw.test/agents/r, gw.test."),
            ("research:8080 [10.0.0.5] http://[fd00::1]:81/", "gw.test [gw.test] https://gw.test/agents/r/"),
            ("?next=http%3A%2F%2Fresearch%3A8080%2Fx", "?next=http%3A%2F%2Fgw.test%2Fx"),
            ("http://gw.test:9000/x", "https://gw.test/agents/r/x"),
        ] {
            assert_eq!(conceal(given), expected);
        }
    }

    #[test]
    fn what_only_resembles_an_address_stays() {
        for text in [
            "Does research: 3 steps, research:2024",
            "https://research.example.test https://docs.a.corp.test 10.0.0.55 http://a2a/",
            "help@a.corp.test https://gw.test/agents/r/x",
        ] {
            assert_eq!(conceal(text), text);
        }
    }
}

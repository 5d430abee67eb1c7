//! Where a webhook may point. A client chooses it, so by default it must not reach inside the gateway's network.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use ipnet::IpNet;
use url::Url;

use crate::{
    config::{self, Problem},
    net::{Endpoint, Trust},
    protocol::{Error, Reason},
};

const MAX_URL_BYTES: usize = 4096;

/// The special-purpose ranges that are not public. Outside `2000::/3`, no IPv6 address is.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 \
                  192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
                  203.0.113.0/24 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges.split_whitespace().filter_map(|range| range.parse().ok()).collect()
});

#[derive(Default)]
pub struct Destinations {
    allowed: Vec<IpNet>,
    trust: Trust,
}

fn refused(why: &str) -> Error {
    Error::new(Reason::WebhookRefused, format!("The webhook's URL is refused: {why}")).unsent()
}

impl Destinations {
    pub fn new(config: &config::Push) -> Result<Self, Problem> {
        let trust = Trust::new(config.ca_file.as_ref()).map_err(|why| Problem::at(&["push", "ca_file"], why))?;
        Ok(Self { allowed: config.allow_networks.iter().map(|network| network.0).collect(), trust })
    }

    fn permits(&self, is_https: bool, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            // NAT64 reaches the IPv4 address in the last four bytes.
            IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from_bits(v6.to_bits() as u32).into()
            }
            other => other,
        };
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        is_in(&self.allowed) || (is_https && !is_in(&NOT_PUBLIC))
    }

    /// Refuses at once what could never be delivered. A name that does not resolve just now may do so later.
    pub async fn admit(&self, url: &str) -> Result<(), Error> {
        let url = Url::parse(url)
            .ok()
            .filter(|parsed| url.len() <= MAX_URL_BYTES && matches!(parsed.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| refused("it is not an https URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(refused("it holds a user or a password; give those as its authentication"));
        }
        match self.endpoint(&url).await {
            Err(error) if error.reason == Reason::WebhookRefused => Err(error),
            Err(_) if url.scheme() != "https" => Err(refused("it must be https")),
            _ => Ok(()),
        }
    }

    /// Resolves the URL's host and checks the very addresses that will be dialled.
    pub async fn endpoint(&self, url: &Url) -> Result<Endpoint, Error> {
        let is_https = url.scheme() == "https";
        if !is_https && self.allowed.is_empty() {
            return Err(refused("it must be https"));
        }
        let endpoint = Endpoint::new(url, &self.trust);
        let unresolved = |cause| Error::new(Reason::Internal, "The webhook's host does not resolve").caused_by(cause);
        let mut addresses = endpoint.resolve().await.map_err(unresolved)?;
        addresses.retain(|address| self.permits(is_https, address.ip()));
        if addresses.is_empty() {
            return Err(refused("it must be https, at a public address"));
        }
        Ok(endpoint.at(addresses))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(allowed: &[&str], is_https: bool, address: &str) -> bool {
        let allowed = allowed.iter().map(|network| network.parse().unwrap()).collect();
        Destinations { allowed, trust: Trust::default() }.permits(is_https, address.parse().unwrap())
    }

    #[test]
    fn only_public_addresses_over_https_by_default() {
        for public in ["1.2.3.4", "172.32.0.1", "100.128.0.1", "2a00:1::1", "::ffff:1.2.3.4", "64:ff9b::102:304"] {
            assert!(permits(&[], true, public), "{public}");
            assert!(!permits(&[], false, public), "{public} over http");
        }
        let inside = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.255.255 192.168.0.1 198.19.0.1 224.0.0.1 \
                      255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: fc00::1 fe80::1 ff02::1";
        for address in inside.split_whitespace() {
            assert!(!permits(&[], true, address), "{address}");
        }
    }

    #[test]
    fn an_allowed_network_is_open_to_http_too_and_opens_no_other() {
        assert!(permits(&["10.1.0.0/16"], false, "10.1.2.3"));
        assert!(permits(&["10.1.0.0/16"], true, "::ffff:10.1.2.3"));
        assert!(!permits(&["10.1.0.0/16"], true, "10.2.0.1"));
        assert!(!permits(&["10.1.0.0/16"], false, "1.2.3.4"));
    }
}

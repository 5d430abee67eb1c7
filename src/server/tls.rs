//! The TLS that clients meet.

use std::sync::{Arc, LazyLock};

use rustls::{
    ServerConfig,
    server::{ProducesTickets, WebPkiClientVerifier},
    sign::SingleCertAndKey,
};

use crate::{
    config::{self, Problem},
    net::tls::{PROVIDER, identity, roots},
};

/// Shared by every reload, so that sessions resume across one.
static TICKETS: LazyLock<Option<Arc<dyn ProducesTickets>>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::Ticketer::new().ok());

pub struct Tls {
    pub config: Arc<ServerConfig>,
    /// When the certificate expires, in seconds since 1970.
    pub expires: i64,
}

pub fn load(tls: &config::Tls) -> Result<Tls, Problem> {
    let at = |key, why: String| Problem::at(&["server", "tls", key], why);
    let identity = identity(&tls.cert.0, &tls.key.0).map_err(|(key, why)| at(key, why))?;
    let leaf = identity.cert.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
    let expires = leaf.map_or(0, |(_, leaf)| leaf.validity().not_after.timestamp());
    let clients = match &tls.client_ca {
        Some(pem) => {
            let roots = roots(&pem.0).map_err(|why| at("client_ca", why))?;
            let verifier = WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone()).build();
            verifier.map_err(|error| at("client_ca", error.to_string()))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| at("cert", error.to_string()))?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // A resumed session skips the check of the client's certificate, so there a reload must end it.
    let tickets =
        if tls.client_ca.is_some() { rustls::crypto::aws_lc_rs::Ticketer::new().ok() } else { TICKETS.clone() };
    config.ticketer = tickets.unwrap_or(config.ticketer);
    Ok(Tls { config: Arc::new(config), expires })
}

//! A self-signed certificate for loopback, and both ends of TLS with it.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Certificate {
    pub pem: String,
    pub key_pem: String,
    client: Option<Box<Self>>,
}

impl Certificate {
    pub fn new() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        let made = rcgen::generate_simple_self_signed(names.iter().map(ToString::to_string).collect::<Vec<_>>());
        let made = made.unwrap();
        Self { pem: made.cert.pem(), key_pem: made.signing_key.serialize_pem(), client: None }
    }

    /// Mutual TLS: clients present `client`, and servers demand it.
    pub fn with_client(&self, client: &Self) -> Self {
        Self { client: Some(Box::new(client.clone())), ..self.clone() }
    }

    /// A client that trusts this certificate alone.
    pub fn client_config(&self, versions: &[&'static SupportedProtocolVersion], alpn: &[&str]) -> Arc<ClientConfig> {
        let builder =
            ClientConfig::builder_with_provider(default_provider().into()).with_protocol_versions(versions).unwrap();
        let builder = builder.with_root_certificates(self.as_roots());
        let mut config = match &self.client {
            Some(client) => builder.with_client_auth_cert(vec![client.der()], client.key()).unwrap(),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let verifier = self.client.as_ref().map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            WebPkiClientVerifier::builder_with_provider(client.as_roots(), default_provider().into()).build().unwrap()
        });
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        Arc::new(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_client_cert_verifier(verifier)
                .with_single_cert(vec![self.der()], self.key())
                .unwrap(),
        )
        .into()
    }

    fn as_roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.der()).unwrap();
        roots.into()
    }

    fn key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes()).unwrap()
    }

    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.pem.as_bytes()).unwrap()
    }
}

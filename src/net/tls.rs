//! TLS settings from PEM, for the gateway as a client and as a server.

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

/// Read on first use: a gateway whose agents are all plain HTTP never pays for them.
static SYSTEM_ROOTS: LazyLock<Result<Arc<dyn ServerCertVerifier>, String>> = LazyLock::new(|| {
    let verifier = rustls_platform_verifier::Verifier::new(PROVIDER.clone());
    Ok(Arc::new(verifier.map_err(|error| format!("the system's root certificates cannot be read: {error}"))?))
});

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| "expected certificates in PEM".to_owned())
}

pub fn roots(pem: &[u8]) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|root| roots.add(root)).map_err(|error| error.to_string())?;
    Ok(Arc::new(roots))
}

/// An error says which of the two is at fault: `cert` or `key`.
pub fn identity(cert: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, (&'static str, String)> {
    let chain = certificates(cert).map_err(|why| ("cert", why))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| ("key", "expected an unencrypted private key in PEM".to_owned()))?;
    match CertifiedKey::from_der(chain, key, &PROVIDER) {
        Ok(identity) => Ok(Arc::new(identity)),
        Err(rustls::Error::InconsistentKeys(_)) => Err(("key", "it does not match the certificate".to_owned())),
        Err(error @ rustls::Error::InvalidCertificate(_)) => Err(("cert", error.to_string())),
        Err(error) => Err(("key", error.to_string())),
    }
}

/// Whom the gateway believes when it dials, and who it says it is.
#[derive(Clone, Default)]
pub struct Trust {
    /// `None` is the system's roots.
    verifier: Option<Arc<dyn ServerCertVerifier>>,
    identity: Option<Arc<CertifiedKey>>,
}

impl Trust {
    pub fn new(ca_pem: Option<&crate::config::File>) -> Result<Self, String> {
        let Some(pem) = ca_pem else { return Ok(Self::default()) };
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(&pem.0)?, PROVIDER.clone()).build();
        Ok(Self { verifier: Some(verifier.map_err(|error| error.to_string())?), identity: None })
    }

    pub fn presenting(self, identity: Arc<CertifiedKey>) -> Self {
        Self { identity: Some(identity), ..self }
    }

    pub(super) fn client_config(&self, protocol: &[u8]) -> Result<Arc<ClientConfig>, String> {
        let verifier = self.verifier.clone().map_or_else(|| SYSTEM_ROOTS.clone(), Ok)?;
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        // "Dangerous" only in name: this is how rustls takes any verifier.
        let builder =
            builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Arc::new(config))
    }
}

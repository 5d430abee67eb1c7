//! The certificate that every proxy serves, and an issuer of tokens for each algorithm.

use std::{fs, path::Path, rc::Rc, sync::Arc};

use anyhow::Result;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::KeyPair;
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::CertificateDer,
};
use serde_json::json;

pub const AUDIENCE: &str = "agents";

pub fn issuer(algorithm: Algorithm) -> String {
    format!("https://{algorithm:?}.issuer.test").to_lowercase()
}

pub struct Keys {
    certificate: CertificateDer<'static>,
    rs256: EncodingKey,
    es256: EncodingKey,
    hs256: EncodingKey,
}

impl Keys {
    /// Writes what the proxies need into `folder`.
    pub fn create(folder: &Path) -> Result<Self> {
        let server = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let rsa = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
        let ecdsa = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let secret: String = std::iter::repeat_with(fastrand::alphanumeric).take(48).collect();
        let files = [
            ("cert.pem", server.cert.pem()),
            ("key.pem", server.signing_key.serialize_pem()),
            ("cert-and-key.pem", server.cert.pem() + &server.signing_key.serialize_pem()),
            ("rs256.pem", rsa.public_key_pem()),
            ("es256.pem", ecdsa.public_key_pem()),
            ("hs256.secret", secret.clone()),
        ];
        files.iter().try_for_each(|(name, content)| fs::write(folder.join(name), content))?;
        Ok(Self {
            certificate: server.cert.der().clone(),
            rs256: EncodingKey::from_rsa_pem(rsa.serialize_pem().as_bytes())?,
            es256: EncodingKey::from_ec_pem(ecdsa.serialize_pem().as_bytes())?,
            hs256: EncodingKey::from_secret(secret.as_bytes())?,
        })
    }

    /// A token for each of `count` callers, whose names start with `prefix`.
    pub fn tokens(&self, algorithm: Algorithm, prefix: &str, count: usize) -> Result<Rc<[String]>> {
        let key = match algorithm {
            Algorithm::ES256 => &self.es256,
            Algorithm::HS256 => &self.hs256,
            _ => &self.rs256,
        };
        let now = jsonwebtoken::get_current_timestamp();
        let token = |number| {
            let claims = json!({
                "iss": issuer(algorithm), "aud": AUDIENCE, "sub": format!("{prefix}-{number}"),
                "scope": "a2a:send a2a:read a2a:cancel", "iat": now, "exp": now + 30 * 86_400,
            });
            Ok(jsonwebtoken::encode(&Header::new(algorithm), &claims, key)?)
        };
        (0..count).map(token).collect()
    }

    /// Offers one version, cipher and key exchange and never resumes, so that every proxy does the same work.
    pub fn client_config(&self, alpn: &str) -> Result<Arc<ClientConfig>> {
        let provider = CryptoProvider {
            cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![aws_lc_rs::kx_group::X25519],
            ..aws_lc_rs::default_provider()
        };
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![alpn.into()];
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }
}

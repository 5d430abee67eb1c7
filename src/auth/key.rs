//! One verification key. The key decides the algorithm, never the token.

use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use x509_parser::{prelude::FromDer, x509::SubjectPublicKeyInfo};

use super::Token;

pub struct Key {
    pub id: Option<String>,
    algorithm: Algorithm,
    material: DecodingKey,
}

#[derive(Deserialize)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    key_ops: Option<Vec<String>>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

impl Key {
    /// Uses `wanted` if the kind of key allows it, and `default` if none is wanted.
    fn new(material: DecodingKey, default: Algorithm, wanted: Option<Algorithm>) -> Result<Self, String> {
        let algorithm = wanted.unwrap_or(default);
        let fits = match material.family() {
            AlgorithmFamily::Hmac | AlgorithmFamily::Rsa => material.family().algorithms().contains(&algorithm),
            _ => algorithm == default,
        };
        if fits {
            Ok(Self { id: None, algorithm, material })
        } else {
            Err(format!("the key is not one for {algorithm:?}"))
        }
    }

    pub fn from_secret(secret: &str, algorithm: Option<Algorithm>) -> Result<Self, String> {
        let material = DecodingKey::from_secret(secret.as_bytes()).map_err(|error| error.to_string())?;
        Self::new(material, Algorithm::HS256, algorithm)
    }

    pub fn from_pem(pem: &[u8], algorithm: Option<Algorithm>) -> Result<Self, String> {
        const EXPECTED: &str = "expected an RSA, P-256, P-384 or Ed25519 public key, or a certificate, in PEM";
        let (_, pem) = x509_parser::pem::parse_x509_pem(pem).map_err(|_| EXPECTED)?;
        let certificate = pem.parse_x509();
        let info = match (&certificate, SubjectPublicKeyInfo::from_der(&pem.contents)) {
            (Ok(certificate), _) => certificate.public_key().clone(),
            (_, Ok((_, info))) => info,
            _ if pem.label == "RSA" || pem.label == "RSA PUBLIC KEY" => {
                return Self::new(DecodingKey::from_rsa_der(&pem.contents), Algorithm::RS256, algorithm);
            }
            _ => return Err(EXPECTED.to_owned()),
        };
        let bits = &*info.subject_public_key.data;
        let (material, default) = match (&*info.algorithm.algorithm.to_id_string(), bits.len()) {
            ("1.2.840.113549.1.1.1", _) => (DecodingKey::from_rsa_der(bits), Algorithm::RS256),
            ("1.2.840.10045.2.1", 65) => (DecodingKey::from_ec_der(bits), Algorithm::ES256),
            ("1.2.840.10045.2.1", 97) => (DecodingKey::from_ec_der(bits), Algorithm::ES384),
            ("1.3.101.112", _) => (DecodingKey::from_ed_der(bits), Algorithm::EdDSA),
            _ => return Err(EXPECTED.to_owned()),
        };
        Self::new(material, default, algorithm)
    }

    /// The signing keys of a JWKS. Others are skipped: those for encryption, and symmetric ones, which a
    /// published set has made public.
    pub fn from_jwks(json: &[u8], rsa_algorithm: Option<Algorithm>) -> Result<Vec<Self>, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let set: Set = serde_json::from_slice(json).map_err(|_| "expected a JWKS: a JSON object with `keys`")?;
        let keys =
            set.keys.into_iter().filter_map(|jwk| Self::from_jwk(serde_json::from_value(jwk).ok()?, rsa_algorithm));
        Ok(keys.collect())
    }

    fn from_jwk(jwk: Jwk, rsa_algorithm: Option<Algorithm>) -> Option<Self> {
        if jwk.r#use.is_some_and(|purpose| purpose != "sig")
            || jwk.key_ops.is_some_and(|operations| !operations.iter().any(|operation| operation == "verify"))
        {
            return None;
        }
        let mut wanted = jwk.alg.as_deref().map(str::parse).transpose().ok()?;
        let (material, default) = match (&*jwk.kty, jwk.crv.as_deref()) {
            ("RSA", _) => {
                wanted = wanted.or(rsa_algorithm);
                (DecodingKey::from_rsa_components(&jwk.n?, &jwk.e?), Algorithm::RS256)
            }
            ("EC", Some("P-256")) => (DecodingKey::from_ec_components(&jwk.x?, &jwk.y?), Algorithm::ES256),
            ("EC", Some("P-384")) => (DecodingKey::from_ec_components(&jwk.x?, &jwk.y?), Algorithm::ES384),
            ("OKP", Some("Ed25519")) => (DecodingKey::from_ed_components(&jwk.x?), Algorithm::EdDSA),
            _ => return None,
        };
        Some(Self { id: jwk.kid, ..Self::new(material.ok()?, default, wanted).ok()? })
    }

    pub(super) fn has_algorithm_of(&self, token: &Token) -> bool {
        token.header("alg").and_then(|name| name.parse().ok()) == Some(self.algorithm)
    }

    pub(super) fn verifies(&self, token: &Token) -> bool {
        jsonwebtoken::crypto::verify(token.signature, token.signed.as_bytes(), &self.material, self.algorithm)
            .unwrap_or(false)
    }
}

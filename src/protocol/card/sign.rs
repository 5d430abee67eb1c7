//! Signs cards: a detached JWS over each canonical form that verifiers are known to compute.

use std::fmt;

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use indexmap::IndexSet;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::object::{Object, json_text};

pub struct Signer {
    key: EncodingKey,
    algorithm: Algorithm,
    public_key: Jwk,
    /// The protected header, in base64url.
    header: String,
}

impl fmt::Debug for Signer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Signer").field("kid", &self.public_key.common.key_id).finish_non_exhaustive()
    }
}

impl Signer {
    /// Reads a private key in PKCS #8, SEC 1 or PKCS #1. `jwks_url` is where `jwks` is served.
    pub fn from_pem(pem: &[u8], jwks_url: String) -> Result<Self, String> {
        let der = PrivateKeyDer::from_pem_slice(pem).or(Err("expected an unencrypted private key in PEM"))?;
        let (key, algorithm) = signing_key(pem, der.secret_der())
            .ok_or("expected a P-256, P-384 or Ed25519 key, or an RSA key of 2048 to 8192 bits")?;
        let unusable = |error| format!("the key cannot sign: {error}");
        let mut public_key = Jwk::from_encoding_key(&key, algorithm).map_err(unusable)?;
        let kid = public_key.thumbprint(ThumbprintHash::SHA256).map_err(unusable)?;
        let header = json!({"alg": algorithm, "typ": "JOSE", "kid": kid, "jku": jwks_url});
        public_key.common.key_id = Some(kid);
        public_key.common.public_key_use = Some(PublicKeyUse::Signature);
        Ok(Self { key, algorithm, public_key, header: URL_SAFE_NO_PAD.encode(header.to_string()) })
    }

    /// The JSON Web Key Set that verifies the signatures.
    pub fn jwks(&self) -> Vec<u8> {
        json_text(&json!({"keys": [self.public_key]})).into_bytes()
    }

    /// The `signatures` of the card `served`; `known` is the same card without its unknown fields.
    pub(super) fn sign_card(&self, served: &Object, known: &Object) -> Vec<Value> {
        let [served, known] = [served, known].map(|card| serde_json::from_str::<Value>(&json_text(card)).ok());
        // The Python and JavaScript SDKs drop empty values, required or not.
        let pruned = known.clone().and_then(without_empty_values);
        // The JavaScript SDK also loses the security schemes of a card that its own resolver parsed.
        let mut resolved = pruned.clone();
        if let Some(Value::Object(card)) = &mut resolved {
            card.shift_remove("securitySchemes");
        }
        // The specification's form comes first. It leaves open whether unknown fields count, hence two.
        let forms = [served, known, pruned, resolved].into_iter().flatten();
        let payloads: IndexSet<_> = forms.filter_map(|form| serde_json_canonicalizer::to_vec(&form).ok()).collect();
        payloads.iter().filter_map(|payload| self.sign(payload)).collect()
    }

    fn sign(&self, payload: &[u8]) -> Option<Value> {
        let input = format!("{}.{}", self.header, URL_SAFE_NO_PAD.encode(payload));
        let signature = jsonwebtoken::crypto::sign(input.as_bytes(), &self.key, self.algorithm).ok()?;
        Some(json!({"protected": self.header, "signature": signature}))
    }
}

/// Finds the key's algorithm, and puts the key in the one encoding that jsonwebtoken takes for it.
fn signing_key(pem: &[u8], der: &[u8]) -> Option<(EncodingKey, Algorithm)> {
    let curves =
        [(&ECDSA_P256_SHA256_FIXED_SIGNING, Algorithm::ES256), (&ECDSA_P384_SHA384_FIXED_SIGNING, Algorithm::ES384)];
    for (curve, algorithm) in curves {
        if let Ok(pair) = EcdsaKeyPair::from_private_key_der(curve, der) {
            return Some((EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref()), algorithm));
        }
    }
    if let Ok(pair) = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der) {
        return Some((EncodingKey::from_ed_der(pair.to_pkcs8v1().ok()?.as_ref()), Algorithm::EdDSA));
    }
    RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?;
    Some((EncodingKey::from_rsa_pem(pem).ok()?, Algorithm::RS256))
}

fn without_empty_values(value: Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::String(text) if text.is_empty() => None,
        Value::Array(items) => {
            let kept: Vec<_> = items.into_iter().filter_map(without_empty_values).collect();
            (!kept.is_empty()).then_some(Value::Array(kept))
        }
        Value::Object(members) => {
            let kept: serde_json::Map<_, _> =
                members.into_iter().filter_map(|(key, value)| Some((key, without_empty_values(value)?))).collect();
            (!kept.is_empty()).then_some(Value::Object(kept))
        }
        other => Some(other),
    }
}

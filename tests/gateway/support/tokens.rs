//! JWTs made by hand, so that a test can get any part of one wrong.

use aws_lc_rs::{
    hmac,
    rand::SystemRandom,
    signature::{self as aws, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::with;

pub const ISSUER: &str = "https://issuer.test";
pub const AUDIENCE: &str = "gateway";
pub const SECRET: &str = "a-test-secret-of-at-least-32-bytes";

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn claims(subject: &str, scope: &str) -> Value {
    json!({"iss": ISSUER, "aud": AUDIENCE, "sub": subject, "scope": scope, "exp": now() + 3600})
}

/// A token from the issuer that every test gateway has.
pub fn token(subject: &str, scope: &str) -> String {
    hs256(SECRET, &claims(subject, scope))
}

pub fn hs256(secret: &str, claims: &Value) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    jwt(&json!({"alg": "HS256", "typ": "JWT"}), claims, |input| hmac::sign(&key, input).as_ref().to_vec())
}

pub fn jwt(header: &Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let input = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
    format!("{input}.{}", BASE64.encode(sign(input.as_bytes())))
}

/// A signing key with its `kid`.
pub struct Key {
    pub algorithm: &'static str,
    pub id: String,
    pair: rcgen::KeyPair,
}

impl Key {
    pub fn new(algorithm: &'static str, id: &str) -> Self {
        let kind = match algorithm {
            "ES256" => &rcgen::PKCS_ECDSA_P256_SHA256,
            "ES384" => &rcgen::PKCS_ECDSA_P384_SHA384,
            "EdDSA" => &rcgen::PKCS_ED25519,
            _ => &rcgen::PKCS_RSA_SHA256,
        };
        Self { algorithm, id: id.to_owned(), pair: rcgen::KeyPair::generate_for(kind).unwrap() }
    }

    /// The same RSA key under another algorithm and id, which is quicker than a new one.
    pub fn relabelled(&self, algorithm: &'static str, id: &str) -> Self {
        Self { algorithm, id: id.to_owned(), pair: rcgen::KeyPair::from_pem(&self.private_pem()).unwrap() }
    }

    pub fn public_pem(&self) -> String {
        self.pair.public_key_pem()
    }

    pub fn private_pem(&self) -> String {
        self.pair.serialize_pem()
    }

    pub fn jwk(&self) -> Value {
        let public = self.pair.public_key_raw();
        let material = match self.algorithm {
            "EdDSA" => json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(public)}),
            "ES256" | "ES384" => {
                let (x, y) = public[1..].split_at(public.len() / 2);
                let curve = self.algorithm.replace("ES", "P-");
                json!({"kty": "EC", "crv": curve, "x": BASE64.encode(x), "y": BASE64.encode(y)})
            }
            // In the DER of a 2048-bit key, the modulus follows nine bytes of headers.
            _ => json!({"kty": "RSA", "n": BASE64.encode(&public[9..265]), "e": "AQAB"}),
        };
        with(material, json!({"kid": self.id, "alg": self.algorithm, "use": "sig"}))
    }

    pub fn token(&self, claims: &Value) -> String {
        jwt(&json!({"alg": self.algorithm, "typ": "JWT", "kid": self.id}), claims, |input| self.sign(input))
    }

    pub fn sign(&self, input: &[u8]) -> Vec<u8> {
        let (der, random) = (self.pair.serialized_der(), SystemRandom::new());
        let ecdsa = |curve| EcdsaKeyPair::from_pkcs8(curve, der).unwrap().sign(&random, input).unwrap();
        let rsa = |padding: &'static dyn aws::RsaEncoding| {
            let mut signature = vec![0; 256];
            RsaKeyPair::from_pkcs8(der).unwrap().sign(padding, &random, input, &mut signature).unwrap();
            signature
        };
        match self.algorithm {
            "ES256" => ecdsa(&aws::ECDSA_P256_SHA256_FIXED_SIGNING).as_ref().to_vec(),
            "ES384" => ecdsa(&aws::ECDSA_P384_SHA384_FIXED_SIGNING).as_ref().to_vec(),
            "EdDSA" => Ed25519KeyPair::from_pkcs8(der).unwrap().sign(input).as_ref().to_vec(),
            "RS256" => rsa(&aws::RSA_PKCS1_SHA256),
            "RS384" => rsa(&aws::RSA_PKCS1_SHA384),
            "RS512" => rsa(&aws::RSA_PKCS1_SHA512),
            "PS256" => rsa(&aws::RSA_PSS_SHA256),
            "PS384" => rsa(&aws::RSA_PSS_SHA384),
            "PS512" => rsa(&aws::RSA_PSS_SHA512),
            other => panic!("unknown algorithm {other}"),
        }
    }
}

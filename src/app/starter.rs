//! A certificate and a signing secret to start with.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use base64::Engine;

use crate::net::BoxError;

pub const CERT: &str = "cert.pem";
pub const KEY: &str = "key.pem";
pub const SECRET: &str = "jwt.secret";

/// Writes all three into `folder`. The certificate is self-signed, for this machine, and lasts a year.
pub fn write_credentials(folder: &Path) -> Result<(), BoxError> {
    let key = rcgen::KeyPair::generate()?;
    let mut params = rcgen::CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(str::to_owned))?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "a2a-gateway");
    let now = std::time::SystemTime::now();
    params.not_before = (now - std::time::Duration::from_hours(24)).into();
    params.not_after = (now + std::time::Duration::from_hours(24 * 365)).into();
    params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    let mut secret = [0; 48];
    aws_lc_rs::rand::fill(&mut secret).map_err(|_| "the system gave no random bytes")?;
    create(&folder.join(CERT), &params.self_signed(&key)?.pem(), 0o644)?;
    create(&folder.join(KEY), &key.serialize_pem(), 0o600)?;
    create(&folder.join(SECRET), &(base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(secret) + "\n"), 0o600)
}

/// Fails rather than overwrite.
pub fn create(path: &Path, text: &str, mode: u32) -> Result<(), BoxError> {
    let written = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    Ok(written.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

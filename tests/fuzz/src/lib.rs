//! The gateway's parsers, without the server around them, and what must hold for any input to them.

// The card signer reaches `rustls` only for these types.
extern crate self as rustls;
pub use rustls_pki_types as pki_types;

pub mod checks;
#[path = "../../../src/protocol/mod.rs"]
#[allow(dead_code, reason = "some of it is only for the server")]
pub mod protocol;

//! Why a text is refused as JSON.

pub const MAX_DEPTH: u32 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("it is not valid JSON at byte {0}")]
    Syntax(usize),
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it has more than {0} protocol fields and parts")]
    TooMany(usize),
}

/// The place just past what was scanned.
pub(super) type Scanned = Result<usize, Malformed>;

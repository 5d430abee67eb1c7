//! The version of what is stored, in either backend.

use super::StoreError;

pub const VERSION: u32 = 2;

#[derive(PartialEq)]
pub enum Format {
    /// Must be upgraded.
    One,
    Current,
}

pub fn read(marker: &str) -> Result<Format, StoreError> {
    match marker.parse::<u32>() {
        Ok(1) => Ok(Format::One),
        Ok(VERSION) => Ok(Format::Current),
        Ok(newer) if newer > VERSION => Err(StoreError::Unusable(format!(
            "a newer gateway wrote it in format {newer}, and this one reads format {VERSION}"
        ))),
        _ => Err(StoreError::Unusable("its format marker is not one that a gateway wrote".into())),
    }
}

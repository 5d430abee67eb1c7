//! The version of what is stored, in either backend.

use super::StoreError;

pub const VERSION: u32 = 1;

pub fn check(found: &str) -> Result<(), StoreError> {
    match found.parse::<u32>() {
        Ok(VERSION) => Ok(()),
        Ok(newer) if newer > VERSION => Err(StoreError::Unusable(format!(
            "a newer gateway wrote it in format {newer}, and this one reads format {VERSION}"
        ))),
        _ => Err(StoreError::Unusable("its format marker is not one that a gateway wrote".into())),
    }
}

//! A `cache_id` selects what an agent has kept of a conversation, as a context does. Clients name one in a header.

use http::HeaderMap;

use crate::protocol::{Error, Reason, json::Json, model::Id};

pub(crate) const HEADER: &str = "x-cache-payload";

/// Every value that an agent might take for the `cache_id`, under any spelling.
pub fn named_in(headers: &HeaderMap) -> Result<Vec<Id>, Error> {
    const MAX_IDS: usize = 4;
    let invalid =
        || Error::new(Reason::InvalidParams, "x-cache-payload must be a JSON object whose cache_id is a string");
    let mut ids = Vec::new();
    for payload in headers.get_all(HEADER) {
        let payload = Json::parse(payload.as_bytes().to_vec().into()).ok().filter(Json::is_object);
        for member in payload.and_then(|payload| payload.open()).ok_or_else(invalid)?.root().children() {
            let name = member.member().0.text().map(|name| name.replace(['_', '-'], "")).unwrap_or_default();
            if name.eq_ignore_ascii_case("cacheid") && !member.is_null() {
                ids.extend(Some(member.shared_text().ok_or_else(invalid)?).filter(|id| !id.is_empty()));
            }
        }
    }
    if ids.len() > MAX_IDS { Err(invalid()) } else { Ok(ids) }
}

pub fn refused() -> Error {
    Error::new(Reason::ContextRefused, "The cache_id in x-cache-payload is not available")
}

//! A `cache_id` selects what an agent has kept of a conversation, as a context does. An agent hands one out in a part's
//! `metadata`, and a client names one in a header.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use crate::protocol::{
    Error, Reason,
    json::{self, Document, Json, Value},
    model::{Content, Event, Id, Request, Role},
    read::MAX_ID_BYTES,
};

pub(crate) const HEADER: &str = "x-cache-payload";
const MAX_NAMED: usize = 4;

fn invalid() -> Error {
    Error::new(Reason::InvalidParams, "x-cache-payload must be a JSON object whose cache_id is a string")
}

fn parse(payload: &HeaderValue) -> Result<Document, Error> {
    let payload = Json::parse(Bytes::copy_from_slice(payload.as_bytes())).ok().filter(Json::is_object);
    payload.and_then(|payload| payload.open()).ok_or_else(invalid)
}

/// Every member that an agent might take for the `cache_id`, under any spelling.
fn members(object: &Document) -> impl Iterator<Item = Value<'_>> {
    object.root().children().filter(|member| {
        let name = member.member().0.text().map(|name| name.replace(['_', '-'], "")).unwrap_or_default();
        name.eq_ignore_ascii_case("cacheid") && !member.is_null()
    })
}

pub fn named_in(headers: &HeaderMap) -> Result<Vec<Id>, Error> {
    let mut ids = Vec::new();
    for payload in headers.get_all(HEADER) {
        for member in members(&parse(payload)?) {
            ids.extend(Some(member.shared_text().ok_or_else(invalid)?).filter(|id| !id.is_empty()));
        }
    }
    if ids.len() > MAX_NAMED { Err(invalid()) } else { Ok(ids) }
}

/// Puts the second of each pair where the header has the first, and keeps its other bytes.
pub fn rename(headers: &mut HeaderMap, renames: &[(Id, Id)]) -> Result<(), Error> {
    for (_, payload) in headers.iter_mut().filter(|(name, _)| *name == HEADER) {
        let document = parse(payload)?;
        let replacement = |member: Value| {
            let (_, new) = renames.iter().find(|(old, _)| member.text().is_some_and(|text| text == **old))?;
            Some((member.place(), Json::string(new)))
        };
        let splices = members(&document).filter_map(replacement).collect();
        if let Some(renamed) = json::splice(document.text().as_bytes(), &splices) {
            *payload = HeaderValue::from_maybe_shared(renamed).map_err(|_| invalid())?;
        }
    }
    Ok(())
}

fn ids_in(metadata: Option<&Json>) -> Vec<Id> {
    let Some(metadata) = metadata.filter(|metadata| metadata.is_object()).and_then(Json::open) else {
        return Vec::new();
    };
    members(&metadata).filter_map(Value::text).filter(|id| id.len() <= MAX_ID_BYTES).map(|id| Id::from(&*id)).collect()
}

/// Those in any `metadata` that a client has sent.
pub fn sent_in(request: &Request) -> Vec<Id> {
    let mut ids = ids_in(request.metadata.as_ref());
    let Some(message) = &request.message else { return ids };
    ids.extend(ids_in(message.metadata.as_ref()));
    for part in &message.parts {
        ids.extend(ids_in(part.metadata.as_ref()));
        if let Content::Unknown(whole) = &part.content {
            ids.extend(ids_in(whole.member("metadata").as_ref()));
        }
    }
    ids
}

/// Those in what the agent now says. A task's history may hold what a client wrote.
pub fn handed_out_in(event: &Event) -> impl Iterator<Item = Id> {
    let (artifacts, message) = match event {
        Event::Task(task) => (&task.artifacts[..], task.status.message.as_deref()),
        Event::Message(message) => (&[][..], Some(message)),
        Event::Status(update) => (&[][..], update.status.message.as_deref()),
        Event::Artifact(update) => (std::slice::from_ref(&update.artifact), None),
    };
    let said = message.into_iter().filter(|message| message.role == Role::Agent).flat_map(|message| &message.parts);
    artifacts.iter().flat_map(|artifact| &artifact.parts).chain(said).flat_map(|part| ids_in(part.metadata.as_ref()))
}

pub fn refused() -> Error {
    Error::new(Reason::ContextRefused, "The cache_id in x-cache-payload is not available")
}

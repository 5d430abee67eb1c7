//! Keeps in `metadata` what a dialect has no field for, and takes it out again, leaving the user's bytes as
//! they were.

use super::json::{Json, Out};

pub(crate) const MEDIA_TYPE: &str = "a2a-gateway/mediaType";
pub(crate) const FILENAME: &str = "a2a-gateway/filename";
pub(crate) const PART: &str = "a2a-gateway/part";
pub(crate) const STATE: &str = "a2a-gateway/state";
pub(crate) const OUTPUT_MODES: &str = "a2a-gateway/acceptedOutputModes";
pub const TIMESTAMP: &str = "a2a-gateway/timestamp";
/// The official SDK's mark on data that it wrapped as `{"value": ...}` for 0.3.
pub(crate) const WRAPPED_DATA: &str = "data_part_compat";

/// Writes the `metadata` member, if there is any, with `stashed` in front of the user's own members.
pub fn write(out: &mut Out, metadata: Option<&Json>, stashed: &[(&str, Option<&Json>)]) {
    if stashed.iter().all(|(_, value)| value.is_none()) {
        return out.optional("metadata", metadata);
    }
    let own = metadata.filter(|metadata| metadata.is_object()).map_or("{}", Json::as_str);
    let members = own[1..].trim_start();
    out.key("metadata").raw("{");
    for (name, value) in stashed {
        out.optional(name, *value);
    }
    if members != "}" {
        out.raw(",");
        out.raw(&own[1..]);
    } else {
        out.raw("}");
    }
}

/// Removes the member `name` from `metadata`, and the metadata with it if nothing else is left.
pub fn take(metadata: &mut Option<Json>, name: &str) -> Option<Json> {
    let whole = metadata.as_ref().filter(|whole| whole.as_str().contains(name))?;
    let document = whole.open()?;
    let members: Vec<_> = document.root().children().collect();
    let position = members.iter().position(|member| member.is_named(name))?;
    let text = whole.as_str();
    let span = members[position].span();
    let cut = match (position.checked_sub(1), members.get(position + 1)) {
        (None, None) => None,
        (Some(previous), _) => Some(members[previous].span().end..span.end),
        (None, Some(_)) => Some(span.start..span.end + text[span.end..].find(',')? + 1),
    };
    let rest = cut.map(|cut| {
        Json::build(|out| {
            out.raw(&text[..cut.start]);
            out.raw(&text[cut.end..]);
        })
    });
    *metadata = rest;
    Some(members[position].json())
}

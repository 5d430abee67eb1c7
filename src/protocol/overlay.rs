//! Objects that later ones add to: where two have a key, the later value counts.
//!
//! Writing the result after each would cost the square of its size. So the members are kept apart from the field
//! that they belong in, until they are flushed into it. Each step keeps a `size` that includes them up to date.

use indexmap::IndexMap;

use super::{
    json::{Json, Value},
    model::Extra,
};

#[derive(Default)]
pub struct Overlay {
    /// Each value, with the round that gave it. Empty while the field has them all.
    members: IndexMap<Json, (Json, u64), foldhash::fast::RandomState>,
    round: u64,
    /// Of the keys and values.
    bytes: usize,
}

impl Overlay {
    pub(crate) fn add_to_object(&mut self, field: &mut Option<Json>, newer: Option<Json>, size: &mut usize) {
        let Some(newer) = newer else { return };
        *size -= self.object_size(field);
        let is_first = field.is_none() && self.members.is_empty();
        self.add(field.take().map_or_else(Extra::new, |older| members_of(&older)));
        // One that has every key so far keeps its bytes.
        if is_first || self.add(members_of(&newer)) == self.members.len() {
            *field = Some(newer);
            *self = Self::default();
        }
        *size += self.object_size(field);
    }

    pub(crate) fn flush_object(&mut self, field: &mut Option<Json>) {
        if !self.members.is_empty() {
            *field = Some(Json::build(|out| out.object(|out| out.members(&self.take()))));
        }
    }

    pub(crate) fn add_to_members(&mut self, field: &mut Extra, newer: Extra, size: &mut usize) {
        if !newer.is_empty() {
            *size -= self.bytes + members_size(field);
            self.add(std::mem::take(field));
            self.add(newer);
            *size += self.bytes;
        }
    }

    pub(crate) fn flush_members(&mut self, field: &mut Extra) {
        field.append(&mut self.take());
    }

    /// Says how many different keys `members` has.
    fn add(&mut self, members: Extra) -> usize {
        self.round += 1;
        let mut keys = 0;
        for (key, value) in members {
            let key_size = key.as_str().len();
            self.bytes += key_size + value.as_str().len();
            // Copies, or one small member would keep all of its event in memory.
            let replaced = self.members.insert(key.detached(), (value.detached(), self.round));
            self.bytes -= replaced.as_ref().map_or(0, |(old, _)| key_size + old.as_str().len());
            keys += usize::from(replaced.is_none_or(|(_, round)| round != self.round));
        }
        keys
    }

    fn take(&mut self) -> Extra {
        std::mem::take(self).members.into_iter().map(|(key, (value, _))| (key, value)).collect()
    }

    fn object_size(&self, field: &Option<Json>) -> usize {
        match self.members.len() {
            0 => field.as_ref().map_or(0, |json| json.as_str().len()),
            count => self.bytes + count * ":,".len() + "{".len(),
        }
    }
}

fn members_of(object: &Json) -> Extra {
    object.open().map(|document| document.root().children().map(Value::member).collect()).unwrap_or_default()
}

pub(crate) fn members_size(members: &Extra) -> usize {
    members.iter().map(|(key, value)| key.as_str().len() + value.as_str().len()).sum()
}

/// The members of both objects.
pub fn merge(mut older: Option<Json>, newer: Json) -> Option<Json> {
    let mut overlay = Overlay::default();
    let mut size = overlay.object_size(&older);
    overlay.add_to_object(&mut older, Some(newer), &mut size);
    overlay.flush_object(&mut older);
    older
}

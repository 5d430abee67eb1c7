//! A held task's numbered batches of events, as they are stored.
//!
//! Some agents send their whole answer so far in each event, which would take the square of its size to store. So a
//! long text is stored without the start that it shares with a recent one. Such a batch can be read only after those
//! before it, back to the last snapshot: together they are a *chain*.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::stored::{StoredTask, damaged, parse};
use crate::{
    protocol::{
        Dialect,
        dialect::v1,
        json::Out,
        model::{Content, Event},
        read::Reader,
    },
    store::{Field, Record, StoreError, decode, encode},
};

const AT_ONCE: usize = 32;
/// Shorter texts, and shorter shared starts, are not worth it.
const MIN_TEXT: usize = 128;
const MIN_SHARED: usize = 64;
/// How many texts may be growing side by side.
const SLOTS: usize = 4;

/// A batch with a long text in it. Any other is stored as its JSON array.
#[derive(Serialize, Deserialize)]
struct Packed {
    /// The number of the chain's first batch.
    chain: u64,
    texts: Vec<Text>,
    /// The JSON array, without the shared start of each text.
    rest: Bytes,
}

impl Record for Packed {}

#[derive(Serialize, Deserialize)]
struct Text {
    /// In the whole array.
    place: Range<usize>,
    /// It starts with `shared` bytes of the text in this slot, and takes its place there.
    slot: usize,
    shared: usize,
}

/// The recent texts of a chain. Its writer and its readers each keep them alike.
#[derive(Default)]
pub(super) struct Chain {
    first: Option<u64>,
    slots: [Vec<u8>; SLOTS],
    /// The writer's next slot for a text that is like no other.
    next_slot: usize,
}

impl Chain {
    pub fn pack(&mut self, number: u64, events: &[Event]) -> Vec<u8> {
        let mut json = Vec::with_capacity(256 * events.len());
        let mut places = Vec::new();
        Out(&mut json).array(events, |out, event| {
            let mut searched = out.0.len();
            v1::event(event, out);
            for text in repeatable_texts(event) {
                let found = memchr::memmem::find(&out.0[searched..], &text[..MIN_SHARED]).map(|at| searched + at);
                if let Some(start) = found.filter(|start| out.0[*start..].starts_with(text)) {
                    searched = start + text.len();
                    places.push(start..searched);
                }
            }
        });
        if places.is_empty() {
            return json;
        }
        let mut rest = Vec::new();
        let mut copied = 0;
        let texts = places.into_iter().map(|place| {
            let (slot, shared) = self.most_like(&json[place.clone()]);
            self.replace(slot, shared, &json[place.clone()]);
            rest.extend_from_slice(&json[copied..place.start]);
            copied = place.start + shared;
            Text { place, slot, shared }
        });
        let texts = texts.collect();
        rest.extend_from_slice(&json[copied..]);
        encode(&Packed { chain: *self.first.get_or_insert(number), texts, rest: rest.into() })
    }

    /// The slot for a text, and how much it shares with the one that is there.
    fn most_like(&mut self, text: &[u8]) -> (usize, usize) {
        let shared = self.slots.iter().map(|earlier| shared_start(earlier, text)).enumerate();
        shared.max_by_key(|(_, shared)| *shared).filter(|(_, shared)| *shared >= MIN_SHARED).unwrap_or_else(|| {
            self.next_slot += 1;
            (self.next_slot % SLOTS, 0)
        })
    }

    fn replace(&mut self, slot: usize, shared: usize, text: &[u8]) {
        self.slots[slot].truncate(shared);
        self.slots[slot].extend_from_slice(&text[shared..]);
    }

    /// `None` if the batch is damaged.
    fn unpack(&mut self, packed: &Packed) -> Option<Vec<u8>> {
        let mut json = Vec::new();
        let mut rest = &packed.rest[..];
        for &Text { ref place, slot, shared } in &packed.texts {
            json.extend_from_slice(rest.split_off(..place.start.checked_sub(json.len())?)?);
            json.extend_from_slice(self.slots.get(slot)?.get(..shared)?);
            json.extend_from_slice(rest.split_off(..place.len().checked_sub(shared)?)?);
            self.replace(slot, shared, &json[place.start..]);
        }
        json.extend_from_slice(rest);
        Some(json)
    }
}

/// The long texts that a later event may say again, as JSON. What is appended to an artifact is said once.
fn repeatable_texts(event: &Event) -> impl Iterator<Item = &[u8]> {
    let parts = match event {
        Event::Status(update) => update.status.message.as_ref().map_or(&[][..], |message| &message.parts),
        Event::Artifact(update) if !update.append => &update.artifact.parts,
        Event::Message(message) => &message.parts,
        Event::Artifact(_) | Event::Task(_) => &[][..],
    };
    parts.iter().filter_map(|part| match &part.content {
        Content::Text(json) | Content::Data(json) => {
            Some(json.as_str().as_bytes()).filter(|text| text.len() >= MIN_TEXT)
        }
        _ => None,
    })
}

fn shared_start(one: &[u8], other: &[u8]) -> usize {
    // Whole blocks first, which compare many bytes at a time.
    let blocks = one.as_chunks::<64>().0.iter().zip(other.as_chunks::<64>().0).take_while(|(one, other)| one == other);
    let start = blocks.count() * 64;
    start + one[start..].iter().zip(&other[start..]).take_while(|(one, other)| one == other).count()
}

pub(super) fn field_of(number: u64) -> Field {
    Field::from_slice(&number.to_be_bytes())
}

/// Reads a task's batches in order, though perhaps with gaps.
pub(super) struct BatchReader {
    stored_task: StoredTask,
    chain: Chain,
    /// The first batch that `chain` has not been through.
    next: u64,
}

impl BatchReader {
    pub fn new(stored_task: StoredTask) -> Self {
        Self { stored_task, chain: Chain::default(), next: 0 }
    }

    /// Some of the batches with these numbers, up to the first that is missing.
    pub async fn read(&mut self, numbers: Range<u64>) -> Result<Vec<Vec<Event>>, StoreError> {
        let mut batches = Vec::new();
        for (number, row) in (numbers.start..).zip(self.rows(numbers).await?) {
            let json = match packed(&row)? {
                None => row,
                Some(packed) if self.catch_up(packed.chain, number).await? => self.unpack(&packed)?.into(),
                Some(_) => break,
            };
            self.next += u64::from(self.next == number);
            let mut reader = Reader::of_agent(Dialect::V1);
            let events = parse(&json)?
                .root()
                .children()
                .map(|event| reader.event(event).map_err(damaged))
                .collect::<Result<_, _>>();
            batches.push(events?);
        }
        Ok(batches)
    }

    /// Goes through a chain up to the batch `until`. False if part of it is missing.
    async fn catch_up(&mut self, chain: u64, until: u64) -> Result<bool, StoreError> {
        if self.chain.first != Some(chain) || self.next > until {
            self.chain = Chain { first: Some(chain), ..Chain::default() };
            self.next = chain;
        }
        while self.next < until {
            let rows = self.rows(self.next..until).await?;
            if rows.is_empty() {
                return Ok(false);
            }
            for row in rows {
                packed(&row)?.map(|packed| self.unpack(&packed)).transpose()?;
                self.next += 1;
            }
        }
        Ok(true)
    }

    fn unpack(&mut self, packed: &Packed) -> Result<Vec<u8>, StoreError> {
        self.chain.unpack(packed).ok_or_else(|| damaged("a batch does not follow from those before it"))
    }

    async fn rows(&self, numbers: Range<u64>) -> Result<Vec<Bytes>, StoreError> {
        let fields: Vec<_> = numbers.take(AT_ONCE).map(field_of).collect();
        let rows = self.stored_task.store.get_many(self.stored_task.key, &fields).await?;
        Ok(rows.into_iter().map_while(|row| row).collect())
    }
}

fn packed(row: &[u8]) -> Result<Option<Packed>, StoreError> {
    if row.starts_with(b"[") { Ok(None) } else { decode(row).map(Some) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::model::{Message, Part, Status};

    #[test]
    fn texts_that_grow_shrink_and_take_turns_are_read_back_as_they_were() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut texts = vec![String::new(); SLOTS + 2];
        let mut writer = Chain::default();
        let mut reader = Chain::default();
        for number in 0..500 {
            let mut part = || {
                let text = &mut texts[random.usize(..SLOTS + 2)];
                text.truncate(text.floor_char_boundary(text.len().saturating_sub(random.usize(..20))));
                text.extend((0..random.usize(..40)).filter_map(|_| random.choice(['a', 'é', '"', '\n'])));
                Part::text(text)
            };
            let mut event = || {
                let message = Message { parts: vec![part(), part()], ..Message::default() };
                Event::status(Default::default(), Status::working_with(message))
            };
            let events = [event(), event()];
            let row = writer.pack(number, &events);
            let mut expected = Vec::new();
            Out(&mut expected).array(&events, |out, event| v1::event(event, out));
            assert_eq!(packed(&row).unwrap().map_or(Some(row), |packed| reader.unpack(&packed)), Some(expected));
        }
    }
}

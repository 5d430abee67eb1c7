//! Lists, against a model.

use std::collections::BTreeSet;

use super::*;

pub struct ListModel {
    key: Key,
    entries: BTreeSet<Field>,
    clock: u32,
    random: fastrand::Rng,
}

fn entry(group: u8, place: u32) -> Field {
    [&[group][..], &place.to_be_bytes()].concat().into()
}

impl ListModel {
    pub fn new(seed: u64) -> Self {
        let key = Key::new(Table::TaskLists, &[&seed.to_le_bytes()]);
        Self { key, entries: BTreeSet::new(), clock: 1, random: fastrand::Rng::with_seed(seed) }
    }

    /// Most entries are the newest, and those of group 0 soon leave it, as working tasks do.
    pub async fn change(&mut self, store: &Shared) {
        let mut changes = Vec::new();
        for _ in 0..self.random.usize(1..400) {
            self.clock += 1;
            let group = self.random.u8(..3);
            let (field, is_put) = match self.random.u8(..10) {
                0 => (entry(group, self.random.u32(..self.clock)), true),
                1 | 2 => (entry(group, self.random.u32(..self.clock)), false),
                3..6 => (self.entries.range(..entry(1, 0)).next_back().cloned().unwrap_or(entry(0, 0)), false),
                _ => (entry(group, self.clock), true),
            };
            changes.push(Change {
                key: self.key,
                field: field.clone(),
                value: is_put.then(Vec::new),
                lifetime: Some(HOUR),
            });
            let _ = if is_put { self.entries.insert(field) } else { self.entries.remove(&field) };
        }
        store.write(changes).await.unwrap();
    }

    pub async fn check(&mut self, store: &Shared) {
        let random = &mut self.random;
        let mut place = || random.bool().then(|| Field::from_slice(&random.u32(..self.clock).to_be_bytes()));
        let (from, before) = (place().unwrap_or_default(), place());
        let groups: Vec<_> = (0..4).filter(|_| random.u8(..4) > 0).collect();
        let limit = random.usize(..600);
        let mut expected: Vec<_> =
            self.entries.iter().filter(|field| groups.contains(&field[0]) && field[1..] >= from[..]).collect();
        let total = expected.len() as u64;
        expected.retain(|field| before.as_ref().is_none_or(|before| field[1..] < before[..]));
        expected.sort_by(|one, other| other[1..].cmp(&one[1..]));
        expected.truncate(limit);

        let selected = store.select(self.key, Selection { groups, from, before, limit }).await.unwrap();
        assert_eq!(selected.total, total);
        assert!(selected.fields.iter().map(|field| &field[1..]).eq(expected.iter().map(|field| &field[1..])));
        assert!(selected.fields.iter().all(|field| self.entries.contains(field)));
    }
}

pub async fn a_list_agrees_with_a_sorted_set(store: &Shared) {
    let mut model = ListModel::new(1);
    for _ in 0..100 {
        model.change(store).await;
        model.check(store).await;
    }
}

pub async fn an_expired_entry_is_neither_listed_nor_counted(store: &Shared) {
    let list = Key::new(Table::TaskLists, &[b"expiring"]);
    let select =
        async || store.select(list, Selection { groups: vec![0], limit: 2, ..Selection::default() }).await.unwrap();
    for hundred in 0..20 {
        let lifetime = |place| Some(if place % 100 == 0 { HOUR } else { 20 * BRIEF });
        let put = |place| Change::put(list, &entry(0, place), Vec::new(), lifetime(place));
        store.write((hundred * 100..hundred * 100 + 100).map(put).collect()).await.unwrap();
    }
    assert_eq!(select().await.fields, [entry(0, 1999), entry(0, 1998)]);
    sleep(21 * BRIEF).await;
    let selected = select().await;
    assert_eq!((selected.total, selected.fields), (20, vec![entry(0, 1900), entry(0, 1800)]));
}

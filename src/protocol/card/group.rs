//! A group's card, made from its members'.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::{Card, Extension, Skill, unique_id};
use crate::protocol::Dialect;

impl Card {
    /// Has every member's skills, each with the id `MEMBER.ID`, and the union of their modes and extensions.
    pub fn group(name: &str, description: &str, members: &[(&str, &Self)]) -> Self {
        let mut group = Self::minimal(name, Dialect::V1);
        if !description.is_empty() {
            description.clone_into(&mut group.description);
        }
        let cards = || members.iter().map(|(_, card)| *card);
        if !members.is_empty() {
            group.input_modes = union(cards().flat_map(|card| &card.input_modes));
            group.output_modes = union(cards().flat_map(|card| &card.output_modes));
        }
        group.member_urls = union(cards().flat_map(Self::own_urls));

        let mut extensions = IndexMap::<&str, Extension>::new();
        for extension in cards().flat_map(|card| &card.extensions) {
            extensions.entry(&extension.uri).or_insert_with(|| extension.clone()).required |= extension.required;
        }
        group.extensions = extensions.into_values().collect();

        let mut taken = HashMap::new();
        // A skill with no modes has its own agent's, which are not the group's.
        let own_or = |own: &[String], default: &[String]| if own.is_empty() { default } else { own }.to_vec();
        for (member, card) in members {
            group.skills.extend(card.skills.iter().map(|skill| Skill {
                id: unique_id(format!("{member}.{}", skill.id), &mut taken),
                input_modes: own_or(&skill.input_modes, &card.input_modes),
                output_modes: own_or(&skill.output_modes, &card.output_modes),
                ..skill.clone()
            }));
        }
        group
    }
}

fn union<'a>(texts: impl Iterator<Item = &'a String>) -> Vec<String> {
    texts.collect::<IndexSet<_>>().into_iter().cloned().collect()
}

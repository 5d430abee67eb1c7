//! Whatever reads as a card is served as one with its required fields, and with the gateway's addresses only.

use serde_json::Value;

use super::assert_json;
use crate::protocol::{
    Dialect,
    card::{Card, Front},
};

const BASE: &str = "https://gateway.test/agents/a";

pub fn check(input: &[u8]) {
    let Ok(card) = Card::read(input, "fallback") else { return };
    let hidden_origins = vec!["http://backend.test:8080".to_owned()];
    let front = Front { base_url: BASE.to_owned(), streaming: true, hidden_origins, ..Front::default() };
    let group = Card::group("both", "Two agents", &[("a", &card), ("b", &card)]);
    for card in [&card, &group] {
        assert_json(card.skills_json().as_bytes());
        assert_json(card.listing_json("a", &front).as_bytes());
        Dialect::ALL.into_iter().for_each(|dialect| check_served(&card.write(dialect, &front), dialect));
    }
}

fn check_served(served: &[u8], dialect: Dialect) {
    let text = str::from_utf8(served).unwrap();
    let again = Card::read(served, "fallback").unwrap_or_else(|why| panic!("{why}: {text}"));
    assert_eq!(again.dialect == Dialect::Intugle, dialect == Dialect::Intugle, "{text}");
    assert!(!again.interfaces.is_empty(), "{text}");
    assert!(again.interfaces.iter().all(|interface| interface.url.starts_with(BASE)), "{text}");
    assert!(!text.contains("http://backend.test:8080/"), "{text}");

    let card: Value = serde_json::from_str(text).unwrap();
    assert!(["name", "description", "version"].iter().all(|field| card[field].is_string()), "{text}");
    assert!(card["capabilities"].is_object() && card.get("signatures").is_none(), "{text}");
    for skill in card["skills"].as_array().unwrap() {
        assert!(["id", "name", "description"].iter().all(|field| skill[field].is_string()), "{text}");
        assert!(skill["tags"].is_array(), "{text}");
    }
}

//! The other spelling of a field's name.

/// The letters of a camelCase name in snake_case.
pub(crate) fn snake_case(name: &str) -> impl Iterator<Item = char> {
    let underscored = |letter: char| letter.is_ascii_uppercase().then_some('_').into_iter();
    name.chars().flat_map(move |letter| underscored(letter).chain([letter.to_ascii_lowercase()]))
}

//! Checks an object or an array that is the user's, without indexing it.
//!
//! It takes a block of bytes at a time and makes a [`Mask`] for each kind of byte. The grammar is then arithmetic on
//! masks, so only brackets, escapes, words and unusual numbers cost a branch each.
//!
//! # An example
//!
//! A mask has a bit for each byte, drawn here as `1` or `.` under that byte. The first byte is the lowest bit, so a
//! carry in an addition runs to the right.
//!
//! ```text
//! text           {"a,b": [1, 2 3]}
//! quotes         .1...1...........   compared with `"`
//! inside         .1111............   an odd number of quotes so far
//! commas         ..........1......   compared with `,`, less those inside a string
//! spaces         .......1...1.1...
//! atoms          .........1..1.1..   what is left: numbers and words
//! closing        ...............11
//! value_ends     .........1..1.111   the quote that closes `"a,b"` ends a key, and so is not here
//! after_value    ..........1...111   for each of those, the next byte that is not a space
//! misplaced      ..............1..   after a value, but neither a comma nor a closing bracket
//! ```
//!
//! So the `3` is refused. "The next byte that is not a space" is one addition, [`Carry::next`]: the bit for the `2` is
//! shifted onto the space after it and added to `spaces`, and the carry comes to rest just past that run of spaces.

mod kinds;
mod mask;
mod nesting;
#[cfg(test)]
mod tests;

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    malformed::{Malformed, Scanned},
    token::{atom, byte, space},
};
use kinds::{Kinds, Strings};
use mask::{BLOCK, Carry, LANE, Mask, first_place, lane_places};
use nesting::Nesting;

/// `start` is its opening bracket, which lies inside `depth` others.
pub(super) fn check(bytes: &[u8], start: usize, depth: u32) -> Scanned {
    dispatch!(Level::new(), simd => check_with(simd, bytes, start, depth))
}

#[inline(always)]
fn check_with<S: Simd>(simd: S, bytes: &[u8], mut at: usize, depth: u32) -> Scanned {
    let mut strings = Strings::default();
    let mut nesting = Nesting::new(depth);
    let mut grammar = Grammar::default();
    loop {
        // What follows the end reads as NUL, which is valid nowhere.
        let mut last;
        let block: &[u8; BLOCK] = match bytes[at..].first_chunk() {
            Some(block) => block,
            None => {
                last = [0; _];
                last[..bytes.len() - at].copy_from_slice(&bytes[at..]);
                &last
            }
        };
        let mut kinds = Kinds::of(simd, block);
        let faults = strings.find(&mut kinds, bytes, at);
        let (in_object, ending) = nesting.walk(block, &kinds);
        let (misplaced, atom_starts) = grammar.check(&kinds, in_object);
        let fault = first_place(faults | misplaced);
        let ending = ending.filter(|(bracket, _)| *bracket < fault);
        let limit = ending.as_ref().map_or(fault, |(bracket, _)| *bracket);
        check_atoms(&kinds, atom_starts, limit, bytes, at)?;
        match ending {
            Some((bracket, ending)) => return ending.at(at + bracket),
            None if fault < BLOCK => return Err(Malformed::Syntax(at + fault)),
            None => at = strings.pass_over(simd, bytes, at + BLOCK),
        }
    }
}

/// Checks the numbers and words that start before `limit` in the block at `at`.
#[inline(always)]
fn check_atoms<S: Simd>(
    kinds: &Kinds<S>,
    starts: Mask<S>,
    limit: usize,
    bytes: &[u8],
    at: usize,
) -> Result<(), Malformed> {
    let unusual = not_plain(kinds, starts).to_array();
    for (lane, starts) in starts.to_array().into_iter().enumerate() {
        for place in lane_places(unusual[lane]) {
            // One that started in an earlier lane was checked with that.
            let Some(start) = (starts & !(!1 << place)).checked_ilog2() else { continue };
            let start = lane * LANE + start as usize;
            if start >= limit {
                return Ok(());
            }
            let next = space(bytes, atom(bytes, at + start)?);
            if !matches!(byte(bytes, next), b',' | b']' | b'}') {
                return Err(Malformed::Syntax(next));
            }
        }
    }
    Ok(())
}

/// Marks at least one byte of each number or word that [`atom`] has to check. That is all but plain decimals, such as
/// `-12.5`, which end within their lane. Adding a run's first bit to `digits` gives the byte just past that run.
#[inline(always)]
fn not_plain<S: Simd>(kinds: &Kinds<S>, starts: Mask<S>) -> Mask<S> {
    let &Kinds { digits, zeros, dots, signs, atoms, .. } = kinds;
    let integers = starts + (starts & signs);
    let integer_ends = (digits + (integers & digits)) & !digits;
    let fractions = (integer_ends & dots) << 1;
    let fraction_ends = (digits + (fractions & digits)) & !digits;
    let leading_zeros = (integers & zeros) << 1 & digits;
    (integers | fractions) & !digits | leading_zeros | (integer_ends & !dots | fraction_ends | 1 << 63) & atoms
}

/// What the block before left unfinished.
#[derive(Default)]
struct Grammar {
    in_atom: Carry,
    in_key: Carry,
    after_opening: Carry,
    after_comma: Carry,
    after_key: Carry,
    after_value: Carry,
}

impl Grammar {
    /// The tokens that may not stand where they do, and where each number or word starts.
    #[inline(always)]
    fn check<S: Simd>(&mut self, kinds: &Kinds<S>, in_object: Mask<S>) -> (Mask<S>, Mask<S>) {
        let &Kinds { inside, quotes, spaces, colons, commas, opening, closing, atoms, .. } = kinds;
        let atom_starts = atoms & !self.in_atom.next(atoms, Mask::splat(atoms.simd, 0));
        let after_opening = self.after_opening.next(opening, spaces);
        let keys = (after_opening | self.after_comma.next(commas, spaces)) & in_object;
        let key_ends = self.in_key.next(keys & quotes, inside & !keys);
        let value_ends = (quotes & !inside ^ key_ends) | closing | atoms;
        let after_value = self.after_value.next(value_ends, spaces) & !(atoms ^ atom_starts);

        // Line by line: a key is a string; colons stand after keys, and only there; commas stand after values, and only
        // there, unless a bracket closes; a bracket closes only after a value or after its opening one.
        let misplaced = keys & !(quotes | closing)
            | colons ^ self.after_key.next(key_ends, spaces)
            | commas ^ after_value & !closing
            | closing & !(after_value | after_opening);
        (misplaced, atom_starts)
    }
}

//! Sorts a block's bytes by kind, and finds its strings.

use fearless_simd::{prelude::*, u8x64};

use super::mask::{BLOCK, Carry, LANE, Mask, is_empty, lane_places};
use crate::protocol::json::token::escape;

pub struct Kinds<S: Simd> {
    pub quotes: Mask<S>,
    backslashes: Mask<S>,
    controls: Mask<S>,
    pub spaces: Mask<S>,
    pub colons: Mask<S>,
    pub commas: Mask<S>,
    pub opening: Mask<S>,
    pub closing: Mask<S>,
    pub digits: Mask<S>,
    pub zeros: Mask<S>,
    pub dots: Mask<S>,
    pub signs: Mask<S>,
    /// From each string's opening quote up to its closing one.
    pub inside: Mask<S>,
    /// All the rest, which must be numbers and words.
    pub atoms: Mask<S>,
}

impl<S: Simd> Kinds<S> {
    #[inline(always)]
    pub fn of(simd: S, block: &[u8; BLOCK]) -> Self {
        let mut masks = [[0; BLOCK / LANE]; 12];
        for (lane, bytes) in block.as_chunks::<LANE>().0.iter().enumerate() {
            let bytes = u8x64::from_slice(simd, bytes);
            let kinds = [
                bytes.simd_eq(b'"'),
                bytes.simd_eq(b'\\'),
                bytes.simd_le(0x1F),
                bytes.simd_eq(b' ') | bytes.simd_eq(b'\n') | bytes.simd_eq(b'\r') | bytes.simd_eq(b'\t'),
                bytes.simd_eq(b':'),
                bytes.simd_eq(b','),
                // Square brackets differ from curly ones in one bit.
                (bytes | 0x20).simd_eq(b'{'),
                (bytes | 0x20).simd_eq(b'}'),
                (bytes - b'0').simd_le(9),
                bytes.simd_eq(b'0'),
                bytes.simd_eq(b'.'),
                bytes.simd_eq(b'-'),
            ];
            for (mask, kind) in masks.iter_mut().zip(kinds) {
                mask[lane] = kind.to_bitmask();
            }
        }
        // Without `black_box`, the compiler puts each mask together a bit at a time, which is far slower.
        let [quotes, backslashes, controls, spaces, colons, commas, opening, closing, digits, zeros, dots, signs] =
            std::hint::black_box(&masks).map(|lanes| Mask::from_slice(simd, &lanes));
        let inside = Mask::splat(simd, 0);
        let atoms = Mask::splat(simd, 0);
        Self {
            quotes,
            backslashes,
            controls,
            spaces,
            colons,
            commas,
            opening,
            closing,
            digits,
            zeros,
            dots,
            signs,
            inside,
            atoms,
        }
    }
}

/// What the block before left open.
#[derive(Default)]
pub struct Strings {
    is_open: Carry,
    is_escaped: bool,
}

impl Strings {
    /// Takes what is in strings out of the other kinds, and gives the bytes that may not stand in one.
    #[inline(always)]
    pub fn find<S: Simd>(&mut self, kinds: &mut Kinds<S>, bytes: &[u8], at: usize) -> Mask<S> {
        let mut faults = Mask::splat(kinds.quotes.simd, 0);
        if self.is_escaped || !is_empty(kinds.backslashes) {
            for (lane, backslashes) in kinds.backslashes.to_array().into_iter().enumerate() {
                let mut escaped = u64::from(std::mem::take(&mut self.is_escaped));
                for place in lane_places(backslashes) {
                    if escaped >> place & 1 == 0 {
                        faults[lane] |= u64::from(escape(bytes, at + lane * LANE + place).is_err()) << place;
                        escaped |= 2 << place;
                        self.is_escaped = place == LANE - 1;
                    }
                }
                kinds.quotes[lane] &= !escaped;
            }
        }
        kinds.inside = self.is_open.parity(kinds.quotes);
        let outside = !(kinds.inside | kinds.quotes);
        kinds.spaces &= outside;
        kinds.colons &= outside;
        kinds.commas &= outside;
        kinds.opening &= outside;
        kinds.closing &= outside;
        kinds.atoms = outside & !(kinds.spaces | kinds.colons | kinds.commas | kinds.opening | kinds.closing);
        faults | kinds.controls & !kinds.spaces
    }

    /// Passes over the lanes from `at` that only go on with a string.
    #[inline(always)]
    pub fn pass_over<S: Simd>(&self, simd: S, bytes: &[u8], mut at: usize) -> usize {
        while self.is_open.is_set()
            && !self.is_escaped
            && let Some(lane) = bytes[at..].first_chunk::<LANE>().map(|lane| u8x64::from_slice(simd, lane))
            && (lane.simd_eq(b'"') | lane.simd_eq(b'\\') | lane.simd_le(0x1F)).all_false()
        {
            at += LANE;
        }
        at
    }
}

//! A bit for each byte of a block, and the steps that move bits along a text of many blocks.

use fearless_simd::{mask64x4, prelude::*, u64x4};

pub const LANE: usize = 64;
const LANES: usize = 4;
pub const BLOCK: usize = LANES * LANE;

/// The first byte is the lowest bit of the first lane.
pub type Mask<S> = u64x4<S>;

#[inline(always)]
pub fn is_empty<S: Simd>(mask: Mask<S>) -> bool {
    mask.simd_eq(0).all_true()
}

/// [`BLOCK`] if there is none.
#[inline(always)]
pub fn first_place<S: Simd>(mask: Mask<S>) -> usize {
    match mask.simd_eq(0).to_bitmask().trailing_ones() as usize {
        LANES.. => BLOCK,
        lane => lane * LANE + mask[lane].trailing_zeros() as usize,
    }
}

#[inline(always)]
pub fn lane_places(mut lane: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = std::num::NonZero::new(lane)?.trailing_zeros();
        lane &= lane - 1;
        Some(place as usize)
    })
}

/// The last bit of each lane.
#[inline(always)]
fn tops<S: Simd>(mask: Mask<S>) -> u64 {
    mask.cast_signed().simd_lt(0).to_bitmask()
}

/// All ones in the lanes that have a bit.
#[inline(always)]
fn spread<S: Simd>(simd: S, lanes: u64) -> Mask<S> {
    mask64x4::from_bitmask(simd, lanes).to_vector().cast_unsigned()
}

/// The bit that a step hands from one block to the next.
#[derive(Default)]
pub struct Carry(u64);

impl Carry {
    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.0 != 0
    }

    /// The first place after each of `marks` that is not `skipped`.
    #[inline(always)]
    pub fn next<S: Simd>(&mut self, marks: Mask<S>, skipped: Mask<S>) -> Mask<S> {
        // Adding a bit to a run of ones moves it to just past the run. Lanes are added apart, so `entering` does the
        // same addition with a bit for each lane, to find those that a carry runs into.
        let sum = skipped + (marks << 1);
        let whole = skipped.simd_eq(!0).to_bitmask();
        let entering = (whole + (tops(marks | skipped & !sum) << 1 | self.0)) ^ whole;
        self.0 = entering >> LANES;
        (sum - spread(marks.simd, entering)) & !skipped
    }

    /// The places that have an odd number of `marks` up to and including them.
    #[inline(always)]
    pub fn parity<S: Simd>(&mut self, marks: Mask<S>) -> Mask<S> {
        let mut odd = marks;
        for by in [1, 2, 4, 8, 16, 32] {
            odd ^= odd << by;
        }
        let entering = [1, 2, 4].iter().fold(tops(odd) << 1 | self.0, |odd, by| odd ^ odd << by);
        self.0 = entering >> LANES & 1;
        odd ^ spread(marks.simd, entering)
    }
}

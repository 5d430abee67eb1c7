//! Matches brackets, and bounds their depth.

use fearless_simd::prelude::*;

use super::{
    kinds::Kinds,
    mask::{BLOCK, LANE, Mask, lane_places},
};
use crate::protocol::json::malformed::{MAX_DEPTH, Malformed, Scanned};

pub struct Nesting {
    /// The bracket that is open at each depth.
    open: [u8; 256],
    depth: u8,
    room: u8,
}

/// Why a bracket is the last to be looked at.
pub enum Ending {
    Closed,
    Mismatched,
    TooDeep,
}

impl Ending {
    pub fn at(self, bracket: usize) -> Scanned {
        match self {
            Self::Closed => Ok(bracket + 1),
            Self::Mismatched => Err(Malformed::Syntax(bracket)),
            Self::TooDeep => Err(Malformed::TooDeep),
        }
    }
}

impl Nesting {
    /// For a value that lies inside `depth` others.
    pub fn new(depth: u32) -> Self {
        Self { open: [0; _], depth: 0, room: (MAX_DEPTH - depth) as u8 }
    }

    /// The bytes that lie directly in an object, and the place of the last bracket if it is in this block.
    #[inline(always)]
    pub fn walk<S: Simd>(&mut self, block: &[u8; BLOCK], kinds: &Kinds<S>) -> (Mask<S>, Option<(usize, Ending)>) {
        let all_if_object = |bracket: u8| u64::from(bracket == b'{').wrapping_neg();
        let mut in_object = [0; BLOCK / LANE];
        let mut ending = None;
        let mut open = self.open[usize::from(self.depth)];
        'block: for (lane, brackets) in (kinds.opening | kinds.closing).to_array().into_iter().enumerate() {
            in_object[lane] = all_if_object(open);
            for place in lane_places(brackets) {
                let bracket = block[lane * LANE + place];
                let beyond = !1 << place;
                let end = if bracket | 0x20 == b'{' {
                    self.depth += 1;
                    self.open[usize::from(self.depth)] = bracket;
                    (self.depth > self.room).then_some(Ending::TooDeep)
                } else {
                    self.depth -= 1;
                    // A closing bracket is two after its opening one.
                    if bracket == open + 2 {
                        (self.depth == 0).then_some(Ending::Closed)
                    } else {
                        Some(Ending::Mismatched)
                    }
                };
                if let Some(end) = end {
                    ending = Some((lane * LANE + place, end));
                    break 'block;
                }
                open = self.open[usize::from(self.depth)];
                in_object[lane] = in_object[lane] & !beyond | all_if_object(open) & beyond;
            }
        }
        (Mask::from_slice(kinds.quotes.simd, &in_object), ending)
    }
}

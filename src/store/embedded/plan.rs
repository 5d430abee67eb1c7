//! Chooses the segments to merge next.

use std::{ops::Range, sync::Arc, time::Duration};

use super::{
    filter,
    row::{self, NEVER, Time},
    segment::Segment,
};

/// How many segments of a size become one of the next size.
const FAN_IN: usize = 8;
/// Larger ones are not merged further, which bounds the time, disk and memory that one merge takes.
const LARGEST_INPUT: u64 = 512 << 20;

pub struct Schedule {
    retention: Time,
    /// The least time between two rewrites of the same rows for the sake of space.
    pub pause: Time,
}

impl Schedule {
    pub fn new(retention: Duration) -> Self {
        let retention = row::millis(retention);
        Self { retention, pause: (retention / 10).clamp(1000, 3_600_000) }
    }

    /// Runs of neighbours that are worth merging, the most useful first.
    pub fn merges(&self, segments: &[Arc<Segment>], now: Time) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        for (index, segment) in segments.iter().enumerate() {
            let age = now.saturating_sub(segment.summary.written);
            if age >= self.pause && self.is_wasteful(segment, age, now) {
                runs.push(index..index + 1);
            }
            // A removal frees space only when it meets the row that it hides.
            if segment.summary.removals > 0 && age >= self.retention.max(self.pause) {
                let run = index.saturating_sub(1)..index + 1;
                if segments[run.clone()].iter().any(|segment| segment.size < LARGEST_INPUT) {
                    runs.push(run);
                }
            }
        }
        runs.extend((0..tier_of(LARGEST_INPUT)).filter_map(|wanted| full_tier(segments, wanted)));
        runs
    }

    fn is_wasteful(&self, segment: &Segment, age: Time, now: Time) -> bool {
        let summary = &segment.summary;
        let expired = expired_shares(segment, now);
        let is_all_that_will = summary.expiries.get(expired).is_none_or(|&next| next == NEVER);
        let has_shrunk = summary.filter_pages > 2 * filter::pages_for(summary.filter_entries);
        has_shrunk || expired > summary.expiries.len() / 3 || (expired > 0 && is_all_that_will && age >= self.retention)
    }
}

/// Whether more segments are waiting than merging leaves when it keeps up.
pub fn is_behind(segments: &[Arc<Segment>]) -> bool {
    segments.iter().filter(|segment| segment.size < LARGEST_INPUT).count() > 3 * FAN_IN
}

/// About how much of a segment a merge would keep.
pub fn live_bytes(segment: &Segment, now: Time) -> u64 {
    segment.size - segment.size * expired_shares(segment, now) as u64 / segment.summary.expiries.len().max(1) as u64
}

fn expired_shares(segment: &Segment, now: Time) -> usize {
    segment.summary.expiries.partition_point(|&expiry| expiry <= now)
}

/// The oldest run with [`FAN_IN`] segments of a tier and none larger.
fn full_tier(segments: &[Arc<Segment>], wanted: u32) -> Option<Range<usize>> {
    let (mut start, mut found) = (0, 0);
    for (index, tier) in segments.iter().map(|segment| tier(segment)).enumerate() {
        if tier > wanted {
            (start, found) = (index + 1, 0);
        }
        found += usize::from(tier == wanted);
        if found == FAN_IN {
            return Some(start..index + 1);
        }
    }
    None
}

fn tier(segment: &Segment) -> u32 {
    tier_of(segment.size)
}

/// The bounds fall at 1, 8, 64 and 512 MiB, well away from the sizes that full buffers merge into.
fn tier_of(size: u64) -> u32 {
    (size >> 17).max(1).ilog(FAN_IN as u64)
}

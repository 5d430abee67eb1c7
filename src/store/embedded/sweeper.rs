//! Goes through all rows now and then, to remove those that have expired and to measure the rest.
//!
//! fjall's own compaction filter would not do: it runs only while there are writes, and a full store has none.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use super::{
    Result,
    reader::next_page,
    row::{self, Name, RECEIPTS, Row},
    status::Status,
};

pub struct Sweeper {
    gap: Duration,
    last_end: Instant,
    /// How long the last sweep took, once there has been one.
    last_time: Option<Duration>,
}

impl Sweeper {
    pub fn new(retention: Duration) -> Self {
        let gap = (retention / 10).clamp(Duration::from_secs(1), Duration::from_hours(1));
        Self { gap, last_end: Instant::now(), last_time: None }
    }

    /// Sweeping takes a fiftieth of the time at most, or a fifth while the store is full.
    pub fn is_due(&self, status: &Status) -> bool {
        let rest = match (status.has_room(), self.last_time) {
            (Err(_), last_time) => last_time.unwrap_or_default() * 4,
            (Ok(()), Some(last_time)) => self.gap.max(last_time * 50),
            // Soon after a start, or a gateway that restarts often would never sweep.
            (Ok(()), None) => self.gap.min(Duration::from_mins(5)),
        };
        self.last_end.elapsed() >= rest
    }

    /// `remove` is given the names of each page's expired rows, and may call the sweep off with an error.
    pub fn sweep(&mut self, status: &Status, remove: impl Fn(Vec<Vec<u8>>) -> Result<()>) -> Result<()> {
        let began = Instant::now();
        let swept = sweep(status, remove);
        self.last_end = Instant::now();
        self.last_time = Some(began.elapsed());
        swept
    }
}

fn sweep(status: &Status, remove: impl Fn(Vec<Vec<u8>>) -> Result<()>) -> Result<()> {
    let size_before = status.size();
    let mut unexpired_bytes = 0;
    let mut from = Name::new();
    loop {
        // A new iterator for each page: an old one would keep the files that compactions have replaced.
        let page = next_page(&mut status.database()?.all_in(from..Name::from_slice(&[RECEIPTS])))?;
        let Some(last) = page.last() else { break };
        from = last.name.iter().copied().chain([0]).collect();
        let now = row::now();
        let (unexpired, expired): (Vec<&Row>, _) = page.iter().partition(|row| row.expiry() > now);
        unexpired_bytes += unexpired.into_iter().map(Row::size).sum::<u64>();
        remove(expired.iter().map(|row| row.name.to_vec()).collect())?;
    }
    status.size.update(Relaxed, Relaxed, |size| unexpired_bytes + size.saturating_sub(size_before));
    Ok(())
}

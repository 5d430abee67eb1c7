//! The threads that serve requests.

use std::{
    cell::Cell,
    num::NonZero,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

const RELEASE_GAP: Duration = Duration::from_secs(5);

/// Multi-threaded even with one worker, so that benchmarks and tests run the scheduler that users run.
pub fn runtime(workers: Option<NonZero<usize>>) -> std::io::Result<Runtime> {
    let workers = workers.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(workers).max_blocking_threads(64).on_thread_park(release_memory).enable_all().build()
}

/// The allocator returns freed pages only in passing, so without this a burst's memory would stay taken.
fn release_memory() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() > RELEASE_GAP {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}

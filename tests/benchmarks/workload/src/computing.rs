//! An action that keeps its worker busy.

use std::time::{Duration, Instant};

/// How many requests a peer with a concurrency limit takes at once.
pub const CONCURRENCY_LIMIT: usize = 64;

pub fn compute(milliseconds: u64) -> &'static str {
    let end = Instant::now() + Duration::from_millis(milliseconds);
    while Instant::now() < end {
        std::hint::spin_loop();
    }
    "done"
}

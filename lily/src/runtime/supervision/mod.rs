//! Runs application code under timeouts and with its panics caught, and reports how it ended.

mod cleanup;
mod cleanup_log;
mod gauge;
mod report;
mod shutdown;
mod supervise;
mod workers;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use cleanup::{Cleanup, attempt, span_of};
pub(crate) use cleanup_log::CleanupLog;
pub(crate) use gauge::{Counted, Entry, Gauge};
pub use report::{CleanupCounts, ShutdownError, ShutdownReport};
pub(crate) use shutdown::{Shutdown, Workload, drive_shutdown};
pub(crate) use supervise::{Outcome, catch_panic, poll_supervised, supervise};
pub(crate) use workers::Workers;

use super::time::Timeline;

/// What a container and its app need to run application code and account for its end.
#[derive(Clone)]
pub(crate) struct Supervisor {
    pub(crate) workers: Workers,
    pub(crate) cleanup_log: Arc<CleanupLog>,
    /// The stage of the container's shutdown.
    pub(crate) timeline: Arc<Timeline>,
}

impl Supervisor {
    pub(crate) fn new(cleanup_limit: Duration) -> Self {
        let cleanup_log = Arc::new(CleanupLog::new(cleanup_limit));
        Self { workers: Workers::current(), cleanup_log, timeline: Arc::default() }
    }
}

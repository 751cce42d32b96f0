//! Logs and counts failed cleanup steps, for the shutdown report and for metrics.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use super::{CleanupCounts, Outcome, ShutdownReport, catch_panic};
use crate::error::Result;
use crate::runtime::time::{Stage, Timeline};
use crate::support::sync::lock;

/// The most failures that a shutdown report lists, to keep it short. The log has all of them.
const MOST_LISTED: usize = 16;

/// Keeps account of the termination hooks and disposals that went wrong.
pub(crate) struct CleanupLog {
    /// The timeout of each step of a request's or a job's cleanup: `request.cleanup`.
    pub(super) limit: Duration,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    counts: CleanupCounts,
    during_shutdown: Vec<String>,
}

impl CleanupLog {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, records: Mutex::default() }
    }

    /// Returns whether a step succeeded. If it did not, logs and counts the failure.
    pub(crate) fn record(
        &self,
        what: impl Display,
        outcome: Outcome<Result<()>>,
        timeline: &Timeline,
    ) -> bool {
        let (count, failure): (fn(&mut CleanupCounts) -> &mut u64, _) = match outcome {
            Outcome::Returned(Ok(())) => return true,
            Outcome::Returned(Err(error)) => (|c| &mut c.failed, format!("{what} failed: {error}")),
            Outcome::Panicked(panic) => (|c| &mut c.panicked, format!("{what} {panic}")),
            Outcome::Dropped => (|c| &mut c.overran, format!("{what} overran its time")),
        };
        tracing::error!(failure, "cleanup went wrong");
        let mut records = lock(&self.records);
        *count(&mut records.counts) += 1;
        let listed = &mut records.during_shutdown;
        if timeline.stage() > Stage::Serving
            && listed.len() < MOST_LISTED
            && !listed.contains(&failure)
        {
            listed.push(failure);
        }
        false
    }

    /// Drops the application's value, whose destructor may panic.
    #[inline]
    pub(crate) fn release(&self, value: impl Sized, owner: &dyn Display, timeline: &Timeline) {
        if let Err(panic) = catch_panic(|| drop(value)) {
            self.record(
                format_args!("a destructor of {owner}"),
                Outcome::Panicked(panic),
                timeline,
            );
        }
    }

    pub(crate) fn counts(&self) -> CleanupCounts {
        lock(&self.records).counts
    }

    pub(crate) fn report(&self, report: &mut ShutdownReport) {
        let mut records = lock(&self.records);
        report.cleanup = records.counts;
        report.failures.append(&mut records.during_shutdown);
    }
}

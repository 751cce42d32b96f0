//! The tools for running application code to a known end, and for saying how it ended.

mod cleanup;
mod cleanup_log;
mod gauge;
mod report;
mod supervise;
mod workers;

pub(crate) use cleanup::{Cleanup, attempt, span_of};
pub(crate) use cleanup_log::CleanupLog;
pub(crate) use gauge::{Entry, Gauge};
pub use report::{CleanupCounts, ShutdownError, ShutdownReport};
pub(crate) use supervise::{Outcome, contain, poll_supervised, supervise};
pub(crate) use workers::Workers;

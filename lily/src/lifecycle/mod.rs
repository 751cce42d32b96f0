//! The tools for running application code to a known end, and for saying how it ended.

mod cleanup;
mod gauge;
mod ledger;
mod report;
mod supervise;
mod workers;

pub(crate) use cleanup::{Cleanup, attempt, span_of};
pub(crate) use gauge::{Entry, Gauge};
pub(crate) use ledger::Ledger;
pub use report::{CleanupCounts, ShutdownError, ShutdownReport};
pub(crate) use supervise::{Outcome, contain, poll_supervised, supervise};
pub(crate) use workers::Workers;

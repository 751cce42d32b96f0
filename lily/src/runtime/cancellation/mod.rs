//! The read-only signals that tell work to stop.

mod cleanup;
mod countdown;
mod execution;
mod run;
mod signal;

pub use cleanup::CleanupCancellation;
pub(crate) use countdown::Countdown;
pub use execution::ExecutionCancellation;
pub use run::run_with_deadline;

//! What the integrations of databases have in common: their spans and metrics, a request's transaction, their URLs,
//! and their errors' texts.
//!
//! A [`Monitor`] reports under OpenTelemetry's conventions for databases, and costs next to nothing while nothing is
//! exported.

mod commit;
mod monitor;
mod recorder;
mod text;
mod unit_of_work;
mod url;

pub use commit::{CommitLimits, CommitUnknown};
pub use monitor::{Count, Description, Monitor, OTHER, Operation, Wait};
pub use recorder::{Recorder, Recording, monitors};
pub use text::{before, leading_words};
pub use unit_of_work::{Transactional, Turn, UnitOfWork};
pub use url::{split_port, unambiguous, unreachable};

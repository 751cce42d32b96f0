//! Commits a transaction, and tells a commit that failed from one whose outcome is unknown.

use std::sync::Arc;

use lily::database::CommitUnknown;
use lily::{Error, ExecutionCancellation, Result};
use tokio_postgres::error::Severity;

use super::connection::error_type;
use super::lease::Lease;

pub(super) async fn commit(lease: Lease, cancellation: &ExecutionCancellation) -> Result<()> {
    let pool = Arc::clone(&lease.pool);
    let commit = async move {
        let operation = lease.observe("COMMIT");
        let result = lease.commit().await;
        operation.end(|| result.as_ref().err().map(error_type));
        result.map_err(failure)
    };
    pool.commit_limits.run(commit, cancellation, |rest| drop(pool.spawn(rest))).await
}

fn failure(error: tokio_postgres::Error) -> Error {
    // A fatal error, such as that of a shutdown, can come after the commit was written.
    match error.as_db_error().and_then(|error| error.parsed_severity()) {
        Some(Severity::Error) => error.into(),
        _ => CommitUnknown::error(error),
    }
}

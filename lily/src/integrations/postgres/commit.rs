//! Commits a transaction. Unlike every other statement, a `COMMIT` is not cancelled when the cancellation signal fires.

use std::sync::Arc;
use std::{error, fmt};

use http::StatusCode;
use lily::{Error, ExecutionCancellation, Result};
use tokio_postgres::error::Severity;
use tracing::Instrument;

use super::connection::error_type;
use super::lease::Lease;
use super::pool::Pool;
use crate::support::sync::BoxFuture;

/// The cause of an error after which the transaction may or may not have been committed: the connection broke during
/// `COMMIT`, or the server had not answered near the end of `request.cooperation`, the time that work has to finish
/// after its cancellation signal.
///
/// The client gets a 500 that says so. After any other error from
/// [`transaction`](super::Postgres::transaction), nothing was committed.
///
/// ```
/// fn may_have_been_saved(result: &lily::Result<()>) -> bool {
///     result.as_ref().err().is_none_or(lily::postgres::CommitUnknown::is_cause_of)
/// }
/// ```
#[derive(Debug)]
pub struct CommitUnknown(Option<tokio_postgres::Error>);

impl CommitUnknown {
    /// Whether `error` was caused by a `CommitUnknown`.
    pub fn is_cause_of(error: &Error) -> bool {
        error.downcast_ref::<Self>().is_some()
    }

    fn into_error(self) -> Error {
        let message = "It is not known whether the change was saved.";
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, message).with_cause(self)
    }
}

impl fmt::Display for CommitUnknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the outcome of a PostgreSQL commit is unknown")
    }
}

impl error::Error for CommitUnknown {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.0.as_ref().map(|error| error as _)
    }
}

/// Commits. If the cancellation signal fires, this waits for the server's answer for another `Pool::commit_grace`.
pub(super) async fn commit(lease: Lease, cancellation: &ExecutionCancellation) -> Result<()> {
    let (pool, grace) = (Arc::clone(&lease.pool), lease.pool.commit_grace);
    let commit: BoxFuture<'static, _> = Box::pin(async move {
        let operation = lease.observe("COMMIT");
        let result = lease.commit().await;
        operation.end(|| result.as_ref().err().map(error_type));
        result.map_err(failure)
    });
    let mut awaited = PendingCommit { commit: Some(commit), pool };
    let out_of_time = async {
        cancellation.cancelled().await;
        tokio::time::sleep(grace).await;
    };
    tokio::select! {
        biased;
        outcome = awaited.commit.as_mut().expect("it was just put there") => {
            awaited.commit = None;
            outcome
        }
        () = out_of_time => Err(CommitUnknown(None).into_error()),
    }
}

fn failure(error: tokio_postgres::Error) -> Error {
    // A fatal error, such as that of a shutdown, can come after the commit was written.
    match error.as_db_error().and_then(|error| error.parsed_severity()) {
        Some(Severity::Error) => error.into(),
        _ => CommitUnknown(Some(error)).into_error(),
    }
}

/// Holds a running commit. If the caller stops waiting, the drop moves the commit to a task, which waits for up to the
/// connect timeout and logs the outcome.
struct PendingCommit {
    commit: Option<BoxFuture<'static, Result<()>>>,
    pool: Arc<Pool>,
}

impl Drop for PendingCommit {
    fn drop(&mut self) {
        let Some(commit) = self.commit.take() else { return };
        tracing::warn!("a PostgreSQL commit is still running, and its outcome is unknown");
        let limit = self.pool.server.timeout;
        let report = async move {
            let Ok(outcome) = tokio::time::timeout(limit, commit).await else {
                return tracing::warn!("a PostgreSQL commit got no answer, and is given up");
            };
            match outcome {
                Ok(()) => tracing::warn!("a PostgreSQL commit succeeded after its caller had left"),
                Err(error) => tracing::warn!(
                    error = error.to_string(),
                    "a PostgreSQL commit failed after its caller had left"
                ),
            }
        };
        self.pool.spawn(report.in_current_span());
    }
}

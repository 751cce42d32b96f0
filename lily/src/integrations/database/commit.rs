//! Waits for a commit. Unlike every other statement, a `COMMIT` is not cancelled when the cancellation signal fires.

use std::time::Duration;
use std::{error, fmt};

use http::StatusCode;
use lily::{BoxError, Error, ExecutionCancellation, Result, Settings};
use tracing::Instrument;

use crate::support::sync::BoxFuture;

/// The cause of an error after which a transaction may or may not have been committed: the connection broke during
/// `COMMIT`, or the server had not answered near the end of `request.cooperation`, the time that work has to finish
/// after its cancellation signal.
///
/// The client gets a 500 that says so. After any other error from a transaction, nothing was committed.
///
/// ```
/// fn may_have_been_saved(result: &lily::Result<()>) -> bool {
///     result.as_ref().err().is_none_or(lily::database::CommitUnknown::is_cause_of)
/// }
/// ```
#[derive(Debug)]
pub struct CommitUnknown(BoxError);

impl CommitUnknown {
    /// Whether `error` was caused by a `CommitUnknown`.
    pub fn is_cause_of(error: &Error) -> bool {
        error.downcast_ref::<Self>().is_some()
    }

    /// The error for a commit whose outcome is unknown, because of `cause`.
    pub fn error(cause: impl Into<BoxError>) -> Error {
        let message = "It is not known whether the change was saved.";
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, message).with_cause(Self(cause.into()))
    }
}

impl fmt::Display for CommitUnknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the outcome of a commit is unknown")
    }
}

impl error::Error for CommitUnknown {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&*self.0)
    }
}

/// How long a database waits for a commit whose request is over.
#[derive(Clone, Copy, Debug)]
pub struct CommitLimits {
    after_signal: Duration,
    after_caller: Duration,
}

impl CommitLimits {
    /// The caller waits for four fifths of `request.cooperation` after its signal. A task then waits for `timeout`.
    pub fn new(settings: &Settings, timeout: Duration) -> Self {
        Self { after_signal: settings.request.cooperation * 4 / 5, after_caller: timeout }
    }

    /// Runs `commit`, and gives its outcome if that comes in time.
    ///
    /// # Errors
    /// The commit's own, or [`CommitUnknown`].
    ///
    /// # Cancel safety
    /// If the time runs out or the future is dropped, `spawn` gets a task that finishes the commit and logs its outcome.
    pub async fn run(
        self,
        commit: impl Future<Output = Result<()>> + Send + 'static,
        cancellation: &ExecutionCancellation,
        spawn: impl Fn(BoxFuture<'static, ()>),
    ) -> Result<()> {
        let mut pending =
            Pending { commit: Some(Box::pin(commit)), limit: self.after_caller, spawn };
        let out_of_time = async {
            cancellation.cancelled().await;
            tokio::time::sleep(self.after_signal).await;
        };
        tokio::select! {
            biased;
            outcome = pending.commit.as_mut().expect("it was just put there") => {
                pending.commit = None;
                outcome
            }
            () = out_of_time => Err(CommitUnknown::error("the server has not answered in time")),
        }
    }
}

/// Holds a running commit. If the caller stops waiting, the drop moves the commit to a task.
struct Pending<S: Fn(BoxFuture<'static, ()>)> {
    commit: Option<BoxFuture<'static, Result<()>>>,
    limit: Duration,
    spawn: S,
}

impl<S: Fn(BoxFuture<'static, ()>)> Drop for Pending<S> {
    fn drop(&mut self) {
        let Some(commit) = self.commit.take() else { return };
        tracing::warn!("a commit is still running, and its outcome is unknown");
        let limit = self.limit;
        let report = async move {
            match tokio::time::timeout(limit, commit).await {
                Err(_) => tracing::warn!("a commit got no answer, and is given up"),
                Ok(Ok(())) => tracing::warn!("a commit succeeded after its caller had left"),
                Ok(Err(error)) => tracing::warn!(
                    error = error.to_string(),
                    "a commit failed after its caller had left"
                ),
            }
        };
        (self.spawn)(Box::pin(report.in_current_span()));
    }
}

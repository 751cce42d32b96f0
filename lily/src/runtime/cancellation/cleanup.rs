//! `CleanupCancellation`, the timeout signal of one termination hook or `dispose`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::signal::Signal;
use crate::error::{CancelReason, Cancelled};

/// Tells one termination hook or `dispose` that its time is up.
///
/// Each hook gets a fresh signal, independent of the request's, so cleanup can do I/O after the request was cancelled.
/// When it fires, the hook is polled once more and then dropped.
///
/// ```
/// use lily::prelude::*;
/// # async fn say_goodbye() {}
///
/// async fn close(cleanup: CleanupCancellation) -> Result<()> {
///     Ok(cleanup.run(say_goodbye()).await?)
/// }
/// ```
#[derive(Clone)]
pub struct CleanupCancellation(Arc<Signal>);

impl CleanupCancellation {
    /// A signal that never fires, for calling `dispose` from a unit test.
    pub fn never() -> Self {
        Self(Arc::new(Signal::new(None, None)))
    }

    /// Whether the time is up. It reads the clock, so it also serves a loop that never yields.
    pub fn is_cancelled(&self) -> bool {
        self.0.reason().is_some()
    }

    /// Waits until the time is up.
    ///
    /// # Cancel safety
    /// Cancel safe.
    pub async fn cancelled(&self) {
        self.0.wait().await;
    }

    /// When the time is up. A shutdown that begins later may fire the signal before then.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline()
    }

    /// The time left until the deadline.
    pub fn remaining(&self) -> Option<Duration> {
        self.0.remaining()
    }

    /// Runs `work` until it ends or the time is up, which drops it.
    ///
    /// # Errors
    /// Returns `Cancelled` if the time is up before `work` ends. If it is up already, `work` is not started.
    ///
    /// # Cancel safety
    /// Dropping the future drops `work`, so it is as cancel safe as `work` is.
    pub async fn run<F: IntoFuture>(&self, work: F) -> Result<F::Output, Cancelled> {
        self.0.run(work).await
    }

    /// Makes a token that is cancelled when this signal fires, for a library that takes a `CancellationToken`.
    /// Cancelling the token does not fire the signal.
    pub fn bridge(&self) -> CancellationToken {
        self.0.bridge()
    }

    pub(crate) fn until(deadline: Instant) -> Self {
        Self(Arc::new(Signal::new(Some(deadline), None)))
    }

    /// Resets the signal for the next cleanup step. The allocation is reused only if no clone is left.
    pub(crate) fn restart(&mut self, deadline: Instant) {
        match Arc::get_mut(&mut self.0) {
            Some(signal) => signal.reset(deadline),
            None => *self = Self::until(deadline),
        }
    }

    pub(crate) fn raise(&self) {
        self.0.raise(CancelReason::DeadlineExceeded);
    }

    /// Freezes the signal once its hook has ended, and returns whether the hook overran its time.
    pub(crate) fn seal(&self) -> bool {
        let overran = self.is_cancelled();
        self.0.seal();
        overran
    }
}

impl fmt::Debug for CleanupCancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CleanupCancellation").field("remaining", &self.remaining()).finish()
    }
}

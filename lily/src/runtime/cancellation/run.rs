//! Work outside a request that gets a deadline of its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::ExecutionCancellation;
use super::signal::Signal;
use crate::error::{CancelReason, Cancelled, Error, Result};
use crate::runtime::supervision::{Outcome, supervise};
use crate::support::FOREVER;

/// Runs `work` as Lily runs a request, for a job or a message from a queue.
///
/// `work` gets a signal of its own, which fires after `timeout`, or for shutdown when `stop` completes. It is dropped
/// `cooperation` later.
///
/// # Errors
/// The error of `work`, a 500 if it panics, or [`Cancelled`] if it was dropped.
///
/// # Cancel safety
/// Dropping the future drops `work`, and fires its signal for the tasks that have a clone.
pub async fn run_with_deadline<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    cooperation: Duration,
    stop: impl Future<Output = ()>,
    work: impl FnOnce(ExecutionCancellation) -> F,
) -> Result<T> {
    struct RaiseOnDrop<'a>(&'a ExecutionCancellation);

    impl Drop for RaiseOnDrop<'_> {
        fn drop(&mut self) {
            self.0.raise(CancelReason::Shutdown);
        }
    }

    let deadline = Instant::now() + timeout.min(FOREVER);
    let cancellation = ExecutionCancellation(Arc::new(Signal::new(Some(deadline), None)));
    let _unless_sealed = RaiseOnDrop(&cancellation);
    let mut time_is_up = pin!(async {
        tokio::select! {
            () = sleep_until(deadline) => cancellation.raise(CancelReason::DeadlineExceeded),
            () = stop => cancellation.raise(CancelReason::Shutdown),
        }
        // However short the window, the work gets one poll in which to see the signal.
        tokio::task::yield_now().await;
        sleep(cooperation).await;
    });
    let work = async { work(cancellation.clone()).await };
    match supervise(work, |cx| time_is_up.as_mut().poll(cx)).await {
        Outcome::Returned(result) => {
            cancellation.seal();
            result
        }
        Outcome::Panicked(panic) => {
            cancellation.raise(CancelReason::RequestFailed);
            Err(Error::internal(panic))
        }
        Outcome::Dropped => {
            Err(Cancelled(cancellation.raised().unwrap_or(CancelReason::Shutdown)).into())
        }
    }
}

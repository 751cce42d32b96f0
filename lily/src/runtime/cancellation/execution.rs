//! `ExecutionCancellation`, the cancellation signal of a request or a background service.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::signal::Signal;
use crate::error::{CancelReason, Cancelled};
use crate::runtime::time::{Stage, Timeline};

/// Tells a request or a background service that it should stop.
///
/// It is read-only, and clones share one signal. Once it fires, the work has a limited time to finish (for a request,
/// `request.cooperation`), and is then dropped. A clone that outlives its request never changes state again.
///
/// ```
/// use lily::prelude::*;
/// # async fn fetch_quote() -> u32 { 7 }
///
/// async fn quote(cancellation: ExecutionCancellation) -> Result<u32> {
///     // At the signal this drops the fetch and answers 504 or 503.
///     Ok(cancellation.run(fetch_quote()).await?)
/// }
/// ```
#[derive(Clone)]
pub struct ExecutionCancellation(pub(super) Arc<Signal>);

impl ExecutionCancellation {
    /// A signal that never fires, for calling a service from `main` or from a unit test.
    pub fn never() -> Self {
        Self(Arc::new(Signal::new(None, None)))
    }

    /// Whether the work should stop. It reads the clock, so it also serves a loop that never yields.
    pub fn is_cancelled(&self) -> bool {
        self.reason().is_some()
    }

    /// Whether the app has begun to shut down. This comes before the signal, by the delay and the drain, and is the time
    /// to stop taking on work that another replica could do.
    pub fn is_shutting_down(&self) -> bool {
        self.timeline()
            .is_some_and(|timeline| timeline.is_delayed() || timeline.stage() > Stage::Serving)
    }

    /// Waits until the signal fires.
    ///
    /// # Cancel safety
    /// Cancel safe.
    pub async fn cancelled(&self) {
        self.0.wait().await;
    }

    /// Why the work should stop. Only the first reason is kept.
    pub fn reason(&self) -> Option<CancelReason> {
        self.0.reason()
    }

    /// The request's deadline. A background service and a WebSocket have none.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline()
    }

    /// The time left until the deadline: zero once it has passed, `None` if there is no deadline.
    pub fn remaining(&self) -> Option<Duration> {
        self.0.remaining()
    }

    /// Runs `work` until it ends or the signal fires, which drops it. After the signal, `work` is
    /// not started. Use it only for futures that are safe to drop half-way.
    ///
    /// # Errors
    /// Returns `Cancelled` if the signal fires before `work` ends. As a response, that is 504 for the deadline, 503 for
    /// shutdown or a disconnect, and 500 if the request had already failed.
    ///
    /// # Cancel safety
    /// Dropping the future drops `work`, so it is as cancel safe as `work` is.
    pub async fn run<F: IntoFuture>(&self, work: F) -> Result<F::Output, Cancelled> {
        self.0.run(work).await
    }

    /// Makes a token that is cancelled when this signal fires, for a library that takes a `CancellationToken`.
    /// Cancelling the token affects neither the request nor any other bridged token.
    pub fn bridge(&self) -> CancellationToken {
        self.0.bridge()
    }

    /// For an integration: lets `value` travel with this signal and its clones, as the request's id and trace do to an
    /// outgoing call. Its destructor must not panic.
    pub fn attach<T: Send + Sync + 'static>(&self, value: T) {
        self.0.attach(Box::new(value));
    }

    /// The first value of this type that was [attached](Self::attach).
    pub fn attached<T: 'static>(&self) -> Option<&T> {
        self.0.attached()
    }

    /// A signal with no deadline, which shutdown raises when it reaches `stop`.
    pub(crate) fn new(timeline: Arc<Timeline>, stop: Stage) -> Self {
        Self(Arc::new(Signal::new(None, Some((timeline, stop)))))
    }

    /// Resets the signal for a new request. The allocation is reused only if no clone is left.
    #[inline]
    pub(crate) fn restart(&mut self, deadline: Instant) {
        match Arc::get_mut(&mut self.0) {
            Some(signal) => signal.reset(deadline),
            None => self.0 = Arc::new(Signal::new(Some(deadline), self.0.stop.clone())),
        }
    }

    pub(crate) fn raise(&self, reason: CancelReason) {
        self.0.raise(reason);
    }

    /// The reason if the signal has been raised. Unlike `reason`, it checks neither the clock nor the stage of
    /// shutdown.
    pub(crate) fn raised(&self) -> Option<CancelReason> {
        self.0.raised()
    }

    pub(crate) async fn wait(&self) -> Cancelled {
        Cancelled(self.0.wait().await)
    }

    /// Marks the request as upgraded: it loses its deadline, and is cancelled when the drain begins.
    pub(crate) fn mark_upgraded(&self) {
        self.0.is_upgraded.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    pub(crate) fn seal(&self) {
        self.0.seal();
    }

    pub(crate) fn timeline(&self) -> Option<&Arc<Timeline>> {
        self.0.stop.as_ref().map(|(timeline, _)| timeline)
    }
}

impl fmt::Debug for ExecutionCancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecutionCancellation")
            .field("reason", &self.reason())
            .field("remaining", &self.remaining())
            .finish()
    }
}

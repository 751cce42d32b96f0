//! Runs termination hooks and `dispose` calls, each with its own timeout and its own cancellation signal.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tracing::{Instrument, Span};

use super::{CleanupLog, Outcome, poll_supervised};
use crate::error::Result;
use crate::runtime::cancellation::CleanupCancellation;
use crate::runtime::time::{Alarm, Timeline};
use crate::support::sync::BoxFuture;

/// The cleanup of one request or job, in one task.
pub(crate) struct Cleanup<'a> {
    pub(crate) alarm: Alarm,
    cleanup_log: &'a CleanupLog,
    signal: CleanupCancellation,
    is_traced: bool,
}

impl<'a> Cleanup<'a> {
    pub(crate) fn new(cleanup_log: &'a CleanupLog, timeline: Arc<Timeline>) -> Self {
        let (signal, is_traced) = (CleanupCancellation::never(), !Span::current().is_none());
        Self { alarm: Alarm::new(timeline), cleanup_log, signal, is_traced }
    }

    /// Runs one step, and records how it went.
    pub(crate) async fn run<'step>(
        &mut self,
        what: impl Display,
        step: impl FnOnce(CleanupCancellation) -> BoxFuture<'step, Result<()>>,
    ) {
        let Self { alarm, cleanup_log, signal, is_traced } = self;
        let mut allowance = alarm.timeline().allow(cleanup_log.limit);
        signal.restart(allowance.until);
        let attempt =
            attempt(signal, step(signal.clone()), |cx| alarm.poll_spent(cx, &mut allowance));
        if *is_traced {
            let span = span_of(&what);
            let outcome = attempt.instrument(span.clone()).await;
            span.in_scope(|| cleanup_log.record(what, outcome, alarm.timeline()));
        } else {
            let outcome = attempt.await;
            cleanup_log.record(what, outcome, alarm.timeline());
        }
    }
}

pub(crate) fn span_of(what: &impl Display) -> Span {
    tracing::info_span!("cleanup", otel.name = what.to_string())
}

/// Runs one step until `time_is_up`; then signals it, polls it once more, and drops it. A step that returns after its
/// time is up also counts as `Outcome::Dropped`.
pub(crate) fn attempt(
    signal: &CleanupCancellation,
    step: BoxFuture<'_, Result<()>>,
    mut time_is_up: impl FnMut(&mut Context<'_>) -> Poll<()>,
) -> impl Future<Output = Outcome<Result<()>>> {
    let (mut step, mut is_signalled) = (Some(step), false);
    poll_fn(move |cx| {
        let last_poll_is_over = |cx: &mut Context<'_>| {
            if is_signalled {
                return Poll::Ready(());
            }
            ready!(time_is_up(cx));
            is_signalled = true;
            signal.raise();
            cx.waker().wake_by_ref();
            Poll::Pending
        };
        let outcome = ready!(poll_supervised(Pin::new(&mut step), cx, last_poll_is_over));
        Poll::Ready(match (outcome, signal.seal()) {
            (Outcome::Returned(_), true) => Outcome::Dropped,
            (outcome, _) => outcome,
        })
    })
}

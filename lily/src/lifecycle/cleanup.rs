use std::fmt::Display;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tracing::{Instrument, Span};

use super::{CleanupCounts, Outcome, Panic, ShutdownReport, supervise};
use crate::cancellation::CleanupCancellation;
use crate::error::Result;
use crate::sync::{BoxFuture, lock};
use crate::time::{Alarm, Stage, Timeline};

/// The log has every failure; a report stays a few lines long.
const MOST_LISTED: usize = 16;

/// Runs termination hooks and `dispose`, and keeps account of those that went wrong.
pub(crate) struct Ledger {
    /// The time for each step of a request's or a job's cleanup.
    limit: Duration,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    counts: CleanupCounts,
    during_shutdown: Vec<String>,
}

impl Ledger {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, books: Mutex::default() }
    }

    /// Runs one step on this task's own alarm, and tells whether it succeeded.
    pub(crate) async fn run<'a>(
        &self,
        what: impl Display,
        alarm: &mut Alarm,
        step: impl FnOnce(CleanupCancellation) -> BoxFuture<'a, Result<()>>,
    ) -> bool {
        let mut allowance = alarm.timeline().allow(self.limit);
        let cleanup = CleanupCancellation::until(allowance.until);
        let span = Self::span(&what);
        let attempt = Self::attempt(&cleanup, step, |cx| alarm.poll_spent(cx, &mut allowance));
        let outcome = attempt.instrument(span.clone()).await;
        span.in_scope(|| self.record(what, outcome, alarm.timeline()))
    }

    /// The span of one step, if what it cleans up after has one.
    pub(crate) fn span(what: &impl Display) -> Span {
        if Span::current().is_none() {
            return Span::none();
        }
        tracing::info_span!("cleanup", otel.name = what.to_string())
    }

    /// Runs one step until `time_is_up`; then signals it, polls it once more, and drops it.
    /// One that ends only because of the signal counts as dropped too.
    pub(crate) async fn attempt<'a>(
        cleanup: &CleanupCancellation,
        step: impl FnOnce(CleanupCancellation) -> BoxFuture<'a, Result<()>>,
        mut time_is_up: impl FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Outcome<Result<()>> {
        let mut signalled = false;
        let last_poll_is_over = |cx: &mut Context<'_>| {
            if signalled {
                return Poll::Ready(());
            }
            ready!(time_is_up(cx));
            signalled = true;
            cleanup.raise();
            cx.waker().wake_by_ref();
            Poll::Pending
        };
        let outcome = supervise(async { step(cleanup.clone()).await }, last_poll_is_over).await;
        match (outcome, cleanup.seal()) {
            (Outcome::Returned(_), true) => Outcome::Dropped,
            (outcome, _) => outcome,
        }
    }

    /// Logs and counts a step that went wrong, and tells whether it succeeded.
    pub(crate) fn record(
        &self,
        what: impl Display,
        outcome: Outcome<Result<()>>,
        timeline: &Timeline,
    ) -> bool {
        let (count, failure): (fn(&mut CleanupCounts) -> &mut u64, _) = match outcome {
            Outcome::Returned(Ok(())) => return true,
            Outcome::Returned(Err(error)) => (|c| &mut c.failed, format!("{what} failed: {error}")),
            Outcome::Panicked(panic) => (|c| &mut c.panicked, format!("{what} {panic}")),
            Outcome::Dropped => (|c| &mut c.overran, format!("{what} overran its time")),
        };
        tracing::error!(failure, "cleanup went wrong");
        let mut books = lock(&self.books);
        *count(&mut books.counts) += 1;
        let listed = &mut books.during_shutdown;
        if timeline.stage() > Stage::Serving
            && listed.len() < MOST_LISTED
            && !listed.contains(&failure)
        {
            listed.push(failure);
        }
        false
    }

    pub(crate) fn record_destructor(&self, owner: &str, panic: Panic, timeline: &Timeline) {
        self.record(format_args!("a destructor of {owner}"), Outcome::Panicked(panic), timeline);
    }

    #[cfg(feature = "otlp")]
    pub(crate) fn counts(&self) -> CleanupCounts {
        lock(&self.books).counts
    }

    pub(crate) fn report(&self, report: &mut ShutdownReport) {
        let mut books = lock(&self.books);
        report.cleanup = books.counts;
        report.failures.append(&mut books.during_shutdown);
    }
}

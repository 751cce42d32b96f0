//! The timeout of a connection that has no running request, which shutdown shortens.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::time::{Alarm, Stage};

/// Long enough for the runtime to notice a request that is already in the kernel's buffer.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_millis(5);

/// Times a connection's wait for its client while no request is running. The wait ends at a given limit, or after a
/// short grace period once shutdown has begun.
pub(super) struct IdleTimer {
    grace: Duration,
    grace_after_delay: Duration,
    grace_from: Stage,
    grace_end: Option<Instant>,
}

impl IdleTimer {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, grace_after_delay: grace, grace_from: Stage::Draining, grace_end: None }
    }

    /// A timer for a new connection, with a longer grace period if shutdown had a delay. During the delay every request
    /// comes on a new connection, so some are sure to be in their handshake when the drain begins.
    pub(super) fn for_new_client() -> Self {
        Self { grace_after_delay: Duration::from_millis(500), ..Self::new(SHUTDOWN_GRACE) }
    }

    /// Starts the grace period at this stage of shutdown, instead of at the drain.
    pub(super) fn grace_from(self, stage: Stage) -> Self {
        Self { grace_from: stage, ..self }
    }

    #[inline]
    pub(super) fn poll_over(
        &mut self,
        cx: &mut Context<'_>,
        alarm: &mut Alarm,
        mut limit: Instant,
    ) -> Poll<()> {
        if alarm.watch_stage(cx) >= self.grace_from {
            let timeline = alarm.timeline();
            let grace = if timeline.is_delayed() { self.grace_after_delay } else { self.grace };
            limit = limit.min(*self.grace_end.get_or_insert_with(|| timeline.allow(grace).until));
        }
        alarm.poll_at(cx, limit)
    }

    /// The output of `work`, or `None` if `limit` or the grace period runs out first.
    pub(super) async fn wait<F: Future>(
        mut self,
        alarm: &mut Alarm,
        limit: Duration,
        work: F,
    ) -> Option<F::Output> {
        let limit = Instant::now() + limit;
        tokio::select! {
            biased;
            output = work => Some(output),
            () = std::future::poll_fn(|cx| self.poll_over(cx, alarm, limit)) => None,
        }
    }
}

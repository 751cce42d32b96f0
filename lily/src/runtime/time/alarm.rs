//! `Alarm`, one task's reusable timer and its subscription to shutdown's stages.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::futures::OwnedNotified;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep};

use super::{Allowance, Stage, Timeline};
use crate::support::FOREVER;

/// Wakes one task at a deadline, or when shutdown enters a new stage.
///
/// The task's waker is registered once, and later polls only compare values, so an `Alarm` must stay in the task that
/// first polled it. Moving the deadline later does not reset the timer until the timer fires.
pub(crate) struct Alarm {
    timeline: Arc<Timeline>,
    timer: Option<Pin<Box<Sleep>>>,
    stage_change: Option<Pin<Box<OwnedNotified>>>,
}

impl Alarm {
    pub(crate) fn new(timeline: Arc<Timeline>) -> Self {
        Self { timeline, timer: None, stage_change: None }
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.timeline
    }

    /// The current stage. The task is woken when it changes.
    #[inline]
    pub(crate) fn watch_stage(&mut self, cx: &mut Context<'_>) -> Stage {
        if self.stage_change.is_some() && self.timeline.stage() == Stage::Serving {
            Stage::Serving
        } else {
            self.listen(cx)
        }
    }

    fn listen(&mut self, cx: &mut Context<'_>) -> Stage {
        loop {
            let stage_change =
                self.stage_change.get_or_insert_with(|| Box::pin(self.timeline.changed()));
            if stage_change.as_mut().poll(cx).is_pending() {
                return self.timeline.stage();
            }
            self.stage_change = None;
        }
    }

    /// Ready once `limit` has passed.
    #[inline]
    pub(crate) fn poll_at(&mut self, cx: &mut Context<'_>, limit: Instant) -> Poll<()> {
        match &self.timer {
            Some(timer) if timer.deadline() <= limit && !timer.is_elapsed() => Poll::Pending,
            _ => self.arm(cx, limit),
        }
    }

    fn arm(&mut self, cx: &mut Context<'_>, limit: Instant) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(limit)));
        if timer.deadline() != limit {
            timer.as_mut().reset(limit);
        }
        // Exempt from tokio's cooperative budget: work that exhausts the budget on every poll would otherwise never
        // time out.
        pin!(unconstrained(timer.as_mut())).poll(cx)
    }

    /// Ready once `allowance` is used up. Each new stage of shutdown may shorten it.
    pub(crate) fn poll_spent(
        &mut self,
        cx: &mut Context<'_>,
        allowance: &mut Allowance,
    ) -> Poll<()> {
        if self.watch_stage(cx) != allowance.granted_in {
            let most = self.timeline.allow(FOREVER);
            *allowance = Allowance { until: allowance.until.min(most.until), ..most };
        }
        self.poll_at(cx, allowance.until)
    }
}

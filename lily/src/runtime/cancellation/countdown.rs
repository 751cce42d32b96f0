//! Fires an `ExecutionCancellation` on time, and decides when the cancelled work is dropped.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::ExecutionCancellation;
use crate::error::CancelReason;
use crate::runtime::time::{Alarm, Allowance};

/// The supervising task's side of an [`ExecutionCancellation`]. It raises the signal at the deadline or at shutdown,
/// and then times the cooperation window: the time that cancelled work gets to finish.
pub(crate) struct Countdown {
    pub(crate) cancellation: ExecutionCancellation,
    cooperation: Duration,
    window: Option<Allowance>,
}

impl Countdown {
    pub(crate) fn new(cancellation: ExecutionCancellation, cooperation: Duration) -> Self {
        Self { cancellation, cooperation, window: None }
    }

    /// Ready once the window is over, and the work is to be dropped.
    pub(crate) fn poll_over(&mut self, cx: &mut Context<'_>, alarm: &mut Alarm) -> Poll<()> {
        if let Some(window) = &mut self.window {
            return alarm.poll_spent(cx, window);
        }
        ready!(self.poll_signal(cx, alarm));
        self.window = Some(alarm.timeline().allow(self.cooperation));
        // However short the window, the work gets one poll in which to see the signal.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Raises the signal when its time has come. Ready once it is raised, by anyone.
    pub(crate) fn poll_signal(&self, cx: &mut Context<'_>, alarm: &mut Alarm) -> Poll<()> {
        let signal = &self.cancellation.0;
        if signal.deadline().is_some_and(|deadline| alarm.poll_at(cx, deadline).is_ready()) {
            signal.raise(CancelReason::DeadlineExceeded);
        } else if signal.stops_in(alarm.watch_stage(cx)) {
            signal.raise(CancelReason::Shutdown);
        }
        if signal.raised().is_some() { Poll::Ready(()) } else { Poll::Pending }
    }
}

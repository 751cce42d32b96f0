//! The stages of shutdown, and how `shutdown.timeout` is divided among them.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::Instant;

/// How far shutdown has come. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Serving,
    /// The listener is closed; requests finish undisturbed.
    Draining,
    /// The remaining requests are cancelled and cleaned up.
    Cancelling,
    StoppingBackground,
    Disposing,
    Closed,
}

impl Stage {
    const ALL: [Self; 6] = [
        Self::Serving,
        Self::Draining,
        Self::Cancelling,
        Self::StoppingBackground,
        Self::Disposing,
        Self::Closed,
    ];

    /// When the stage must end, as a percentage of the time from the start of the drain to the shutdown's deadline.
    fn share(self) -> u32 {
        match self {
            Self::Serving => 0,
            Self::Draining => 50,
            Self::Cancelling => 65,
            Self::StoppingBackground => 80,
            Self::Disposing => 95,
            Self::Closed => 100,
        }
    }
}

/// The deadline of one termination hook, one `dispose`, or one cooperation window (the time that cancelled work gets to
/// finish).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub(crate) until: Instant,
    pub(super) granted_in: Stage,
}

/// The current stage of an app's or a container's shutdown, and the deadline of each stage.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    stage: AtomicU8,
    is_delayed: AtomicBool,
    budget: OnceLock<(Instant, Duration)>,
    /// Sharded, so that tasks which subscribe to stage changes do not contend for one `Notify`'s lock.
    notifiers: [Arc<Notify>; 32],
    next_notifier: AtomicUsize,
}

impl Timeline {
    pub(crate) fn stage(&self) -> Stage {
        Stage::ALL[usize::from(self.stage.load(Ordering::SeqCst))]
    }

    /// Notes that the drain will begin after a delay.
    pub(crate) fn begin_delay(&self) {
        self.is_delayed.store(true, Ordering::Relaxed);
    }

    /// Whether that delay runs, or has run.
    pub(crate) fn is_delayed(&self) -> bool {
        self.is_delayed.load(Ordering::Relaxed)
    }

    /// Divides `budget` among the stages, counting from now, and begins the drain.
    pub(crate) fn begin_shutdown(&self, budget: Duration) {
        self.budget.get_or_init(|| (Instant::now(), budget));
        self.advance(Stage::Draining);
    }

    pub(crate) fn advance(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, Ordering::SeqCst);
        self.notifiers.iter().for_each(|notifier| notifier.notify_waiters());
    }

    /// When `stage` must be over.
    pub(crate) fn end_of(&self, stage: Stage) -> Instant {
        match self.budget.get() {
            Some(&(start, budget)) => start + budget * stage.share() / 100,
            None => Instant::now() + crate::support::FOREVER,
        }
    }

    /// Grants `wanted`, but during shutdown at most half of the current stage's remaining time, so that one slow piece
    /// of work never starves the work after it.
    pub(crate) fn allow(&self, wanted: Duration) -> Allowance {
        let (now, stage) = (Instant::now(), self.stage());
        let granted = match stage {
            Stage::Serving | Stage::Closed => wanted,
            // Requests are cleaned up throughout `Draining` and `Cancelling`, so both use the latter's deadline.
            _ => wanted.min((self.end_of(stage.max(Stage::Cancelling)) - now) / 2),
        };
        Allowance { until: now + granted, granted_in: stage }
    }

    /// Resolves at the next change of stage.
    pub(super) fn changed(&self) -> OwnedNotified {
        let index = self.next_notifier.fetch_add(1, Ordering::Relaxed) % self.notifiers.len();
        Arc::clone(&self.notifiers[index]).notified_owned()
    }
}

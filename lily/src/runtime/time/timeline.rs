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

    /// The share of the budget by which the stage ends, in percent.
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

/// The time given to one cooperation window, hook or `dispose`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub(crate) until: Instant,
    pub(super) granted_in: Stage,
}

/// The stage of one app's shutdown, and the time that each stage has.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    stage: AtomicU8,
    is_delayed: AtomicBool,
    budget: OnceLock<(Instant, Duration)>,
    /// Several, so that tasks do not queue on one lock to listen.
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

    /// Grants `wanted`, but during shutdown at most half of what the current step has left, so
    /// that one slow piece of work never starves those after it.
    pub(crate) fn allow(&self, wanted: Duration) -> Allowance {
        let (now, stage) = (Instant::now(), self.stage());
        let granted = match stage {
            Stage::Serving | Stage::Closed => wanted,
            // Requests are cleaned up throughout the drain, so both stages are one step.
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

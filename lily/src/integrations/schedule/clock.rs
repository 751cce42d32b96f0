//! The time of day, such that a test's paused clock moves it too.

use std::time::{Duration, Instant, SystemTime};

/// The longest sleep, after which a step of the system's clock is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub(super) struct Clock {
    real_start: Instant,
    tokio_start: tokio::time::Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        // In this order, so that tokio's clock is never ahead unless a test has moved it.
        Self { real_start: Instant::now(), tokio_start: tokio::time::Instant::now() }
    }

    /// The system's time, plus what tokio's clock has skipped.
    pub(super) fn now(&self) -> SystemTime {
        SystemTime::now() + self.tokio_start.elapsed().saturating_sub(self.real_start.elapsed())
    }

    pub(super) async fn sleep_until(&self, time: SystemTime) {
        while let Ok(left) = time.duration_since(self.now())
            && !left.is_zero()
        {
            tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
        }
    }
}

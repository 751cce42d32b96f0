//! Jobs that run on a schedule: by cron or at a fixed rate, on every replica or on one.
//!
//! Each run has a scope and a deadline of its own, and no two runs of a job overlap. A run that fails or panics is
//! logged, and the next one still starts.
//!
//! ```
//! use std::time::SystemTime;
//!
//! use lily::prelude::*;
//! use lily::schedule::{Schedule, ScheduledJob};
//!
//! #[service(scoped)]
//! struct SendInvoices;
//!
//! impl ScheduledJob for SendInvoices {
//!     async fn run(&self, tick: SystemTime, cancellation: ExecutionCancellation) -> Result<()> {
//!         Ok(())
//!     }
//! }
//!
//! let nightly = Schedule::cron("30 2 * * *").time_zone("Europe/Berlin");
//! let builder = AppBuilder::from_config().schedule::<SendInvoices>(nightly);
//! ```

mod clock;
mod coordinator;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
pub(crate) mod runner;
mod timetable;

use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use lily::{ExecutionCancellation, Result};

pub use self::coordinator::{Claim, Coordinator, EveryReplica, Verdict};
use self::timetable::Timetable;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// A service that [`AppBuilder::schedule`](lily::AppBuilder::schedule) runs. If it is `scoped`, each run has its own.
pub trait ScheduledJob: Send + Sync + 'static {
    /// Does the work of `tick`, the time for which this run was due. `cancellation` fires at the run's deadline, and
    /// at shutdown. An error or a panic is logged, and the tick is not tried again.
    fn run(
        &self,
        tick: SystemTime,
        cancellation: ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// When a job runs, and on which replicas. A mistake in it fails `build()`.
#[derive(Debug)]
#[must_use]
pub struct Schedule<C = EveryReplica> {
    timetable: Result<Timetable, String>,
    timeout: Duration,
    /// The job's name in the coordinator's store.
    name: Option<String>,
    coordinator: PhantomData<fn() -> C>,
}

impl Schedule {
    /// At the times of a cron expression, in UTC unless it gets a [`time_zone`](Self::time_zone).
    ///
    /// The fields are the minute, the hour, the day, the month and the weekday. A sixth, at the front, is the second.
    pub fn cron(expression: &str) -> Self {
        Self::new(Timetable::cron(expression))
    }

    /// At each multiple of `period` since the start of 1970, so that replicas and restarts agree on the ticks. The
    /// period is in whole milliseconds.
    pub fn every(period: Duration) -> Self {
        Self::new(Timetable::every(period))
    }

    fn new(timetable: Result<Timetable, String>) -> Self {
        Self { timetable, timeout: DEFAULT_TIMEOUT, name: None, coordinator: PhantomData }
    }

    /// Runs each tick on only one of the replicas that share the store `C`, such as `Postgres` or `Redis`. `name`
    /// identifies the job there.
    ///
    /// If no replica was up for the last tick, the first one that starts runs it late.
    pub fn on_one_replica<C: Coordinator>(self, name: impl Into<String>) -> Schedule<C> {
        let Self { timetable, timeout, .. } = self;
        Schedule { timetable, timeout, name: Some(name.into()), coordinator: PhantomData }
    }
}

impl<C> Schedule<C> {
    /// Reads the cron expression in this IANA time zone, such as `Europe/Berlin`.
    ///
    /// When the clocks change, a time with no `*` or step in its hour, minute or second runs once: after the gap if the
    /// change skips it, and the first time if it comes twice.
    pub fn time_zone(self, name: &str) -> Self {
        Self { timetable: self.timetable.and_then(|timetable| timetable.in_zone(name)), ..self }
    }

    /// Sets each run's deadline, in place of five minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        let refusal = || "its timeout must be longer than zero".to_owned();
        let timetable = if timeout.is_zero() { Err(refusal()) } else { self.timetable };
        Self { timetable, timeout: timeout.min(crate::support::FOREVER), ..self }
    }

    /// The first tick after `time`. `None` if there is none, or if the schedule has a mistake.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        self.timetable.as_ref().ok()?.next_after(time)
    }
}

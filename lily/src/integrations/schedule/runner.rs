//! The background service that runs one job at its ticks.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lily::integration::run_with_deadline;
use lily::{
    BackgroundService, CancelReason, Cancelled, Error, ExecutionCancellation, Location, Result,
    Scoped, Settings,
};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::clock::Clock;
use super::timetable::{Timetable, milliseconds};
use super::{Claim, Coordinator, Schedule, ScheduledJob, Verdict};

/// The time limit of one call to the coordinator.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The schedule of `J`, as the builder hands it to the runner.
pub(crate) struct Plan<J> {
    timetable: Result<Timetable, String>,
    timeout: Duration,
    name: Option<String>,
    location: Location,
    job: PhantomData<fn() -> J>,
}

impl<J> Plan<J> {
    /// `earlier` is the plan that the builder already has for `J`.
    #[track_caller]
    pub(crate) fn new<C>(
        Schedule { timetable, timeout, name, .. }: Schedule<C>,
        earlier: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let twice =
            |earlier: Arc<Self>| format!("it is also scheduled at {}; keep one", earlier.location);
        let timetable = earlier.map_or(timetable, |earlier| Err(twice(earlier)));
        Arc::new(Self { timetable, timeout, name, location: Location::here(), job: PhantomData })
    }
}

/// The names that the builder's jobs have in their stores.
#[derive(Clone, Default)]
pub(crate) struct Names(Vec<(TypeId, String)>);

impl Names {
    pub(crate) fn with<C: 'static>(
        earlier: Option<Arc<Self>>,
        schedule: &Schedule<C>,
    ) -> Arc<Self> {
        let mut names = Arc::unwrap_or_clone(earlier.unwrap_or_default());
        names.0.extend(schedule.name.clone().map(|name| (TypeId::of::<C>(), name)));
        Arc::new(names)
    }

    fn is_repeated<C: 'static>(&self, name: &str) -> bool {
        self.0.iter().filter(|(store, other)| *store == TypeId::of::<C>() && other == name).count()
            > 1
    }
}

pub(crate) struct Scheduler<J, C> {
    job: Scoped<J>,
    coordinator: Arc<C>,
    timetable: Timetable,
    name: String,
    is_shared: bool,
    owner: i64,
    timeout: Duration,
    settings: Arc<Settings>,
    clock: Clock,
}

#[lily::service(background)]
impl<J: ScheduledJob, C: Coordinator> Scheduler<J, C> {
    async fn new(
        plan: Arc<Plan<J>>,
        names: Arc<Names>,
        job: Scoped<J>,
        coordinator: Arc<C>,
        settings: Arc<Settings>,
    ) -> Result<Self> {
        let repeated = plan.name.as_ref().filter(|name| names.is_repeated::<C>(name));
        let repeated = repeated.map(|name| {
            format!("another job has the name {name:?}, and only one of them would run")
        });
        let timetable =
            plan.timetable.clone().and_then(|timetable| repeated.map_or(Ok(timetable), Err));
        let timetable = timetable.map_err(|why| {
            Error::internal(format!("the schedule at {} is wrong: {why}", plan.location))
        })?;
        let name = plan.name.clone().unwrap_or_else(|| type_name::<J>().to_owned());
        let (is_shared, timeout, clock) = (plan.name.is_some(), plan.timeout, Clock::start());
        let scheduler = Self {
            job,
            coordinator,
            timetable,
            name,
            is_shared,
            owner: fastrand::i64(..),
            timeout,
            settings,
            clock,
        };
        let (coordinator, claim) =
            (&scheduler.coordinator, scheduler.claim_of(scheduler.clock.now()));
        ask(|signal| async move { coordinator.register(claim, &signal).await }).await?;
        Ok(scheduler)
    }

    fn claim_of(&self, tick: SystemTime) -> Claim<'_> {
        let limits = &self.settings.request;
        let lease = self.timeout + limits.cooperation + limits.cleanup + STORE_TIMEOUT;
        Claim { job: &self.name, tick: milliseconds(tick) as i64, owner: self.owner, lease }
    }

    /// Catches the job's panic and drops it inside the scope, so that the scope is disposed before the next run begins.
    async fn run_in_scope(&self, tick: SystemTime, signal: ExecutionCancellation) -> Result<()> {
        let (own, cooperation) = (signal.clone(), self.settings.request.cooperation);
        let work = async move |job: Arc<J>| {
            let run = |_| async { Ok(job.run(tick, own.clone()).await) };
            match run_with_deadline(Duration::MAX, cooperation, own.cancelled(), run).await {
                Ok(result) => result,
                Err(dropped) if dropped.is_cancelled() => {
                    Err(own.reason().map_or(dropped, |reason| Cancelled::new(reason).into()))
                }
                Err(panic) => Err(panic),
            }
        };
        self.job.run(&signal, work).await
    }

    /// Claims a tick. While an earlier run holds the job, it tries again until the `next` tick comes.
    async fn take(
        &self,
        claim: Claim<'_>,
        next: Option<SystemTime>,
        shutdown: &ExecutionCancellation,
    ) -> bool {
        let is_current = || next.is_none_or(|next| self.clock.now() < next);
        // A call that has timed out can still reach the store, and take a lease for a run that never begins. So the
        // first lease is short, and is extended once this replica knows that it has won.
        let brief = Claim { lease: STORE_TIMEOUT, ..claim };
        let call = |signal| async move { self.coordinator.claim(brief, &signal).await };
        let extend = |signal| async move { self.coordinator.claim(claim, &signal).await };
        // A replica that is going down leaves the tick to one that has time for it.
        while !(self.is_shared && shutdown.is_shutting_down()) {
            match retry("claim its tick", shutdown, is_current, call).await {
                Some(Verdict::Busy)
                    if shutdown.run(sleep(RETRY_PAUSE)).await.is_ok() && is_current() => {}
                Some(Verdict::Won) => {
                    let extended = retry("extend its lease", shutdown, is_current, extend).await;
                    if extended.is_none() {
                        // The extension may have reached the store all the same.
                        self.release(claim, shutdown, is_current).await;
                    }
                    return extended == Some(Verdict::Won);
                }
                _ => return false,
            }
        }
        false
    }

    async fn run_tick(&self, tick: SystemTime, shutdown: &ExecutionCancellation) {
        let claim = self.claim_of(tick);
        if !self.take(claim, self.timetable.next_after(tick), shutdown).await {
            return;
        }
        let began = Instant::now();
        // The tick is this replica's alone, so a short run is let finish. Background services have 15% of the timeout.
        let stop = async {
            shutdown.cancelled().await;
            sleep(self.settings.shutdown.timeout / 10).await;
        };
        let limits = &self.settings.request;
        let work = |signal| self.run_in_scope(tick, signal);
        // The job itself is dropped sooner. This limit is for its scope's constructors, completion and disposal.
        match run_with_deadline(self.timeout, limits.cooperation + limits.cleanup, stop, work).await
        {
            Ok(()) => tracing::debug!(elapsed = ?began.elapsed(), "a scheduled job has run"),
            Err(error) if error.downcast_ref() == Some(&CancelReason::DeadlineExceeded) => {
                tracing::error!(timeout = ?self.timeout, "a scheduled job ran past its deadline");
            }
            Err(error) => tracing::error!(error = error.to_string(), "a scheduled job failed"),
        }
        self.release(claim, shutdown, || began.elapsed() < claim.lease).await;
    }

    async fn release(
        &self,
        claim: Claim<'_>,
        shutdown: &ExecutionCancellation,
        is_wanted: impl Fn() -> bool,
    ) {
        let call = |signal| async move { self.coordinator.release(claim, &signal).await };
        retry("end its lease", shutdown, is_wanted, call).await;
    }
}

impl<J: ScheduledJob, C: Coordinator> BackgroundService for Scheduler<J, C> {
    async fn run(&self, shutdown: ExecutionCancellation) -> Result<()> {
        let now = self.clock.now();
        // The store knows whether any replica has run the last tick. A job of this replica alone waits for the next.
        let missed = self.timetable.last_at(now).filter(|_| self.is_shared);
        let mut due = missed.or_else(|| self.timetable.next_after(now));
        while let Some(tick) = due {
            shutdown.run(self.clock.sleep_until(tick)).await?;
            let span = tracing::info_span!("job", name = self.name, tick = %humantime::format_rfc3339_millis(tick));
            self.run_tick(tick, &shutdown).instrument(span).await;
            // Of the ticks that came during the run, only the last is kept, so a slow job cannot build a backlog.
            let overdue = self.timetable.last_at(self.clock.now()).filter(|last| *last > tick);
            due = overdue.or_else(|| self.timetable.next_after(tick));
        }
        Ok(())
    }
}

/// Calls the coordinator. Shutdown does not cancel the call, since a claim that is cut off may have taken its tick.
async fn ask<T, F: Future<Output = Result<T>>>(
    call: impl FnOnce(ExecutionCancellation) -> F,
) -> Result<T> {
    run_with_deadline(STORE_TIMEOUT, Duration::ZERO, std::future::pending(), call).await
}

/// Repeats `call` until it succeeds, shutdown comes, or it is no longer wanted.
async fn retry<T, F: Future<Output = Result<T>>>(
    purpose: &str,
    shutdown: &ExecutionCancellation,
    is_wanted: impl Fn() -> bool,
    call: impl Fn(ExecutionCancellation) -> F,
) -> Option<T> {
    let mut has_warned = false;
    loop {
        let error = match ask(&call).await {
            Ok(answer) => return Some(answer),
            Err(error) if error.is_cancelled() => {
                format!("its store gave no answer in {STORE_TIMEOUT:?}")
            }
            Err(error) => error.to_string(),
        };
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(error, "a scheduled job cannot {purpose}, and will try again");
        }
        if shutdown.run(sleep(RETRY_PAUSE)).await.is_err() || !is_wanted() {
            tracing::error!(error, "a scheduled job could not {purpose}");
            return None;
        }
    }
}

//! Scheduled jobs on one replica's own clock.

use std::time::{Duration, SystemTime};

use lily::prelude::*;
use lily::schedule::{Schedule, ScheduledJob};
use lily::testing::TestApp;
use lily::tokio::time::sleep;
use lily_tests::{Journal, journaled, logged};

const MINUTE: Duration = Duration::from_secs(60);

#[controller]
struct Idle;

#[controller(group = "schedule")]
impl Idle {
    #[get("/")]
    async fn index(&self) {}
}

/// Does what the journal's `plan` events say, one for each run.
#[service(scoped, on_demand)]
struct Sweep(Arc<Journal>);

impl ScheduledJob for Sweep {
    async fn run(&self, tick: SystemTime, cancellation: ExecutionCancellation) -> Result<()> {
        let plan = self
            .0
            .with_prefix("plan ")
            .get(self.0.with_prefix("tick ").len())
            .cloned()
            .unwrap_or_default();
        self.0.record(format_args!(
            "tick {}",
            tick.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64() / 60.0
        ));
        self.0.record("> began");
        match plan.as_str() {
            "panic" => panic!("a sweep, on purpose"),
            "fail" => Err(Error::internal("a sweep has failed")),
            "hang" => {
                cancellation.cancelled().await;
                self.0.record(format_args!("> {:?}", cancellation.reason().unwrap()));
                std::future::pending().await
            }
            "short" => Ok(cancellation
                .run(sleep(Duration::from_secs(1)))
                .await
                .map(|()| self.0.record("> finished"))?),
            _ => Ok(()),
        }
    }
}

impl ServiceTrait for Sweep {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("> disposed");
        Ok(())
    }
}

#[service(on_demand)]
struct Other;

impl ScheduledJob for Other {
    async fn run(&self, _: SystemTime, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

async fn start(plans: &[&str]) -> Result<(TestApp, Arc<Journal>)> {
    let (builder, journal) = journaled("schedule");
    plans.iter().for_each(|plan| journal.record(format_args!("plan {plan}")));
    let schedule = Schedule::every(MINUTE).timeout(MINUTE * 5 / 2);
    Ok((TestApp::start(builder.schedule::<Sweep>(schedule)).await?, journal))
}

async fn runs(journal: &Journal, count: usize) {
    while journal.count("> began") < count {
        sleep(Duration::from_millis(100)).await;
    }
}

#[lily::test]
async fn each_run_has_a_scope_and_a_deadline_and_none_overlaps_or_ends_the_app() -> Result<()> {
    let (app, journal) = start(&["panic", "fail", "hang"]).await?;
    runs(&journal, 5).await;
    assert!(app.close().await?.is_clean());
    let ticks: Vec<u64> =
        journal.with_prefix("tick ").iter().map(|tick| tick.parse().unwrap()).collect();
    assert_eq!(Vec::from_iter(ticks.iter().map(|tick| tick - ticks[0])), [0, 1, 2, 4, 5]);
    let (plain, late) = ("began disposed", "began DeadlineExceeded disposed");
    assert_eq!(journal.with_prefix("> ").join(" "), [plain, plain, late, plain, plain].join(" "));
    for text in [
        "panicked: a sweep, on purpose",
        "a sweep has failed",
        "a scheduled job ran past its deadline",
    ] {
        assert_eq!(logged(text).len(), 1, "{text}");
    }
    Ok(())
}

#[lily::test]
async fn shutdown_lets_a_short_run_finish_and_signals_a_long_one() -> Result<()> {
    for (plan, events) in
        [("short", "began finished disposed"), ("hang", "began Shutdown disposed")]
    {
        let (app, journal) = start(&[plan]).await?;
        runs(&journal, 1).await;
        assert!(app.close().await?.is_clean());
        assert_eq!(journal.with_prefix("> ").join(" "), events);
    }
    Ok(())
}

#[test]
fn a_change_of_the_clocks_neither_skips_nor_doubles_a_daily_run() {
    let time = |text| humantime::parse_rfc3339(text).unwrap();
    let ticks = |expression, zone, from| {
        let schedule = Schedule::cron(expression).time_zone(zone);
        let next = move |time: &SystemTime| schedule.next_after(*time);
        std::iter::successors(Some(time(from)), next).skip(1)
    };
    let spring = ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"];
    assert!(
        ticks("30 2 * * *", "Europe/Berlin", "2027-03-27T00:00:00.5Z").take(3).eq(spring.map(time))
    );
    let autumn = ["2027-10-30T00:30:00Z", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"];
    assert!(
        ticks("30 2 * * *", "europe/berlin", "2027-10-30T00:00:00Z").take(3).eq(autumn.map(time))
    );
    // A replica that starts while the hour is repeated must not find the run a second time.
    assert_eq!(
        ticks("30 2 * * *", "Europe/Berlin", "2027-10-31T01:10:00Z").next(),
        Some(time(autumn[2]))
    );

    for zone in ["Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe"] {
        for (expression, daily) in [
            ("0 0 * * *", 1),
            ("30 1 * * *", 1),
            ("15 2 * * *", 1),
            ("30 2,14 * * *", 2),
            ("30 23 * * *", 1),
        ] {
            let year = ticks(expression, zone, "2027-01-01T12:07:00Z")
                .take_while(|tick| *tick < time("2028-01-01T12:07:00Z"));
            assert_eq!(year.count(), 365 * daily, "{expression} in {zone}");
        }
    }
}

#[lily::test]
async fn a_wrong_schedule_fails_the_build() {
    let named = || Schedule::every(MINUTE).on_one_replica::<lily::schedule::EveryReplica>("same");
    let with = |schedule| journaled("schedule").0.schedule::<Sweep>(schedule);
    for (builder, expected) in [
        (
            journaled("schedule").0.schedule::<Sweep>(named()).schedule::<Other>(named()),
            "another job has the name",
        ),
        (with(Schedule::cron("61 * * * *")), "is no cron expression"),
        (with(Schedule::cron("0 0 30 2 *")), "no time matches"),
        (with(Schedule::cron("0 3 * * *").time_zone("Berlin")), "there is no time zone"),
        (with(Schedule::every(MINUTE).time_zone("UTC")), "a fixed rate has no time zone"),
        (with(Schedule::every(Duration::ZERO)), "a period is a whole number"),
        (with(Schedule::every(MINUTE).timeout(Duration::ZERO)), "longer than zero"),
        (
            with(Schedule::every(MINUTE)).schedule::<Sweep>(Schedule::every(MINUTE)),
            "also scheduled at",
        ),
    ] {
        let error = builder.build().await.unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains("operations/schedule.rs"), "{error}");
    }
}

#[lily::test]
async fn a_round_of_every_that_panics_is_logged_and_the_next_one_runs() {
    let (journal, never) = (Journal::default(), ExecutionCancellation::never());
    drop(lily_tests::app("schedule"));
    let round = || async {
        journal.record("> began");
        panic!("a round, on purpose")
    };
    tokio::select! {
        _ = never.every(MINUTE, round) => unreachable!(),
        () = runs(&journal, 2) => assert_eq!(logged("panicked: a round, on purpose").len(), 2),
    }
}

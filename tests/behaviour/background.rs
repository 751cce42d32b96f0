use lily::StartError;
use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, Protocol, Served, eventually, journaled};

#[service(scoped)]
struct Batch(Arc<Journal>, ExecutionCancellation);

impl ServiceTrait for Batch {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record(format_args!("end Batch, {:?}", self.1.reason()));
        Ok(())
    }
}

/// Does what the test has written into the journal.
#[service(background, group = "background")]
struct Runner {
    journal: Arc<Journal>,
    batch: Scoped<Batch>,
    _guest: Arc<Guest>,
}

impl BackgroundService for Runner {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        assert!(cancellation.deadline().is_none());
        self.journal.record("running");
        cancellation.run(self.journal.gate("act")).await?;
        match self.journal.with_prefix("order ").concat().as_str() {
            "fail" => Err(Error::internal("the queue is gone")),
            "panic" => panic!("the queue is gone"),
            "ignore" => self.batch.run(&cancellation, async |_| std::future::pending().await).await,
            "fail late" => Err(Error::internal(format!("{:?}", cancellation.cancelled().await))),
            _ => {
                let journal = self.journal.clone();
                journal.record("returned");
                tokio::spawn(async move {
                    cancellation.cancelled().await;
                    journal.record("its task was signalled");
                });
                Ok(())
            }
        }
    }
}

impl ServiceTrait for Runner {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.journal.record("end Runner");
        Ok(())
    }
}

/// Ungrouped, so it is constructed for the group but does not run in it.
#[service(background)]
struct Guest(Arc<Journal>);

impl BackgroundService for Guest {
    async fn run(&self, _: ExecutionCancellation) -> Result<()> {
        self.0.record("guest ran");
        Ok(())
    }
}

#[controller]
struct Ping;

#[controller("/", group = "background")]
impl Ping {
    #[get("/")]
    async fn ping(&self) {}
}

async fn act(journal: &Journal, order: &str) {
    journal.expect("running").await;
    journal.record(format_args!("order {order}"));
    journal.record("act");
}

#[tokio::test]
async fn a_background_service_runs_only_after_start_and_only_in_its_own_group() {
    let (builder, journal) = journaled("background");
    builder.build().await.unwrap().close().await.unwrap();
    assert_eq!(journal.events(), ["end Runner"]);

    let (served, journal) = Served::journaled(Protocol::Http1, "background", |app| app).await;
    journal.expect("running").await;
    assert_eq!(served.stop().await.background_stopped, ["Runner"]);
    assert_eq!(journal.events(), ["running", "end Runner"]);
}

#[tokio::test]
async fn a_background_service_that_returns_leaves_the_app_running() {
    let (served, journal) = Served::journaled(Protocol::Http1, "background", |app| app).await;
    act(&journal, "return").await;
    journal.expect("returned").await;
    assert_eq!(served.fetch("GET /").await.0, 204);
    served.stop().await;
    journal.expect("its task was signalled").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_background_service_that_fails_or_panics_begins_shutdown_and_start_returns_its_error() {
    for order in ["fail", "panic"] {
        let (served, journal) = Served::journaled(Protocol::Http1, "background", |app| app).await;
        act(&journal, order).await;
        let error = eventually("start", served.started).await.unwrap().unwrap_err();
        assert!(
            matches!(&error, StartError::Background { service, .. } if service == "Runner"),
            "{error}"
        );
        assert!(error.to_string().contains("the queue is gone"), "{error}");
        assert_eq!(journal.count("end Runner"), 1);
    }
}

#[lily::test]
async fn a_background_service_that_ignores_its_signal_is_dropped_and_its_job_disposed_first() {
    let (builder, journal) = journaled("background");
    let app = TestApp::start(builder).await.unwrap();
    act(&journal, "ignore").await;
    app.get("/").await;
    let report = app.close().await.unwrap();
    assert_eq!(report.background_dropped, ["Runner"]);
    // Half of the 80% of 25 seconds by which background services end.
    assert_eq!(report.elapsed.as_millis() / 100, 100);
    assert_eq!(journal.with_prefix("end "), ["Batch, Some(Shutdown)", "Runner"]);
}

#[lily::test]
async fn a_background_service_that_fails_as_it_stops_makes_shutdown_unclean() {
    let (builder, journal) = journaled("background");
    let app = TestApp::start(builder).await.unwrap();
    act(&journal, "fail late").await;
    app.get("/").await;
    assert!(app.close().await.unwrap_err().report().failures[0].contains("Runner failed"));
}

#[service(background, group = "periodic")]
struct Flaky(Arc<lily_tests::Journal>);

impl BackgroundService for Flaky {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        let round = || async {
            self.0.record("round");
            Err(Error::internal("the store is down"))
        };
        cancellation.every(std::time::Duration::from_secs(60), round).await
    }
}

#[controller]
struct Idle;

#[controller(group = "periodic")]
impl Idle {
    #[get("/")]
    async fn nothing(&self) {}
}

#[lily::test]
async fn a_periodic_job_that_fails_runs_again_and_ends_at_the_signal() {
    let (builder, journal) = lily_tests::journaled("periodic");
    let app = lily::testing::TestApp::start(builder).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(150)).await;
    assert_eq!(journal.count("round"), 3);
    assert_eq!(app.close().await.unwrap().background_stopped, ["Flaky"]);
}

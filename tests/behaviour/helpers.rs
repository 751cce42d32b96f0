use std::sync::Mutex;

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, Protocol, Served, journaled, ms};
use tokio::time::Instant;

#[service(scoped)]
struct Workspace(Arc<Journal>);

impl ServiceTrait for Workspace {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("disposed");
        Ok(())
    }
}

#[middleware]
pub(crate) struct Hooked(Arc<Journal>);

impl Middleware for Hooked {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Ok(next.run(exchange).await)
    }

    async fn on_request_termination(
        &self,
        _: &mut TerminationContext<'_>,
        _: CleanupCancellation,
    ) -> Result<()> {
        self.0.record("hook");
        Ok(())
    }
}

#[controller]
struct Helped {
    journal: Arc<Journal>,
    #[init]
    escaped: Mutex<Option<Tasks>>,
}

#[controller("/", group = "helpers")]
#[middleware(Hooked)]
impl Helped {
    #[post("/nested")]
    async fn nested(&self, tasks: Tasks, _: Service<Workspace>) -> Result<String> {
        let (journal, more) = (self.journal.clone(), tasks.clone());
        tasks.spawn(async move {
            journal.gate("release").await;
            more.spawn_blocking(move || journal.record("helper's helper"));
        });
        Ok(tasks.spawn(async { "joined".to_owned() }).await?)
    }

    #[post("/endless")]
    async fn endless(
        &self,
        tasks: Tasks,
        cancellation: ExecutionCancellation,
        _: Service<Workspace>,
    ) {
        self.spawn_endless(&tasks, cancellation);
    }

    #[post("/panic")]
    async fn panic(
        &self,
        tasks: Tasks,
        cancellation: ExecutionCancellation,
        _: Service<Workspace>,
    ) {
        self.spawn_endless(&tasks, cancellation);
        panic!("on purpose");
    }

    #[post("/blocking")]
    #[timeout("200ms")]
    async fn blocking(&self, tasks: Tasks, _: Service<Workspace>) -> Result<()> {
        let journal = self.journal.clone();
        Ok(tasks
            .spawn_blocking(move || (journal.block_until("release"), journal.record("unblocked")).1)
            .await?)
    }

    #[post("/escape")]
    async fn escape(&self, tasks: Tasks) -> String {
        let Some(old) = self.escaped.lock().unwrap().replace(tasks) else { return String::new() };
        let journal = self.journal.clone();
        format!(
            "{}",
            old.spawn(async move { journal.record("ran") }).await.unwrap_err().is_cancelled()
        )
    }

    fn spawn_endless(&self, tasks: &Tasks, cancellation: ExecutionCancellation) {
        let journal = self.journal.clone();
        tasks.spawn(async move {
            let _work = journal.on_drop("helper dropped");
            cancellation.cancelled().await;
            journal.record(format_args!("{:?}", cancellation.reason().unwrap()));
            std::future::pending::<()>().await;
        });
    }
}

#[tokio::test]
async fn helpers_run_on_after_the_response_and_the_scope_waits_for_them() {
    for protocol in Protocol::ALL {
        let (served, journal) = Served::journaled(protocol, "helpers", |app| app).await;
        assert_eq!(served.fetch("POST /nested").await.1, "joined");
        served.fetch("GET /nowhere").await;
        journal.record("release");
        served.settled().await;
        assert_eq!(journal.events(), ["release", "helper's helper", "disposed"]);
        served.stop().await;
    }
}

#[lily::test]
async fn helpers_share_the_deadline_and_are_aborted_after_the_window() {
    let (builder, journal) = journaled("helpers");
    let (app, sent) = (TestApp::start(builder).await.unwrap(), Instant::now());
    assert_eq!(app.post("/endless").await.status(), 204);
    app.idle().await;
    assert_eq!(sent.elapsed().as_millis() / 10, 3050);
    assert_eq!(journal.events(), ["DeadlineExceeded", "helper dropped", "disposed"]);
    app.close().await.unwrap();
}

#[lily::test]
async fn a_panic_signals_the_helpers_which_end_before_the_hooks() {
    let (builder, journal) = journaled("helpers");
    let app = TestApp::start(builder).await.unwrap();
    assert_eq!(app.post("/panic").await.status(), 500);
    app.idle().await;
    assert_eq!(journal.events(), ["RequestFailed", "helper dropped", "hook", "disposed"]);
    app.close().await.unwrap();
}

#[lily::test]
async fn shutdown_cancels_helpers_whose_response_is_long_gone() {
    let (builder, journal) = journaled("helpers");
    let app = TestApp::start(builder).await.unwrap();
    app.post("/endless").await;
    assert_eq!(app.close().await.unwrap().requests_cancelled, 1);
    assert_eq!(journal.events(), ["Shutdown", "helper dropped", "disposed"]);
}

#[tokio::test]
async fn blocking_work_that_has_begun_counts_until_it_is_seen_to_end() {
    let (served, journal) = Served::journaled(Protocol::Http1, "helpers", |app| {
        app.settings(|s| s.request.cooperation = ms(10))
    })
    .await;
    assert_eq!(served.fetch("POST /blocking").await.0, 504);
    served.fetch("GET /nowhere").await;
    assert_eq!((served.in_flight(), journal.events().len()), (1, 0));
    journal.record("release");
    served.settled().await;
    assert_eq!(journal.events(), ["release", "unblocked", "hook", "disposed"]);
    served.stop().await;
}

#[lily::test]
async fn a_request_that_is_over_starts_no_more_helpers() {
    let (builder, journal) = journaled("helpers");
    let app = TestApp::start(builder).await.unwrap();
    app.post("/escape").await;
    assert_eq!(app.post("/escape").await.text().await, "true");
    assert!(journal.events().is_empty());
    app.close().await.unwrap();
}

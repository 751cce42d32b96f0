use std::sync::Mutex;
use std::time::Duration;

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, Protocol, Served, journaled, logged, ms};
use tokio::time::{Instant, sleep};

/// Takes ten seconds, as a guard and as a middleware.
struct Slow(Arc<Journal>);

#[guard]
impl Slow {
    fn new(journal: Arc<Journal>) -> Self {
        journal.record("new Slow");
        Self(journal)
    }
}

impl Guard for Slow {
    async fn can_activate(
        &self,
        _: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> Result<()> {
        self.0.record(format_args!("left {}", cancellation.remaining().unwrap().as_secs()));
        Ok(cancellation.run(sleep(Duration::from_secs(10))).await?)
    }
}

impl Middleware for Slow {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        cancellation: ExecutionCancellation,
    ) -> Result<Response> {
        self.can_activate(exchange.request_mut(), cancellation).await?;
        Ok(next.run(exchange).await)
    }
}

#[controller]
struct Work {
    journal: Arc<Journal>,
    #[init]
    kept: Mutex<Option<ExecutionCancellation>>,
}

#[controller("/deadline", group = "deadline")]
#[timeout("50ms")]
impl Work {
    #[get("/deaf")]
    async fn deaf(&self) {
        let _work = self.journal.on_drop("dropped");
        std::future::pending().await
    }

    #[get("/partial")]
    async fn partial(&self, cancellation: ExecutionCancellation) -> (StatusCode, String) {
        cancellation.clone().cancelled().await;
        tokio::task::yield_now().await;
        let seen = (cancellation.is_cancelled(), cancellation.reason(), cancellation.remaining());
        (StatusCode::PARTIAL_CONTENT, format!("{seen:?}"))
    }

    #[get("/obedient")]
    async fn obedient(&self, cancellation: ExecutionCancellation) -> anyhow::Result<()> {
        Ok(cancellation.run(std::future::pending()).await?)
    }

    #[get("/spinning")]
    async fn spinning(&self, cancellation: ExecutionCancellation) -> &'static str {
        while !cancellation.is_cancelled() {
            std::thread::yield_now();
        }
        "stopped"
    }

    #[get("/busy")]
    async fn busy(&self) {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    }

    #[get("/bridged")]
    async fn bridged(&self, cancellation: ExecutionCancellation) -> &'static str {
        let (cancelled, other) = (cancellation.bridge(), cancellation.bridge());
        cancelled.cancel();
        assert!(!other.is_cancelled() && !cancellation.is_cancelled());
        other.cancelled().await;
        assert!(cancellation.bridge().is_cancelled());
        "followed"
    }

    #[get("/keep")]
    #[timeout("1s")]
    async fn keep(&self, cancellation: ExecutionCancellation) {
        *self.kept.lock().unwrap() = Some(cancellation);
    }

    #[get("/kept")]
    #[timeout("1001ms")]
    async fn kept(&self, own: ExecutionCancellation) -> String {
        own.cancelled().await;
        format!("{:?}", self.kept.lock().unwrap().as_ref().unwrap().reason())
    }

    #[get("/shared")]
    #[timeout("25s")]
    #[guard(Slow)]
    #[middleware(Slow)]
    async fn shared(&self, cancellation: ExecutionCancellation) {
        self.journal.record(format_args!(
            "left {}",
            cancellation.remaining().unwrap().as_secs_f64().round()
        ));
        std::future::pending().await
    }
}

async fn start(protocol: Protocol, cooperation: Duration) -> (Served, Arc<Journal>) {
    Served::journaled(protocol, "deadline", |app| {
        app.settings(move |s| s.request.cooperation = cooperation)
    })
    .await
}

#[tokio::test]
async fn work_that_ignores_the_deadline_is_dropped_after_the_window_and_gets_504() {
    for protocol in Protocol::ALL {
        let (served, journal) = start(protocol, ms(50)).await;
        let mut client = served.client().await;
        for (round, line) in ["GET /deadline/deaf", "GET /deadline/deaf"].into_iter().enumerate() {
            let sent = Instant::now();
            client.call(line).await.problem(504).await;
            assert!(sent.elapsed() >= ms(100));
            assert_eq!(journal.count("dropped"), round + 1);
        }
        assert!(logged("route=\"GET /deadline/deaf")[0].contains("#[timeout]"));
        served.stop().await;
    }
}

#[tokio::test]
async fn a_response_completed_inside_the_window_keeps_its_own_status() {
    for protocol in Protocol::ALL {
        let (served, _) = start(protocol, ms(60_000)).await;
        let expected = "(true, Some(DeadlineExceeded), Some(0ns))".to_owned();
        assert_eq!(served.fetch("GET /deadline/partial").await, (206, expected));
        served.stop().await;
    }
}

#[tokio::test]
async fn a_cancelled_error_gets_504_without_waiting_for_the_window() {
    for protocol in Protocol::ALL {
        let (served, _) = start(protocol, ms(60_000)).await;
        served.client().await.call("GET /deadline/obedient").await.problem(504).await;
        served.stop().await;
    }
}

#[tokio::test]
async fn a_loop_that_never_yields_still_sees_the_deadline_when_it_asks() {
    let (served, _) = start(Protocol::Http1, ms(50)).await;
    assert_eq!(served.fetch("GET /deadline/spinning").await, (200, "stopped".to_owned()));
    served.stop().await;
}

#[tokio::test]
async fn work_that_is_always_ready_cannot_starve_its_deadline() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, _) = start(protocol, ms(50)).await;
        assert_eq!(served.fetch("GET /deadline/busy").await.0, 504);
        served.stop().await;
    }
}

#[tokio::test]
async fn a_clone_that_outlives_its_request_never_shows_another_signal() {
    let (served, _) = start(Protocol::Http1, ms(60_000)).await;
    let mut client = served.client().await;
    client.call("GET /deadline/keep").await;
    assert_eq!(client.call("GET /deadline/kept").await.text().await, "None");
    served.stop().await;
}

#[lily::test]
async fn a_bridged_token_follows_the_signal_one_way() {
    let app = TestApp::start(journaled("deadline").0).await.unwrap();
    assert_eq!(app.get("/deadline/bridged").await.text().await, "followed");
    app.close().await.unwrap();
}

#[lily::test]
async fn guards_middleware_and_the_action_share_one_deadline() {
    let (builder, journal) = journaled("deadline");
    let app = TestApp::start(builder).await.unwrap();
    let sent = Instant::now();
    assert_eq!(app.get("/deadline/shared").await.status(), 504);
    assert_eq!(sent.elapsed().as_millis() / 10, 2550);
    assert_eq!(journal.with_prefix("left "), ["25", "15", "5"]);
    assert_eq!(journal.count("new Slow"), 1);
    app.close().await.unwrap();
}

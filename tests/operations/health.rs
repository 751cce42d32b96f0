use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{app, logged};
use tokio::time::sleep;

#[service(group = "health")]
struct Relay {
    #[init]
    mood: AtomicU8,
    #[init]
    checks: AtomicUsize,
}

impl ServiceTrait for Relay {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        self.checks.fetch_add(1, Relaxed);
        match self.mood.load(Relaxed) {
            0 => Ok(()),
            1 => Err(Error::internal("the relay at 10.0.0.7 is down")),
            2 => std::future::pending().await,
            4 => Ok(cancellation.run(sleep(Duration::from_secs(1))).await?),
            _ => panic!("the check is broken"),
        }
    }
}

#[controller]
struct Slow;

#[controller(group = "health")]
impl Slow {
    #[get("/slow")]
    async fn slow(&self) {
        sleep(Duration::from_secs(1)).await;
    }
}

async fn probes(app: &TestApp) -> [u16; 2] {
    [
        app.get("/health/live").await.status().as_u16(),
        app.get("/health/ready").await.status().as_u16(),
    ]
}

#[lily::test]
async fn readiness_follows_the_checks_and_keeps_their_causes_for_the_log() {
    let app = TestApp::start(app("health").health().guard_value(RequireRole::new("nobody")))
        .await
        .unwrap();
    let relay: Arc<Relay> = app.container().get().unwrap();
    for _ in 0..20 {
        assert_eq!(probes(&app).await, [200, 200]);
    }
    assert_eq!(relay.checks.load(Relaxed), 1);
    for (mood, status) in [(1, 503), (0, 200), (2, 503), (3, 503), (0, 200)] {
        relay.mood.store(mood, Relaxed);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(probes(&app).await, [200, status], "mood {mood}");
        assert!(!app.get("/health/ready").await.text().await.contains("10.0.0.7"));
    }
    assert_eq!(logged("10.0.0.7").len(), 1);
    assert!(app.close().await.unwrap().is_clean());
}

#[lily::test]
async fn readiness_fails_as_shutdown_begins_while_requests_are_still_served() {
    let builder = app("health")
        .health()
        .settings(|settings| settings.shutdown.delay = Duration::from_secs(5));
    let app = TestApp::start(builder).await.unwrap();
    assert_eq!(probes(&app).await, [200, 200]);
    app.begin_shutdown().await;
    assert_eq!(probes(&app).await, [200, 503]);
    assert_eq!(app.get("/slow").await.status(), 204);
}

#[lily::test]
async fn an_overloaded_app_is_still_live() {
    let builder = app("health").health().settings(|settings| settings.server.max_in_flight = 1);
    let app = TestApp::start(builder).await.unwrap();
    let _busy = app.get("/slow").send().await;
    assert_eq!(app.get("/slow").await.status(), 503);
    assert_eq!(probes(&app).await, [200, 200]);
}

#[lily::test]
async fn a_prober_that_leaves_spoils_no_verdict() {
    let app = TestApp::start(app("health").health()).await.unwrap();
    app.container().get::<Relay>().unwrap().mood.store(4, Relaxed);
    app.get("/health/ready").send().await.disconnect().await;
    assert_eq!(probes(&app).await, [200, 200]);
}

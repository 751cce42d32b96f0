//! Work that a `Tracker` spawns, and that shutdown waits for.

use std::time::Duration;

use lily::integration::Tracker;
use lily::prelude::*;
use lily::testing::TestApp;
use lily::tokio::time::sleep;
use lily_tests::{Journal, journaled};

#[service(library)]
struct Queue {
    tracker: Tracker,
    journal: Arc<Journal>,
}

impl Queue {
    fn acknowledge_after(&self, seconds: u64) -> Result<()> {
        let journal = Arc::clone(&self.journal);
        self.tracker.spawn(async move {
            sleep(Duration::from_secs(seconds)).await;
            journal.record("acknowledged");
        })?;
        Ok(())
    }
}

impl ServiceTrait for Queue {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.journal.record("disposed");
        Ok(())
    }
}

#[controller]
struct Messages {
    queue: Arc<Queue>,
}

#[controller("/", group = "tracker")]
impl Messages {
    #[post("/{seconds}")]
    async fn take(&self, seconds: u64) -> Result<()> {
        self.queue.acknowledge_after(seconds)
    }
}

#[lily::test]
async fn shutdown_waits_for_tracked_work_before_it_disposes_the_owner() -> Result<()> {
    let (builder, journal) = journaled("tracker");
    let app = TestApp::start(builder).await?;
    let queue = app.container().get::<Queue>()?;
    assert_eq!(app.post("/5").await.status(), 204);
    assert!(app.close().await?.is_clean());
    assert_eq!(journal.events(), ["acknowledged", "disposed"]);
    assert!(queue.acknowledge_after(0).unwrap_err().is_cancelled());
    Ok(())
}

#[lily::test]
async fn tracked_work_that_outlasts_shutdown_is_named_and_keeps_its_owner() -> Result<()> {
    let (builder, journal) = journaled("tracker");
    let app = TestApp::start(builder).await?;
    app.post("/3600").await;
    let error = app.close().await.unwrap_err().to_string();
    assert!(error.contains("a task of") && error.contains("Queue"), "{error}");
    assert_eq!(journal.events(), [""; 0]);
    Ok(())
}

use lily::prelude::*;
use lily_tests::{Journal, journaled};

/// Does what the test has written into the journal for this step.
async fn step(journal: &Journal, name: &str) -> Result<()> {
    journal.record(name);
    if journal.count(&format!("hang in {name}")) > 0 {
        std::future::pending::<()>().await;
    }
    assert_eq!(journal.count(&format!("panic in {name}")), 0, "on purpose");
    if journal.count(&format!("fail in {name}")) > 0 {
        Err(Error::internal("no route to host"))
    } else {
        Ok(())
    }
}

macro_rules! services {
    ($($name:ident($($dependency:ident)?)),*) => {$(
        struct $name(Arc<Journal>);

        #[service(group = "rollback")]
        impl $name {
            async fn new(journal: Arc<Journal> $(, _: Arc<$dependency>)?) -> Result<Self> {
                step(&journal, concat!("new ", stringify!($name))).await.map(|()| Self(journal))
            }
        }

        impl ServiceTrait for $name {
            async fn initialize(&self) -> Result<()> {
                step(&self.0, concat!("initialize ", stringify!($name))).await
            }

            async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
                step(&self.0, concat!("dispose ", stringify!($name))).await
            }
        }
    )*};
}

services!(Top(Middle), Middle(Base), Base());

struct Front;

#[controller("/", group = "rollback")]
impl Front {
    async fn new(journal: Arc<Journal>) -> Result<Self> {
        step(&journal, "new Front").await.map(|()| Self)
    }

    #[get("/")]
    async fn index(&self) {}
}

#[tokio::test]
async fn build_starts_dependencies_first_and_opens_no_listener() {
    let (builder, journal) = journaled("rollback");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let app = builder.settings(|s| s.server.address = address).build().await.unwrap();
    let started =
        ["Base", "Middle", "Top"].map(|name| [format!("new {name}"), format!("initialize {name}")]);
    assert_eq!(journal.events(), [started.as_flattened(), &["new Front".to_owned()]].concat());
    assert!(!app.is_ready());
    assert_eq!(app.close().await.unwrap().disposed, ["Top", "Middle", "Base"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_build_disposes_what_it_constructed_last_first() {
    for (fault, message, disposed) in [
        ("fail in new Top", "`Top` could not start: no route to host", &["Middle", "Base"][..]),
        ("panic in new Middle", "`Middle` could not start: panicked", &["Base"]),
        ("fail in initialize Middle", "`Middle` could not start", &["Middle", "Base"]),
        ("panic in initialize Top", "`Top` could not start: panicked", &["Top", "Middle", "Base"]),
        ("fail in new Front", "`Front` could not start", &["Top", "Middle", "Base"]),
    ] {
        let (builder, journal) = journaled("rollback");
        journal.record(fault);
        let error = builder.build().await.unwrap_err().to_string();
        assert!(error.contains(message) && error.contains("rollback.rs:"), "{error}");
        assert_eq!(journal.with_prefix("dispose "), disposed, "{fault}");
    }
}

#[tokio::test]
async fn a_dispose_that_fails_in_the_rollback_stops_no_other_and_is_reported() {
    let (builder, journal) = journaled("rollback");
    journal.record("fail in new Top");
    journal.record("panic in dispose Middle");
    let error = builder.build().await.unwrap_err().to_string();
    assert!(error.contains("the dispose of Middle panicked"), "{error}");
    assert_eq!(journal.with_prefix("dispose "), ["Middle", "Base"]);
}

#[tokio::test]
async fn a_dropped_build_disposes_what_it_constructed() {
    let (builder, journal) = journaled("rollback");
    journal.record("hang in initialize Middle");
    tokio::select! {
        _ = builder.build() => panic!("the build cannot finish"),
        () = journal.expect("initialize Middle") => {}
    }
    journal.expect("dispose Base").await;
    assert_eq!(journal.with_prefix("dispose "), ["Middle", "Base"]);
}

#[tokio::test]
async fn a_failed_build_leaves_the_callers_container_open() {
    let journal = Arc::new(Journal::default());
    let container =
        Container::builder().group("rollback").instance(journal.clone()).build().await.unwrap();
    journal.record("fail in new Front");
    lily_tests::app("rollback").container(container.clone()).build().await.unwrap_err();
    assert!(journal.with_prefix("dispose ").is_empty());
    assert_eq!(container.close().await.unwrap().disposed, ["Top", "Middle", "Base"]);
}

#[tokio::test(start_paused = true)]
async fn a_singletons_dispose_that_goes_wrong_stops_no_other_and_makes_shutdown_unclean() {
    let (builder, journal) = journaled("rollback");
    let app = builder.build().await.unwrap();
    journal.record("hang in dispose Top");
    journal.record("fail in dispose Middle");
    let error = app.close().await.unwrap_err();
    let report = error.report();
    assert_eq!(report.disposed, ["Base"]);
    assert_eq!(
        report.failures,
        ["the dispose of Top overran its time", "the dispose of Middle failed: no route to host"]
    );
    assert_eq!((report.cleanup.overran, report.cleanup.failed, report.cleanup.panicked), (1, 1, 0));
    // Half of the 95% of 25 seconds by which disposal ends.
    assert_eq!(report.elapsed.as_millis() / 10, 1187);
}

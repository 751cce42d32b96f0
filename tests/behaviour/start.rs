use lily::StartError;
use lily::prelude::*;
use lily_tests::{Client, Journal, Protocol, Served, eventually, journaled, logged};
use tokio::net::TcpStream;

#[service(group = "start")]
struct Resource(Arc<Journal>);

impl ServiceTrait for Resource {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("disposed");
        Ok(())
    }
}

#[controller]
struct Ping;

#[controller("/", group = "start")]
impl Ping {
    #[get("/")]
    async fn ping(&self) {}
}

async fn build() -> (App, Arc<Journal>) {
    let (builder, journal) = journaled("start");
    (builder.build().await.unwrap(), journal)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_callers_token_ends_the_app_and_start_returns_after_shutdown() {
    let ((app, journal), token) = (build().await, CancellationToken::new());
    let started = tokio::spawn(app.start_with_cancellation(token.clone()));
    let address = app.listening().await.unwrap();
    assert!(app.is_ready());
    assert_eq!(Client::connect(address, Protocol::Http1).await.call("GET /").await.status(), 204);
    token.cancel();
    eventually("start", started).await.unwrap().unwrap();
    assert_eq!(journal.events(), ["disposed"]);
}

#[tokio::test]
async fn lily_never_cancels_the_callers_token() {
    let ((app, _), token) = (build().await, CancellationToken::new());
    let started = tokio::spawn(app.start_with_cancellation(token.clone()));
    app.listening().await.unwrap();
    app.close().await.unwrap();
    started.await.unwrap().unwrap();
    assert!(!token.is_cancelled());
}

#[tokio::test]
async fn a_second_start_is_an_error_and_leaves_the_first_alone() {
    let (served, _) = Served::journaled(Protocol::Http1, "start", |app| app).await;
    let clone = App::clone(&served);
    assert!(matches!(clone.start().await, Err(StartError::AlreadyStarted)));
    assert!(matches!(
        clone.start_with_cancellation(CancellationToken::new()).await,
        Err(StartError::AlreadyStarted)
    ));
    assert_eq!(served.fetch("GET /").await.0, 204);
    served.stop().await;
}

#[tokio::test]
async fn an_app_that_was_never_started_closes_and_then_cannot_start() {
    let (app, journal) = build().await;
    assert_eq!(app.close().await.unwrap().disposed, ["Resource"]);
    assert!(matches!(app.start().await, Err(StartError::Closed)));
    assert!(matches!(app.listening().await, Err(StartError::Closed)));
    assert_eq!(journal.events(), ["disposed"]);
}

#[tokio::test]
async fn a_failed_bind_closes_the_app_and_returns_the_cause() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [taken.local_addr().unwrap().to_string(), "no port".to_owned()] {
        let ((builder, journal), given) = (journaled("start"), address.clone());
        let app = builder.settings(|s| s.server.address = given).build().await.unwrap();
        let error = app.start_with_cancellation(CancellationToken::new()).await.unwrap_err();
        assert!(error.to_string().starts_with(&format!("cannot listen on {address}: ")), "{error}");
        assert_eq!(journal.events(), ["disposed"]);
        assert!(matches!(app.listening().await, Err(StartError::Bind { .. })));
    }
}

#[tokio::test]
async fn dropping_a_running_start_begins_shutdown() {
    let (served, journal) = Served::journaled(Protocol::Http1, "start", |app| app).await;
    let _idle = TcpStream::connect(served.address).await.unwrap();
    served.started.abort();
    journal.expect("disposed").await;
    served.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_last_clone_warns_and_begins_shutdown() {
    let (app, journal) = build().await;
    drop(app.clone());
    assert!(journal.events().is_empty());
    drop(app);
    journal.expect("disposed").await;
    assert!(!logged("dropped without `close()`").is_empty());
}

#[tokio::test]
async fn the_errors_of_the_apps_life_suit_anyhow() -> anyhow::Result<()> {
    let app = journaled("start").0.build().await?;
    let token = CancellationToken::new();
    token.cancel();
    app.start_with_cancellation(token).await?;
    assert_eq!(app.close().await?.disposed, ["Resource"]);
    Ok(())
}

//! The admin listener, and Unix sockets.

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Client, Journal, Protocol, Served, eventually, journaled};

#[service]
struct Visits(#[init] std::sync::atomic::AtomicU32);

#[controller]
struct Public(Arc<Journal>);

#[controller("/", group = "public")]
impl Public {
    #[get("/same")]
    async fn same(&self, visits: Service<Visits>) -> &'static str {
        visits.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        "public"
    }

    #[get("/slow")]
    async fn slow(&self) -> &'static str {
        self.0.record("began");
        self.0.gate("go on").await;
        "done"
    }
}

#[service(group = "operators")]
struct Console(Arc<Visits>, Arc<Journal>);

#[controller]
struct Operators(Arc<Console>);

#[controller("/", group = "operators")]
impl Operators {
    #[get("/same")]
    async fn same(&self) -> String {
        format!("{:?} visits", self.0.0.0)
    }

    #[get("/drain")]
    async fn drain(&self) {
        self.0.1.record("began");
        self.0.1.gate("go on").await;
    }
}

fn with_admin(builder: AppBuilder) -> AppBuilder {
    builder.health().admin_address("127.0.0.1:0").admin_group("operators")
}

#[tokio::test]
async fn each_listener_serves_only_its_own_routes_and_both_drain() {
    for protocol in [Protocol::Http1, Protocol::Http2Tls] {
        let (served, journal) =
            Served::journaled(protocol, "public", |it| with_admin(it).prefix("/api")).await;
        let mut admin = Client::connect(served.admin_listening().await.unwrap(), protocol).await;
        assert_eq!(served.fetch("GET /api/same").await.1, "public");
        assert_eq!(admin.call("GET /same").await.text().await, "1 visits");
        assert_eq!(path_to!(served, Operators::same()).unwrap(), "/same");
        assert_eq!(path_to!(served, Public::same()).unwrap(), "/api/same");
        assert_eq!(admin.call("GET /health/live").await.text().await, "live");
        assert_eq!(admin.call("GET /api/slow").await.status(), 404);
        for line in ["GET /health/live", "GET /drain", "GET /api/drain", "GET /same"] {
            assert_eq!(served.fetch(line).await.0, 404, "{line}");
        }
        let reply = admin.begin("GET /drain").await;
        journal.expect("began").await;
        let closed = served.close();
        lily_tests::until("the drain", async || {
            Client::try_connect(served.address, protocol, 0).await.is_err()
        })
        .await;
        journal.record("go on");
        assert_eq!(reply.await.status(), 204);
        assert_eq!(eventually("shutdown", closed).await.unwrap().requests_finished, 1);
    }
}

#[lily::test]
async fn a_test_reaches_the_admin_listener_and_no_admin_route_falls_back_to_the_public_one()
-> Result<()> {
    let app = TestApp::start(with_admin(journaled("public").0)).await?;
    assert_eq!(app.get("/same").admin().await.text().await, "0 visits");
    assert_eq!(app.get("/same").await.text().await, "public");
    for (builder, expected) in [
        (journaled("public").0.admin_group("operators"), "the app has none"),
        (with_admin(journaled("public").0).admin_group("operator"), "nothing is in the group"),
        (with_admin(journaled("operators").0), "cannot be both"),
    ] {
        let error = builder.build().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_drains_replaces_only_a_dead_one_and_is_removed() -> Result<()> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("app.sock");
    let start = async || {
        let (builder, journal) = journaled("public");
        let address = format!("unix:{}", path.display());
        let app =
            builder.settings(|settings| settings.server.address = address).build().await.unwrap();
        let started = tokio::spawn(app.start_with_cancellation(CancellationToken::new()));
        let _ = app.listening().await;
        (app, journal, started)
    };
    std::fs::write(&path, "data")?;
    assert!(matches!(start().await.2.await?, Err(lily::StartError::Bind { .. })));
    assert_eq!(std::fs::read_to_string(&path)?, "data");
    std::fs::remove_file(&path)?;

    drop(std::os::unix::net::UnixListener::bind(&path)?);
    let (app, journal, started) = start().await;
    assert!(matches!(start().await.2.await?, Err(lily::StartError::Bind { .. })));
    let mut socket = tokio::net::UnixStream::connect(&path).await?;
    socket.write_all(b"GET /slow HTTP/1.1\r\nhost: a\r\n\r\n").await?;
    journal.expect("began").await;
    drop(app.close());
    lily_tests::until("the file to go", async || !path.exists()).await;
    journal.record("go on");
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await?;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("done"), "{reply}");
    drop(socket);
    Ok(started.await??)
}

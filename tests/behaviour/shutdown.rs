use std::time::Duration;

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, Protocol, Served, eventually, journaled, ms};
use tokio::time::{Instant, sleep};

macro_rules! disposed {
    ($($name:ident),*) => {$(
        impl ServiceTrait for $name {
            async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
                self.journal.record(concat!("end ", stringify!($name)));
                Ok(())
            }
        }
    )*};
}

disposed!(Repository, Pool, Transaction);

#[service(group = "shutdown")]
struct Repository {
    journal: Arc<Journal>,
    _pool: Arc<Pool>,
}

#[service(group = "shutdown")]
struct Pool {
    journal: Arc<Journal>,
}

#[service(scoped)]
struct Transaction {
    journal: Arc<Journal>,
    _repository: Arc<Repository>,
}

#[service(background, group = "shutdown")]
struct Worker(Arc<Journal>);

impl BackgroundService for Worker {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        cancellation.cancelled().await;
        self.0.record("end Worker");
        Ok(())
    }
}

#[controller]
struct Requests(Arc<Journal>);

#[controller("/", group = "shutdown")]
#[timeout("1h")]
impl Requests {
    #[get("/")]
    async fn quick(&self) {}

    #[post("/wait")]
    async fn wait(
        &self,
        cancellation: ExecutionCancellation,
        _: Service<Transaction>,
    ) -> Result<&'static str> {
        self.0.record("waiting");
        cancellation.run(self.0.gate("release")).await?;
        self.0.record("end request");
        Ok("finished")
    }

    #[post("/deaf")]
    async fn deaf(&self, _: Service<Transaction>) {
        let _work = self.0.on_drop("end request");
        self.0.record("waiting");
        std::future::pending().await
    }

    #[post("/partial")]
    async fn partial(&self, cancellation: ExecutionCancellation) -> String {
        self.0.record("waiting");
        cancellation.cancelled().await;
        format!("{:?}", cancellation.reason())
    }

    #[get("/medium")]
    async fn medium(&self, _: Service<Transaction>) -> Bytes {
        vec![b'x'; 1_000_000].into()
    }

    #[get("/large")]
    async fn large(&self) -> Bytes {
        vec![b'x'; 30_000_000].into()
    }
}

const ORDER: [&str; 5] = ["request", "Transaction", "Worker", "Repository", "Pool"];

#[tokio::test(flavor = "multi_thread")]
async fn a_running_request_finishes_before_background_services_and_singletons_end() {
    for protocol in Protocol::ALL {
        let (served, journal) = Served::journaled(protocol, "shutdown", |app| app).await;
        let (mut client, mut idle) = (served.client().await, served.client().await);
        idle.call("GET /").await;
        served.settled().await;
        let reply = client.begin("POST /wait").await;
        journal.expect("waiting").await;

        drop(served.close());
        assert!(!served.is_ready());
        idle.closed().await;
        journal.record("release");
        let reply = reply.await;
        assert_eq!(reply.header("connection"), (!protocol.is_http2()).then_some("close"));
        assert_eq!(reply.text().await, "finished");
        client.closed().await;

        let report = served.stop().await;
        assert_eq!(journal.with_prefix("end "), ORDER);
        assert_eq!((report.requests_finished, report.requests_cancelled), (1, 0));
        let lines: Vec<_> = report.to_string().lines().map(str::to_owned).collect();
        assert!(lines[0].starts_with("shutdown was clean and took "), "{report}");
        let rest = [
            "  requests: 1 finished, 0 cancelled",
            "  background services stopped: Worker",
            "  disposed: Repository, Pool",
        ];
        assert_eq!(lines[1..], rest);
    }
}

#[tokio::test]
async fn the_listener_closes_when_the_drain_begins() {
    let (served, journal) = Served::journaled(Protocol::Http1, "shutdown", |app| app).await;
    let (mut client, mut idle) = (served.client().await, served.client().await);
    idle.call("GET /").await;
    let reply = client.begin("POST /wait").await;
    journal.expect("waiting").await;
    drop(served.close());
    idle.closed().await;
    assert!(tokio::net::TcpStream::connect(served.address).await.is_err());
    journal.record("release");
    reply.await;
    served.stop().await;
}

#[tokio::test]
async fn a_download_that_is_under_way_is_finished() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "shutdown", |app| app).await;
        let mut client = served.client().await;
        let reply = client.call("GET /large").await;
        let (report, text) = tokio::join!(served.stop(), reply.text());
        assert_eq!((report.requests_finished, text.len()), (1, 30_000_000));
    }
}

#[tokio::test]
async fn requests_that_outlast_the_drain_are_cancelled_which_is_no_failure() {
    let test = async |protocol| {
        let (served, journal) = Served::journaled(protocol, "shutdown", |app| {
            app.settings(|s| s.shutdown.timeout = ms(4000))
        })
        .await;
        let mut clients = [served.client().await, served.client().await, served.client().await];
        let obedient = clients[0].begin("POST /wait").await;
        let deaf = clients[1].begin("POST /deaf").await;
        let partial = clients[2].begin("POST /partial").await;
        journal.expect_times("waiting", 3).await;

        let report = served.stop().await;
        obedient.await.problem(503).await;
        deaf.await.problem(503).await;
        assert_eq!(partial.await.text().await, "Some(Shutdown)");
        assert_eq!((report.requests_finished, report.requests_cancelled), (0, 3));
        assert_eq!(journal.with_prefix("end ")[1..], ORDER);
    };
    futures_util::future::join_all(Protocol::ALL.map(test)).await;
}

#[lily::test]
async fn the_delay_serves_on_and_the_steps_share_what_it_leaves() {
    let (builder, journal) = journaled("shutdown");
    let app = TestApp::start(builder.settings(|s| s.shutdown.delay = Duration::from_secs(5)))
        .await
        .unwrap();
    let began = Instant::now();
    app.begin_shutdown().await;
    assert!(!app.is_ready());

    sleep(ms(4900)).await;
    assert_eq!(app.get("/").await.status(), 204);
    let (obedient, deaf) = (app.post("/wait").send().await, app.post("/deaf").send().await);
    assert_eq!(obedient.response().await.status(), 503);
    assert_eq!(began.elapsed().as_millis() / 10, 1500);
    assert_eq!(deaf.response().await.status(), 503);
    assert_eq!(began.elapsed().as_millis() / 10, 1550);
    app.close().await.unwrap();
    assert_eq!(journal.with_prefix("end ")[1..], ORDER);
}

#[lily::test]
async fn a_cooperation_window_takes_at_most_half_of_what_its_step_has_left() {
    let builder = journaled("shutdown")
        .0
        .settings(|s| (s.shutdown.timeout, s.request.cooperation) = (ms(20_000), ms(60_000)));
    let app = TestApp::start(builder).await.unwrap();
    let call = app.post("/deaf").send().await;
    let (closing, began) = (app.close(), Instant::now());
    assert_eq!(call.response().await.status(), 503);
    assert_eq!(began.elapsed().as_millis() / 10, 1150);
    closing.await.unwrap();
}

#[lily::test]
async fn an_idle_app_closes_without_waiting() {
    let app = TestApp::start(journaled("shutdown").0).await.unwrap();
    app.get("/").await;
    assert!(app.close().await.unwrap().elapsed < ms(10));
}

#[tokio::test(flavor = "multi_thread")]
async fn many_closes_share_one_shutdown_and_dropping_one_stops_nothing() {
    let (served, journal) = Served::journaled(Protocol::Http1, "shutdown", |app| app).await;
    let mut client = served.client().await;
    let reply = client.begin("POST /wait").await;
    journal.expect("waiting").await;

    tokio::spawn(served.close()).abort();
    let close = |app: App| tokio::spawn(async move { app.close().await.unwrap() });
    let closes: Vec<_> = (0..100).map(|_| close(App::clone(&served))).collect();
    journal.record("release");
    reply.await;
    let first = served.stop().await;
    for close in closes {
        assert_eq!(eventually("a close", close).await.unwrap(), first);
    }
    assert_eq!(journal.with_prefix("end "), ORDER);
}

#[lily::test]
async fn a_later_close_opens_no_new_budget() {
    let app = TestApp::start(journaled("shutdown").0).await.unwrap();
    let (call, began) = (app.post("/wait").send().await, Instant::now());
    app.begin_shutdown().await;
    sleep(Duration::from_secs(10)).await;
    let closing = app.close();
    assert_eq!(call.response().await.status(), 503);
    assert_eq!(began.elapsed().as_millis() / 10, 1250);
    closing.await.unwrap();
}

#[tokio::test]
async fn a_client_that_is_far_behind_still_gets_the_end_of_its_download() {
    let (served, journal) = Served::journaled(Protocol::Http2, "shutdown", |app| {
        app.settings(|s| s.request.cooperation = ms(10))
    })
    .await;
    let mut raw = served.raw().await;
    // The preface, windows of 1 GiB, and GET /medium: all of it fits into the kernel, unread.
    raw.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\x40\0\0\0\0\0\x04\x08\0\0\0\0\0\x40\0\0\0").await;
    raw.send(b"\0\0\x0e\x01\x05\0\0\0\x01\x82\x86\x04\x07/medium\x01\x01a").await;
    journal.expect("end Transaction").await;
    let closing = served.close();
    let other = Served::start(Protocol::Http1, journaled("limits").0).await;
    assert_eq!(other.fetch("GET /slow").await.0, 204);
    // A late window update, which a closed socket would answer with a reset.
    let (text, was_orderly) = raw.send(b"\0\0\x04\x08\0\0\0\0\0\0\0\0\x01").await.rest().await;
    assert!(was_orderly && text.matches('x').count() >= 1_000_000);
    drop(raw);
    closing.await.unwrap();
    other.stop().await;
}

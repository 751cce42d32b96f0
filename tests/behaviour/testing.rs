use std::sync::atomic::{AtomicUsize, Ordering};

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, journaled};

trait Named: Send + Sync {
    fn name(&self) -> String;
}

struct Fake(usize);

impl Named for Fake {
    fn name(&self) -> String {
        format!("fake{}", self.0)
    }
}

macro_rules! real_services {
    ($($service:ident as $interface:ident: $($lifetime:ident)?),*) => {$(
        trait $interface: Named {}
        impl $interface for Fake {}
        impl $interface for $service {}

        #[service($($lifetime,)? provides = dyn $interface)]
        struct $service;

        impl Named for $service {
            fn name(&self) -> String {
                "real".to_owned()
            }
        }
    )*};
}

real_services!(RealClock as Clock:, RealCart as Cart: scoped, RealStamp as Stamp: transient);

#[controller]
struct Shop {
    clock: Arc<dyn Clock>,
    journal: Arc<Journal>,
}

#[controller("/", group = "testing")]
impl Shop {
    #[get("/names")]
    async fn names(
        &self,
        a: Service<dyn Cart>,
        b: Service<dyn Cart>,
        c: Service<dyn Stamp>,
        d: Service<dyn Stamp>,
    ) -> Json<[String; 5]> {
        Json([self.clock.name(), a.name(), b.name(), c.name(), d.name()])
    }

    #[put("/double")]
    async fn double(&self, Json(number): Json<u32>, request: &Request) -> String {
        format!("{} {:?}", number * 2, request.headers()["x-unit"])
    }

    #[get("/version")]
    async fn version(&self, request: &Request) -> String {
        format!("{:?} {} {}", request.version(), request.host().unwrap(), request.uri())
    }

    #[get("/socket")]
    async fn socket(
        &self,
        mut upgrade: WebSocketUpgrade,
        signal: ExecutionCancellation,
    ) -> Response {
        let journal = Arc::clone(&self.journal);
        upgrade.choose_protocol(["echo"]);
        upgrade.accept(async move |mut socket| {
            while let Some(message) = socket.recv().await {
                socket.send(message).await?;
            }
            journal.record(format_args!("{:?}", signal.reason().unwrap()));
            Ok(())
        })
    }

    #[get("/endless")]
    async fn endless(&self) -> Streaming {
        let journal = Arc::clone(&self.journal);
        Streaming::new(futures_util::stream::repeat_with(move || {
            journal.record("chunk");
            Ok::<_, Error>(Bytes::from_static(&[0; 32 * 1024]))
        }))
    }

    #[get("/wait")]
    async fn wait(&self, cancellation: ExecutionCancellation) {
        let _work = self.journal.on_drop("dropped");
        cancellation.cancelled().await;
        self.journal.record(format_args!("{:?}", cancellation.reason().unwrap()));
        std::future::pending().await
    }
}

fn numbered() -> impl Fn() -> Arc<Fake> + Send + Sync {
    let next = AtomicUsize::new(0);
    move || Arc::new(Fake(next.fetch_add(1, Ordering::Relaxed)))
}

#[lily::test]
async fn requests_go_through_the_real_pipeline() -> Result<()> {
    let app = TestApp::start(journaled("testing").0).await?;
    assert_eq!(app.get("/names").await.json::<Vec<String>>().await, ["real"; 5]);
    assert_eq!(app.put("/double").header("x-unit", "kg").json(&21).await.text().await, "42 \"kg\"");
    assert_eq!(app.put("/double").body("21").await.status(), 415);
    assert_eq!(app.delete("/double").await.headers()["allow"], "OPTIONS, PUT");
    app.close().await?;
    Ok(())
}

#[lily::test]
async fn a_fake_keeps_the_lifetime_of_the_service_that_it_replaces() -> Result<()> {
    let (clocks, carts, stamps) = (numbered(), numbered(), numbered());
    let builder = journaled("testing").0.replace::<dyn Clock>(move || clocks());
    let builder =
        builder.replace::<dyn Cart>(move || carts()).replace::<dyn Stamp>(move || stamps());
    let app = TestApp::start(builder).await?;
    for expected in ["fake0 fake0 fake0 fake0 fake1", "fake0 fake1 fake1 fake2 fake3"] {
        assert_eq!(app.get("/names").await.json::<Vec<String>>().await.join(" "), expected);
    }
    app.close().await?;
    Ok(())
}

#[lily::test]
async fn a_test_chooses_the_moment_of_the_deadline_the_disconnect_and_the_shutdown() -> Result<()> {
    let (builder, journal) = journaled("testing");
    let app = TestApp::start(builder).await?;

    let call = app.get("/wait").send().await;
    assert_eq!((app.in_flight(), journal.events().len()), (1, 0));
    call.pass_deadline().await;
    assert_eq!(journal.events(), ["DeadlineExceeded"]);
    assert_eq!(call.response().await.status(), 504);

    app.get("/wait").send().await.disconnect().await;
    assert_eq!(journal.events()[2..], ["ClientDisconnected"]);
    app.idle().await;
    assert_eq!(journal.count("dropped"), 2);

    let call = app.get("/wait").send().await;
    app.begin_shutdown().await;
    assert_eq!(journal.events().len(), 4);
    assert_eq!(call.response().await.status(), 503);
    assert_eq!(app.close().await?.requests_cancelled, 1);
    Ok(())
}

#[lily::test]
async fn a_request_can_go_over_http1() -> Result<()> {
    let (builder, journal) = journaled("testing");
    let app = TestApp::start(builder).await?;
    assert_eq!(app.get("/version?a").await.text().await, "HTTP/2.0 localhost /version?a");
    assert_eq!(app.get("/version?a").http1().await.text().await, "HTTP/1.1 localhost /version?a");
    let named = app.get("/version").http1().header("host", "shop.example");
    assert_eq!(named.await.text().await, "HTTP/1.1 shop.example /version");
    for named in
        [app.get("/version").header("host", "shop.example"), app.get("http://shop.example/version")]
    {
        assert_eq!(named.await.text().await, "HTTP/2.0 shop.example /version");
    }
    let doubled = app.put("/double").http1().header("x-unit", "kg").json(&21);
    assert_eq!(doubled.await.text().await, "42 \"kg\"");

    let call = app.get("/wait").http1().send().await;
    call.pass_deadline().await;
    assert_eq!(call.response().await.status(), 504);
    app.get("/wait").http1().send().await.disconnect().await;
    assert_eq!(journal.events(), ["DeadlineExceeded", "dropped", "ClientDisconnected"]);

    let mut stalled = app.get("/endless").http1().await;
    app.idle().await;
    assert!(journal.count("chunk") < 32, "an unread body was still produced");
    let end = loop {
        match stalled.chunk().await {
            Ok(Some(_)) => {}
            end => break end,
        }
    };
    assert!(end.unwrap_err().to_string().contains("the response was cut"));
    app.close().await?;
    Ok(())
}

#[lily::test]
async fn a_test_opens_a_websocket() -> Result<()> {
    let (builder, journal) = journaled("testing");
    let app = TestApp::start(builder).await?;
    let foreign = app.get("/socket").header("origin", "https://other.example");
    assert_eq!(foreign.websocket().await.unwrap_err().status(), 403);

    let open = async || {
        app.get("/socket").header("sec-websocket-protocol", "echo").websocket().await.unwrap()
    };
    let mut socket = open().await;
    assert_eq!(socket.headers()["sec-websocket-protocol"], "echo");
    for message in [Message::from("hello"), Bytes::from(vec![7; 300_000]).into()] {
        socket.send(message.clone()).await;
        assert_eq!(socket.recv().await, Some(message));
    }
    socket.close().await;
    open().await.disconnect().await;
    assert_eq!(journal.events(), ["ClientDisconnected"; 2]);

    let mut socket = open().await;
    app.begin_shutdown().await;
    assert_eq!((socket.recv().await, socket.close_code()), (None, Some(1001)));
    assert!(app.close().await?.is_clean());
    Ok(())
}

mod one_controller {
    use super::*;

    #[service(group = "one")]
    struct Prices;

    #[service(group = "one")]
    struct Database {
        _absent: Arc<dyn Named>,
    }

    #[service(background, group = "one")]
    struct Mailer {
        _database: Arc<Database>,
    }

    impl BackgroundService for Mailer {
        async fn run(&self, _: ExecutionCancellation) -> Result<()> {
            Ok(())
        }
    }

    #[controller]
    struct Catalogue {
        _prices: Arc<Prices>,
    }

    #[controller("/catalogue", group = "one")]
    impl Catalogue {
        #[get("/")]
        async fn list(&self) {}
    }

    #[controller]
    struct Orders;

    #[controller("/orders", group = "one")]
    impl Orders {
        #[get("/")]
        async fn list(&self, _: Service<Database>) {}
    }

    #[lily::test]
    async fn only_what_the_controller_reaches_is_built() -> Result<()> {
        let builder = || lily_tests::app("one");
        let app = TestApp::start(builder().only::<Catalogue>()).await?;
        assert_eq!(app.get("/catalogue").await.status(), 204);
        assert_eq!(app.get("/orders").await.status(), 404);
        assert!(app.container().get::<Mailer>().is_err());
        app.close().await?;

        for unbuildable in [builder(), builder().only::<Catalogue>().only::<Orders>()] {
            let error = TestApp::start(unbuildable).await.unwrap_err().to_string();
            assert!(error.contains("Named"), "{error}");
        }
        let error = TestApp::start(builder().only::<Prices>()).await.unwrap_err().to_string();
        assert!(error.contains("Prices") && error.contains("controller"), "{error}");
        Ok(())
    }
}

#[lily::test]
async fn a_guard_and_an_extractor_are_tested_without_an_app() -> Result<()> {
    use lily::FromRequest;

    let head = |target: &str| {
        lily::http::Request::post(target).header("content-type", "application/json").body("[1, 2]")
    };
    let builder =
        Request::builder(head("https://shop.example/shops/a%20b")?).route("/shops/{name}");
    let builder = builder.peer("192.0.2.1:5000".parse()?).instance::<dyn Named>(Arc::new(Fake(1)));
    let mut request = builder.build().await?;
    assert_eq!(
        (request.route(), request.param("name").as_deref()),
        (Some("/shops/{name}"), Some("a b"))
    );
    assert_eq!((request.host(), request.uri().host()), (Some("shop.example"), None));
    assert_eq!(request.client_ip().to_string(), "192.0.2.1");
    assert_eq!(Service::<dyn Named>::from_request(&mut request).await?.name(), "fake1");
    assert_eq!(Json::<Vec<u8>>::from_request(&mut request).await?.0, [1, 2]);
    assert_eq!(request.body_stream()?.chunk().await?.unwrap(), "[1, 2]");
    assert_eq!(request.bytes().await?, "[1, 2]");
    let guard = RequireRole::new("clerk");
    let refusal = guard.can_activate(&mut request, ExecutionCancellation::never());
    assert_eq!(refusal.await.unwrap_err().status(), 401);

    let limited = Request::builder(head("/")?).settings(|it| it.request.body_limit = 3);
    assert_eq!(limited.build().await?.bytes().await.unwrap_err().status(), 413);
    assert!(Request::builder(head("/other")?).route("/shops/{name}").build().await.is_err());
    Ok(())
}

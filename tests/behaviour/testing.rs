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

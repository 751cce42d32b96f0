use std::sync::atomic::{AtomicUsize, Ordering};

use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, journaled};

struct Tenant(&'static str);

#[service]
struct Counter(#[init] AtomicUsize);

struct Connection {
    number: usize,
    journal: Arc<Journal>,
}

#[service(scoped)]
impl Connection {
    async fn new(counter: Arc<Counter>, journal: Arc<Journal>) -> Self {
        // Lets a second asker in while this one is being made.
        tokio::task::yield_now().await;
        Self { number: counter.0.fetch_add(1, Ordering::Relaxed), journal }
    }
}

impl ServiceTrait for Connection {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.journal.record(format_args!("dispose Connection {}", self.number));
        Ok(())
    }
}

#[service(scoped)]
struct Basket {
    connection: Arc<Connection>,
    tenant: Local<Tenant>,
    cancellation: ExecutionCancellation,
}

impl ServiceTrait for Basket {
    async fn initialize(&self) -> Result<()> {
        if self.tenant.0 == "banned" { Err(Error::forbidden("Banned.")) } else { Ok(()) }
    }

    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        let journal = &self.connection.journal;
        journal.record("disposing");
        if self.tenant.0 == "slow" {
            journal.gate("go on").await;
        }
        journal.record("dispose Basket");
        Ok(())
    }
}

#[guard(sets = Tenant)]
struct FindTenant(Scoped<Connection>);

impl Guard for FindTenant {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let (first, second) = tokio::try_join!(self.0.get(request), self.0.get(request))?;
        assert!(Arc::ptr_eq(&first, &second));
        let tenant = Tenant(request.param("tenant").unwrap().into_owned().leak());
        request.local_mut().insert(tenant);
        Ok(())
    }
}

#[service(group = "scopes")]
struct Jobs {
    basket: Scoped<Basket>,
}

#[controller]
struct Shop;

#[controller("/{tenant}", group = "scopes")]
#[guard(FindTenant)]
impl Shop {
    #[get("/")]
    async fn show(&self, basket: Service<Basket>, connection: Service<Connection>) -> String {
        assert!(basket.cancellation.remaining().is_some());
        format!("{} {} {}", basket.tenant.0, basket.connection.number, connection.number)
    }
}

#[tokio::test]
async fn a_request_has_one_of_each_scoped_service_disposed_last_created_first() {
    for protocol in Protocol::ALL {
        let (served, journal) = Served::journaled(protocol, "scopes", |app| app).await;
        let mut client = served.client().await;
        for expected in ["acme 0 0", "acme 1 1"] {
            assert_eq!(client.call("GET /acme").await.text().await, expected);
            served.settled().await;
        }
        assert_eq!(
            journal.with_prefix("dispose "),
            ["Basket", "Connection 0", "Basket", "Connection 1"]
        );
        served.stop().await;
    }
}

#[tokio::test]
async fn a_scoped_service_whose_initialize_fails_is_still_disposed() {
    let (served, journal) = Served::journaled(Protocol::Http1, "scopes", |app| app).await;
    assert_eq!(served.fetch("GET /banned").await.0, 403);
    served.settled().await;
    assert_eq!(journal.with_prefix("dispose "), ["Basket", "Connection 0"]);
    served.stop().await;
}

#[tokio::test]
async fn the_client_does_not_wait_for_cleanup_but_the_request_is_in_flight_until_it_ends() {
    for protocol in Protocol::ALL {
        let (served, journal) = Served::journaled(protocol, "scopes", |app| app).await;
        let mut client = served.client().await;
        assert_eq!(client.call("GET /slow").await.text().await, "slow 0 0");
        journal.expect("disposing").await;
        assert_eq!(served.in_flight(), 1);
        assert_eq!(client.call("GET /acme").await.text().await, "acme 1 1");
        journal.record("go on");
        served.settled().await;
        assert_eq!(journal.count("dispose Connection 0"), 1);
        served.stop().await;
    }
}

async fn jobs() -> (App, Arc<Jobs>, Arc<Journal>) {
    let (builder, journal) = journaled("scopes");
    let app = builder.build().await.unwrap();
    (app.clone(), app.container().get().unwrap(), journal)
}

#[tokio::test]
async fn a_jobs_scope_is_disposed_before_run_returns() {
    let (app, jobs, journal) = jobs().await;
    let never = ExecutionCancellation::never();
    let tenant = jobs
        .basket
        .with_local(Tenant("acme"))
        .run(&never, async |basket| Ok(basket.tenant.0))
        .await;
    assert_eq!(tenant.unwrap(), "acme");
    assert_eq!(journal.with_prefix("dispose "), ["Basket", "Connection 0"]);

    let error = jobs.basket.run(&never, async |_| Ok(())).await.unwrap_err();
    assert!(error.to_string().contains("`Local<Tenant>`"), "{error}");
    assert_eq!(journal.count("dispose Connection 1"), 1);

    app.close().await.unwrap();
    let error = jobs.basket.run(&never, async |_| Ok(())).await.unwrap_err();
    assert!(error.to_string().contains("closed"), "{error}");
}

#[tokio::test]
async fn a_dropped_jobs_scope_is_disposed_and_shutdown_waits_for_it() {
    let (app, jobs, journal) = jobs().await;
    let inside = journal.clone();
    let job = tokio::spawn(async move {
        let work = async |_| {
            inside.record("working");
            std::future::pending::<Result<()>>().await
        };
        jobs.basket.with_local(Tenant("slow")).run(&ExecutionCancellation::never(), work).await
    });
    journal.expect("working").await;
    job.abort();
    journal.expect("disposing").await;
    let closing = app.close();
    tokio::task::yield_now().await;
    journal.record("go on");
    closing.await.unwrap();
    assert_eq!(journal.with_prefix("dispose "), ["Basket", "Connection 0"]);
}

/// Closes a ring through `Scoped`, which is no cycle: the handle makes its service later.
#[service(group = "ring")]
struct Outbox(Scoped<Sender>);

#[service(scoped)]
struct Sender(Arc<Outbox>);

#[tokio::test]
async fn a_scoped_service_may_depend_on_the_singleton_that_opens_its_scope() {
    let container = Container::builder().group("ring").build().await.unwrap();
    let outbox = container.get::<Outbox>().unwrap();
    let is_same = async |sender: Arc<Sender>| Ok(Arc::ptr_eq(&sender.0, &outbox));
    assert!(outbox.0.run(&ExecutionCancellation::never(), is_same).await.unwrap());
    container.close().await.unwrap();
}

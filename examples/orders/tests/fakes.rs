//! The service's own tests. They need no server: each store is faked, and the clock is paused.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use lily::jwt::{JwtConfig, Tokens};
use lily::mongodb::bson::oid::ObjectId;
use lily::prelude::*;
use lily::testing::{TestApp, TestRequest};
use orders::audit::AuditTrail;
use orders::auth::{Accounts, User};
use orders::events::{Bell, EventLog, OrderEvent, Warehouse};
use orders::orders::{Line, Order, OrderCache, OrderStore};
use serde_json::{Value, json};

/// Every store, in memory.
#[derive(Default)]
struct Fake {
    /// Each with its tenant and its key.
    orders: Mutex<Vec<(String, String, Order)>>,
    cached: Mutex<Vec<(String, Order)>>,
    outcomes: Mutex<Vec<String>>,
    reads: AtomicUsize,
    is_stuck: AtomicBool,
}

#[async_trait]
impl OrderStore for Fake {
    async fn place(
        &self,
        tenant: &str,
        key: &str,
        lines: &[Line],
        _: &ExecutionCancellation,
    ) -> Result<Order> {
        if self.is_stuck.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        let mut orders = self.orders.lock().unwrap();
        if let Some((.., earlier)) =
            orders.iter().find(|stored| stored.0 == tenant && stored.1 == key)
        {
            return Ok(earlier.clone());
        }
        let order =
            Order { id: orders.len() as i64 + 1, lines: lines.to_vec(), is_cancelled: false };
        orders.push((tenant.to_owned(), key.to_owned(), order.clone()));
        Ok(order)
    }

    async fn find(
        &self,
        tenant: &str,
        id: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<Order>> {
        self.reads.fetch_add(1, Relaxed);
        Ok(self
            .list(tenant, i64::MAX, cancellation)
            .await?
            .into_iter()
            .find(|order| order.id == id))
    }

    async fn list(
        &self,
        tenant: &str,
        before: i64,
        _: &ExecutionCancellation,
    ) -> Result<Vec<Order>> {
        let orders = self.orders.lock().unwrap();
        let own = orders.iter().rev().filter(|stored| stored.0 == tenant && stored.2.id < before);
        Ok(own.map(|stored| stored.2.clone()).collect())
    }

    async fn cancel(
        &self,
        tenant: &str,
        id: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<Order>> {
        let order = OrderStore::find(self, tenant, id, cancellation).await?;
        Ok(order.map(|order| Order { is_cancelled: true, ..order }))
    }
}

#[async_trait]
impl OrderCache for Fake {
    async fn get(&self, tenant: &str, id: i64, _: &CancellationToken) -> Option<Order> {
        let cached = self.cached.lock().unwrap();
        cached
            .iter()
            .rfind(|(owner, order)| owner == tenant && order.id == id)
            .map(|kept| kept.1.clone())
    }

    async fn put(&self, tenant: &str, order: &Order, _: &CancellationToken) {
        self.cached.lock().unwrap().push((tenant.to_owned(), order.clone()));
    }
}

#[async_trait]
impl AuditTrail for Fake {
    async fn open(&self, _: ObjectId, _: &User, _: String, _: &CancellationToken) -> Result<()> {
        Ok(())
    }

    async fn close(&self, _: ObjectId, outcome: String, _: &CancellationToken) -> Result<()> {
        self.outcomes.lock().unwrap().push(outcome);
        Ok(())
    }
}

#[async_trait]
impl Accounts for Fake {
    async fn find(&self, name: &str, _: &ExecutionCancellation) -> Result<Option<(User, String)>> {
        Ok((name == "ada").then_some((user("acme", &[]), orders::auth::hash("open sesame")?)))
    }

    async fn add(&self, _: &User, _: &str, _: &ExecutionCancellation) -> Result<()> {
        Err(Error::internal("no route adds users"))
    }
}

#[async_trait]
impl EventLog for Fake {
    async fn last(&self, _: &str, _: &ExecutionCancellation) -> Result<i64> {
        Ok(0)
    }

    async fn after(&self, _: &str, _: i64, _: &ExecutionCancellation) -> Result<Vec<OrderEvent>> {
        Ok(Vec::new())
    }

    async fn watch(&self, _: &Bell, cancellation: &ExecutionCancellation) -> Result<()> {
        Ok(cancellation.run(std::future::pending()).await?)
    }

    async fn relay(
        &self,
        warehouse: &dyn Warehouse,
        cancellation: &ExecutionCancellation,
    ) -> Result<usize> {
        warehouse.send(&[], &cancellation.bridge()).await.map(|()| 0)
    }
}

#[async_trait]
impl Warehouse for Fake {
    async fn send(&self, _: &[OrderEvent], _: &CancellationToken) -> Result<()> {
        Err(Error::internal("the warehouse is down, which must stop nothing else"))
    }
}

fn user(tenant: &str, roles: &[&str]) -> User {
    let roles = roles.iter().map(|role| (*role).to_owned()).collect();
    User { name: format!("someone at {tenant}"), tenant: tenant.to_owned(), roles }
}

struct Fixture {
    app: TestApp,
    fake: Arc<Fake>,
}

impl Fixture {
    async fn start() -> Self {
        let fake = Arc::new(Fake::default());
        let jwt =
            JwtConfig::new("orders", "orders").with_secret("a secret that serves only these tests");
        let builder = orders::app()
            .instance(Arc::new(jwt))
            .instance::<dyn OrderStore>(fake.clone())
            .instance::<dyn OrderCache>(fake.clone())
            .instance::<dyn AuditTrail>(fake.clone())
            .instance::<dyn Accounts>(fake.clone())
            .instance::<dyn EventLog>(fake.clone())
            .instance::<dyn Warehouse>(fake.clone());
        Self { app: TestApp::start(builder).await.unwrap(), fake }
    }

    fn request(&self, user: &User, line: &str) -> TestRequest {
        let tokens: Arc<Tokens> = self.app.container().get().unwrap();
        let token = tokens.issue(user, Duration::from_secs(60)).unwrap();
        let (method, target) = line.split_once(' ').unwrap();
        self.app.request(method.parse().unwrap(), target).bearer(&token)
    }

    fn place(&self, user: &User, key: &str, quantity: i32) -> TestRequest {
        let order = json!({ "lines": [{ "sku": "TEA-1", "quantity": quantity }] });
        self.request(user, "POST /orders").header("idempotency-key", key).json(&order)
    }
}

#[lily::test]
async fn only_signing_in_and_the_probes_need_no_token() {
    let Fixture { app, .. } = Fixture::start().await;
    assert_eq!(app.get("/orders").await.status(), 401);
    assert_eq!(app.get("/events").await.status(), 401);
    assert_eq!(app.get("/health/ready").await.status(), 200);

    let sign_in =
        |name, password| app.post("/sessions").json(&json!({ "name": name, "password": password }));
    assert_eq!(sign_in("ada", "guess").await.status(), 401);
    assert_eq!(sign_in("eve", "open sesame").await.status(), 401);
    let session: Value = sign_in("ada", "open sesame").await.json().await;
    let token = session["token"].as_str().unwrap();
    assert_eq!(app.get("/orders").bearer(token).await.status(), 200);
    assert!(app.close().await.unwrap().is_clean());
}

#[lily::test]
async fn an_order_is_checked_and_its_key_serves_no_other() {
    let (fixture, user) = (Fixture::start().await, user("acme", &[]));
    assert_eq!(fixture.place(&user, "first", 0).await.status(), 422);
    assert_eq!(fixture.place(&user, "not plain", 1).await.status(), 400);
    for _ in 0..2 {
        assert_eq!(fixture.place(&user, "first", 1).await.headers()["location"], "/orders/1");
    }
    assert_eq!(fixture.place(&user, "first", 2).await.status(), 409);
    fixture.app.idle().await;
    assert_eq!(*fixture.fake.outcomes.lock().unwrap(), ["422", "400", "201", "201", "409"]);
}

#[lily::test]
async fn an_order_is_cached_for_its_own_tenant_and_cancelled_by_its_clerks() {
    let fixture = Fixture::start().await;
    let (buyer, clerk, stranger) =
        (user("acme", &[]), user("acme", &["clerk"]), user("rival", &["clerk"]));
    fixture.place(&buyer, "first", 1).await;
    for _ in 0..2 {
        assert_eq!(fixture.request(&buyer, "GET /orders/1").await.status(), 200);
    }
    assert_eq!(fixture.fake.reads.load(Relaxed), 1);
    assert_eq!(fixture.request(&stranger, "GET /orders/1").await.status(), 404);

    for (user, status) in [(&stranger, 404), (&buyer, 403), (&clerk, 200)] {
        assert_eq!(fixture.request(user, "POST /orders/1/cancellation").await.status(), status);
    }
    assert!(fixture.request(&buyer, "GET /orders/1").await.json::<Order>().await.is_cancelled);
}

#[lily::test]
async fn a_request_that_is_dropped_at_its_deadline_is_still_audited() {
    let fixture = Fixture::start().await;
    fixture.fake.is_stuck.store(true, Relaxed);
    assert_eq!(fixture.place(&user("acme", &[]), "first", 1).await.status(), 504);
    fixture.app.idle().await;
    assert_eq!(*fixture.fake.outcomes.lock().unwrap(), ["interrupted: DeadlineExceeded"]);
}

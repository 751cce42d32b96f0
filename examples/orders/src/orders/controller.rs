use lily::metrics::{Counter, KeyValue, Metrics};
use lily::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::idempotency::IdempotencyKey;
use super::{Line, Order, OrderCache, OrderStore};
use crate::audit::Audit;
use crate::auth::User;

#[validated]
#[derive(Deserialize, JsonSchema)]
struct NewOrder {
    #[garde(length(min = 1, max = 100))]
    lines: Vec<Line>,
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    /// The last id of the page before.
    before: Option<i64>,
}

#[derive(Debug, thiserror::Error, Problem)]
enum PlaceError {
    /// The idempotency key was used before, for other lines.
    #[error("This idempotency key belongs to another order.")]
    #[problem(status = 409)]
    KeyReused,
    #[error(transparent)]
    Other(#[from] Error),
}

struct Lookups(Counter<u64>);

#[service]
impl Lookups {
    fn new(metrics: Arc<Metrics>) -> Result<Self> {
        metrics
            .counter("orders.cache.lookups", "Orders that were looked for in the cache")
            .map(Self)
    }
}

#[controller]
struct Orders {
    store: Arc<dyn OrderStore>,
    cache: Arc<dyn OrderCache>,
    lookups: Arc<Lookups>,
}

#[controller("/orders")]
#[body_limit("64KiB")]
impl Orders {
    /// Places an order.
    ///
    /// If no answer comes, or a 5xx, send it again with the same key: it is stored once.
    #[post("/")]
    #[middleware(Audit)]
    async fn place(
        &self,
        user: Local<User>,
        IdempotencyKey(key): IdempotencyKey,
        Json(new): Json<NewOrder>,
        request: &Request,
        cancellation: ExecutionCancellation,
    ) -> Result<Created<Order>, PlaceError> {
        let order = self.store.place(&user.tenant, &key, &new.lines, &cancellation).await?;
        if order.lines != new.lines {
            return Err(PlaceError::KeyReused);
        }
        Ok(Created::new(path_to!(request, Self::find(order.id))?, order))
    }

    /// Lists fifty orders, the newest first.
    #[get("/")]
    async fn list(
        &self,
        user: Local<User>,
        Query(page): Query<Page>,
        cancellation: ExecutionCancellation,
    ) -> Result<Json<Vec<Order>>> {
        self.store
            .list(&user.tenant, page.before.unwrap_or(i64::MAX), &cancellation)
            .await
            .map(Json)
    }

    /// Finds one order.
    #[get("/{id}")]
    async fn find(
        &self,
        id: i64,
        user: Local<User>,
        cancellation: ExecutionCancellation,
    ) -> Result<Option<Json<Order>>> {
        let token = cancellation.bridge();
        let cached = self.cache.get(&user.tenant, id, &token).await;
        self.lookups.0.add(1, &[KeyValue::new("hit", cached.is_some())]);
        if let Some(order) = cached {
            return Ok(Some(Json(order)));
        }
        let Some(order) = self.store.find(&user.tenant, id, &cancellation).await? else {
            return Ok(None);
        };
        self.cache.put(&user.tenant, &order, &token).await;
        Ok(Some(Json(order)))
    }

    /// Cancels an order. Doing so again changes nothing.
    #[post("/{id}/cancellation")]
    #[guard(RequireRole::new("clerk"))]
    #[middleware(Audit)]
    async fn cancel(
        &self,
        id: i64,
        user: Local<User>,
        cancellation: ExecutionCancellation,
    ) -> Result<Option<Json<Order>>> {
        let Some(order) = self.store.cancel(&user.tenant, id, &cancellation).await? else {
            return Ok(None);
        };
        self.cache.put(&user.tenant, &order, &cancellation.bridge()).await;
        Ok(Some(Json(order)))
    }
}

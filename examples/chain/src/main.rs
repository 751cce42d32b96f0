//! Three services in a row, under the first one's deadline. The argument says which to run.

use lily::prelude::*;
use lily::sqlx::{Pool, Postgres};
use lily::upstream::Upstream;
use serde::{Deserialize, Serialize};

/// How long the query at the far end is to take.
#[derive(Deserialize, Serialize)]
struct Effort {
    seconds: f64,
}

#[service(table = "reports", on_demand)]
struct ReportsClient(Arc<Upstream>);

#[controller]
struct Gateway(Arc<ReportsClient>);

#[controller("/report", group = "gateway")]
impl Gateway {
    #[get("/")]
    #[timeout("2s")]
    async fn show(
        &self,
        Query(effort): Query<Effort>,
        cancellation: ExecutionCancellation,
    ) -> Result<String> {
        self.0.post("/reports").json(&effort).send(&cancellation).await?.json()
    }

    /// The same through GETs alone, which a client's leaving cancels too.
    #[get("/latest")]
    async fn latest(
        &self,
        Query(effort): Query<Effort>,
        cancellation: ExecutionCancellation,
    ) -> Result<String> {
        self.0.get("/reports/latest").query(&effort).send(&cancellation).await?.json()
    }
}

#[service(table = "ledger", on_demand)]
struct LedgerClient(Arc<Upstream>);

#[controller]
struct Reports(Arc<LedgerClient>);

#[controller("/reports", group = "reports")]
impl Reports {
    /// A POST runs on when its caller leaves, so here it is the caller's deadline that ends it.
    #[post("/")]
    async fn write(
        &self,
        Json(effort): Json<Effort>,
        cancellation: ExecutionCancellation,
    ) -> Result<Json<String>> {
        self.latest(Query(effort), cancellation).await
    }

    #[get("/latest")]
    async fn latest(
        &self,
        Query(effort): Query<Effort>,
        cancellation: ExecutionCancellation,
    ) -> Result<Json<String>> {
        let total: i64 = self.0.get("/total").query(&effort).send(&cancellation).await?.json()?;
        Ok(Json(format!("The total is {total}.")))
    }
}

#[controller]
struct Ledger(Arc<Pool<Postgres>>);

#[controller("/total", group = "ledger")]
impl Ledger {
    #[get("/")]
    async fn total(
        &self,
        Query(effort): Query<Effort>,
        cancellation: ExecutionCancellation,
    ) -> Result<Json<i64>> {
        let sum = sqlx::query_scalar("SELECT sum(n) FROM pg_sleep($1), generate_series(1, 100) n")
            .bind(effort.seconds);
        Ok(Json(sum.fetch_one(self.0.executor(&cancellation)).await?))
    }
}

#[lily::main]
async fn main() -> Result<()> {
    let role = std::env::args().nth(1).ok_or("usage: chain gateway | reports | ledger")?;
    let builder = AppBuilder::from_config()
        .group(&role)
        .settings(|settings| settings.otlp.service_name = role);
    Ok(builder.build().await?.start().await?)
}

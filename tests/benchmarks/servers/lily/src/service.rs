//! The `service` app, with either driver.

use lily::jwt::Jwt;
use lily::metrics::PrometheusConfig;
use lily::postgres::Postgres;
use lily::prelude::*;
use lily::sqlx::Pool;
use workload::database::Account;
use workload::launch::Options;
use workload::service::{READ, Sale, View, WRITE};

use crate::features::{User, tokens};

pub fn configure(builder: AppBuilder, options: &Options) -> AppBuilder {
    let mut prometheus = PrometheusConfig::default();
    prometheus.path = "/metrics".to_owned();
    let builder = tokens(builder, options).instance(Arc::new(prometheus));
    builder.guard::<Jwt<User>>().settings(|settings| settings.log.access = true)
}

macro_rules! accounts {
    ($name:ident, $group:literal, $pool:ty) => {
        #[controller]
        struct $name(Arc<$pool>);

        #[controller("/accounts", group = $group)]
        impl $name {
            #[get("/{id}")]
            async fn read(
                &self,
                id: i32,
                Query(view): Query<View>,
                cancellation: ExecutionCancellation,
            ) -> Result<Json<Account>> {
                self.row(READ, id, view.limit, &cancellation).await.map(Json)
            }

            #[post("/{id}")]
            async fn write(
                &self,
                id: i32,
                Json(sale): Json<Sale>,
                cancellation: ExecutionCancellation,
            ) -> Result<Json<Account>> {
                self.row(WRITE, id, sale.cents, &cancellation).await.map(Json)
            }
        }
    };
}

accounts!(WithSqlx, "service-sqlx", Pool<sqlx::Postgres>);
accounts!(WithPostgres, "service-postgres", Postgres);

impl WithSqlx {
    async fn row(
        &self,
        sql: &'static str,
        id: i32,
        number: i32,
        cancellation: &ExecutionCancellation,
    ) -> Result<Account> {
        let (id, name) = sqlx::query_as(sql)
            .bind(id)
            .bind(number)
            .fetch_one(self.0.executor(cancellation))
            .await?;
        Ok(Account { id, name })
    }
}

impl WithPostgres {
    async fn row(
        &self,
        sql: &str,
        id: i32,
        number: i32,
        cancellation: &ExecutionCancellation,
    ) -> Result<Account> {
        let row = self.0.query_one(cancellation, sql, &[&id, &number]).await?;
        Ok(Account { id: row.get(0), name: row.get(1) })
    }
}

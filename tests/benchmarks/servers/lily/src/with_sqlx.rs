//! The `sqlx` app.

use lily::prelude::*;
use lily::sqlx::{Pool, Postgres, SqlxConfig, Transaction};
use workload::database::{Account, FIND, POOL_SIZE, SELL};

pub fn configure(builder: AppBuilder, url: String) -> AppBuilder {
    let mut config = SqlxConfig::new(url);
    config.pool_size = POOL_SIZE.try_into().unwrap();
    builder.group("sqlx").instance(Arc::new(config))
}

#[controller]
struct Accounts {
    db: Arc<Pool<Postgres>>,
}

#[controller("/accounts", group = "sqlx")]
impl Accounts {
    #[get("/{id}")]
    async fn find(&self, id: i32, cancellation: ExecutionCancellation) -> Result<Json<Account>> {
        let (id, name) =
            sqlx::query_as(FIND).bind(id).fetch_one(self.db.executor(&cancellation)).await?;
        Ok(Json(Account { id, name }))
    }

    #[post("/{id}")]
    async fn sell(
        &self,
        id: i32,
        transaction: Service<Transaction<Postgres>>,
    ) -> Result<Json<Account>> {
        let (id, name) = sqlx::query_as(FIND).bind(id).fetch_one(&*transaction).await?;
        sqlx::query(SELL).bind(id).execute(&*transaction).await?;
        Ok(Json(Account { id, name }))
    }
}

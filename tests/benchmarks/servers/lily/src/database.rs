//! The `database` app.

use lily::postgres::{Postgres, PostgresConfig};
use lily::prelude::*;
use workload::database::{Account, FIND, POOL_SIZE, SELL};

pub fn configure(builder: AppBuilder, url: String) -> AppBuilder {
    let mut config = PostgresConfig::new(url);
    config.pool_size = POOL_SIZE.try_into().unwrap();
    builder.group("database").instance(Arc::new(config))
}

#[controller]
struct Accounts {
    db: Arc<Postgres>,
}

#[controller("/accounts", group = "database")]
impl Accounts {
    #[get("/{id}")]
    async fn find(
        &self,
        id: i32,
        cancellation: ExecutionCancellation,
    ) -> Result<Option<Json<Account>>> {
        let row = self.db.query_opt(&cancellation, FIND, &[&id]).await?;
        Ok(row.map(|row| Json(Account { id: row.get(0), name: row.get(1) })))
    }

    #[post("/{id}")]
    async fn sell(&self, id: i32, cancellation: ExecutionCancellation) -> Result<Json<Account>> {
        self.db
            .transaction(&cancellation, async |db| {
                let row = db.query_one(FIND, &[&id]).await?;
                db.execute(SELL, &[&id]).await?;
                Ok(Json(Account { id: row.get(0), name: row.get(1) }))
            })
            .await
    }
}

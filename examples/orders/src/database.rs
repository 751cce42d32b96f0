use std::ops::Deref;

use lily::postgres::Postgres;
use lily::prelude::*;

/// PostgreSQL, with its schema up to date. To change that, add a file to `migrations`.
pub(crate) struct Database(Arc<Postgres>);

#[service(on_demand)]
impl Database {
    async fn new(postgres: Arc<Postgres>) -> Result<Self> {
        postgres.migrate(&sqlx::migrate!()).await?;
        Ok(Self(postgres))
    }
}

impl Deref for Database {
    type Target = Postgres;

    fn deref(&self) -> &Postgres {
        &self.0
    }
}

use std::ops::Deref;

use lily::postgres::{Connection, Postgres};
use lily::prelude::*;

/// Add to the end, and never change one that has run.
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/1_orders.sql"), include_str!("../migrations/2_events.sql")];

/// The advisory locks that make replicas take turns.
pub(crate) enum Lock {
    Migration = 1,
    Outbox,
}

/// PostgreSQL, with its schema up to date.
pub(crate) struct Database(Arc<Postgres>);

#[service(on_demand)]
impl Database {
    async fn new(postgres: Arc<Postgres>) -> Result<Self> {
        postgres.transaction(&ExecutionCancellation::never(), migrate).await?;
        Ok(Self(postgres))
    }
}

async fn migrate(db: &Connection) -> Result<()> {
    db.execute("SELECT pg_advisory_xact_lock($1)", &[&(Lock::Migration as i64)]).await?;
    db.batch_execute("CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)").await?;
    for (version, sql) in (1_i32..).zip(MIGRATIONS) {
        let record = "INSERT INTO migrations VALUES ($1) ON CONFLICT DO NOTHING";
        if db.execute(record, &[&version]).await? == 1 {
            db.batch_execute(sql).await?;
        }
    }
    Ok(())
}

impl Deref for Database {
    type Target = Postgres;

    fn deref(&self) -> &Postgres {
        &self.0
    }
}

//! Runs sqlx's embedded migrations on Lily's own pool, with the table that sqlx keeps.

use std::time::Instant;

use lily::{Error, ExecutionCancellation, Result};
use sqlx::migrate::{AppliedMigration, Migrator};

use super::{Connection, Postgres};
use crate::integrations::sql::Dialect;
use crate::integrations::sql::migrations::{LockWait, failure, file_name, pending};
use crate::integrations::sql::postgres::MIGRATION_LOCK;

enum Step {
    Locked,
    Applied,
    Done,
}

impl Postgres {
    /// Runs the migrations from `sqlx::migrate!()` that this database has not had. Replicas take turns. Needs the
    /// `migrations` feature.
    ///
    /// Each file is a transaction, unless it begins with `-- no-transaction`. Such a file holds one statement, and needs
    /// a pool of at least two.
    ///
    /// # Errors
    /// If a migration fails, was changed after it ran, or has the number of another. The error names its file.
    ///
    /// # Cancel safety
    /// Dropping the future stops the running migration. Those before it stay.
    pub async fn migrate(&self, migrator: &Migrator) -> Result<()> {
        let (never, mut wait) = (ExecutionCancellation::never(), LockWait::new());
        loop {
            match self.transaction(&never, async |db| self.apply_next(db, migrator).await).await? {
                Step::Locked => wait.pause().await?,
                Step::Applied => {}
                Step::Done => return Ok(()),
            }
        }
    }

    async fn apply_next(&self, db: &Connection, migrator: &Migrator) -> Result<Step> {
        // At a higher level, this transaction would keep a snapshot that `CREATE INDEX CONCURRENTLY` waits for.
        db.batch_execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        // The transaction's lock and not the session's, so that it also holds behind a pooler.
        let try_lock = format!("SELECT pg_try_advisory_xact_lock({MIGRATION_LOCK})");
        if !db.query_one(&try_lock, &[]).await?.get::<_, bool>(0) {
            return Ok(Step::Locked);
        }
        let table = &migrator.table_name;
        for schema in migrator.create_schemas.iter() {
            db.batch_execute(&format!("CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
        }
        if db.query_one("SELECT to_regclass($1) IS NULL", &[table]).await?.get(0) {
            let columns = "version bigint PRIMARY KEY, description text NOT NULL, \
                installed_on timestamptz NOT NULL DEFAULT now(), success boolean NOT NULL, \
                checksum bytea NOT NULL, execution_time bigint NOT NULL";
            db.batch_execute(&format!("CREATE TABLE {table} ({columns})")).await?;
        }
        let rows = db.query(&format!("SELECT version, checksum FROM {table}"), &[]).await?;
        let applied = rows.iter().map(|row| AppliedMigration {
            version: row.get(0),
            checksum: row.get::<_, Vec<u8>>(1).into(),
        });
        let Some(migration) = pending(migrator, &applied.collect::<Vec<_>>())?.into_iter().next()
        else {
            return Ok(Step::Done);
        };
        let (sql, began) = (migration.sql.as_str(), Instant::now());
        let result = if Dialect::Postgres.controls_transaction(sql, false) {
            Err(Error::internal(
                "it would commit or roll back, and so let go of the lock; leave that to Lily",
            ))
        } else if migration.no_tx && self.pool.server.monitor.size == Some(1) {
            Err(Error::internal("`-- no-transaction` needs a `pool_size` of at least 2"))
        } else if migration.no_tx {
            // This ends the last query's portal, whose snapshot `CREATE INDEX CONCURRENTLY` would wait for.
            db.batch_execute("SELECT").await?;
            self.execute(&ExecutionCancellation::never(), sql, &[]).await.map(drop)
        } else {
            db.batch_execute(sql).await.map_err(Into::into)
        };
        result.map_err(|error| failure(&migration, error))?;
        let nanoseconds = i64::try_from(began.elapsed().as_nanos())?;
        let record = format!("INSERT INTO {table} VALUES ($1, $2, now(), true, $3, $4)");
        let checksum = &*migration.checksum;
        db.execute(&record, &[&migration.version, &migration.description, &checksum, &nanoseconds])
            .await?;
        tracing::info!(file = file_name(&migration), "migrated");
        Ok(Step::Applied)
    }
}

//! Runs an app's migrations, one replica at a time.

use std::fmt;
use std::marker::PhantomData;

use lily::{Error, Result};
use sqlx::Connection;
use sqlx::migrate::{MigrateError, Migrator};

use super::server::Server;
use super::{Database, SqlxConfig};
use crate::integrations::sql::migrations::{LockWait, failure, file_name, pending};

/// An app's migrations, from a folder of SQL files that is embedded in the program.
///
/// Give it from a `#[service]` function. With `sqlx.migrate = true`, the [`Pool`](super::Pool) then runs them before anything can use it.
pub struct Migrations<DB>(Migrator, PhantomData<fn() -> DB>);

impl<DB: Database> Migrations<DB> {
    /// Takes what `sqlx::migrate!()` gives.
    pub fn new(migrator: Migrator) -> Self {
        Self(migrator, PhantomData)
    }

    /// Runs those that the database has not had, with no app around it, and gives their files' names. Replicas take turns.
    ///
    /// # Errors
    /// If the database cannot be opened. If a migration fails, was changed after it ran, or has the number of another;
    /// the error then names its file.
    ///
    /// # Cancel safety
    /// Dropping the future closes its connection. The server rolls the running migration back when that has ended, except
    /// for MySQL's changes to the schema.
    pub async fn run(&self, config: &SqlxConfig) -> Result<Vec<String>> {
        run(&Server::<DB>::reach(config).await?, &self.0).await
    }

    /// The migrations, if `build()` is to run them.
    pub(super) fn due<'a>(
        migrations: Option<&'a Self>,
        config: &SqlxConfig,
    ) -> Result<Option<&'a Self>> {
        match (migrations, config.migrate) {
            (Some(_), Some(true)) => Ok(migrations),
            (Some(_), None) => Err(Error::internal(
                "the app has `Migrations`, so this database's table needs `migrate = true` to run them at \
                 `build()`, or `migrate = false` if they are a step of their own or are for another database",
            )),
            (None, Some(true)) if config.test_database.is_none() => Err(Error::internal(format!(
                "`migrate` is true, but no service gives `Migrations` for {}",
                DB::NAME
            ))),
            _ => Ok(None),
        }
    }
}

impl<DB> fmt::Debug for Migrations<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(file_name)).finish()
    }
}

/// sqlx's own lock is not used: it takes none on SQLite, and MariaDB refuses the timeout with which it asks.
pub(super) async fn run<DB: Database>(
    server: &Server<DB>,
    migrator: &Migrator,
) -> Result<Vec<String>> {
    let (mut connection, mut wait) = (server.connect().await?, LockWait::new());
    let _lock = loop {
        match DB::try_lock_migrations(&mut connection, &server.options).await? {
            Some(lock) => break lock,
            None => wait.pause().await?,
        }
    };
    let (ledger, table) = (DB::ledger(&mut connection), &*migrator.table_name);
    for schema in migrator.create_schemas.iter() {
        ledger.create_schema_if_not_exists(schema).await?;
    }
    ledger.ensure_migrations_table(table).await?;
    if let Some(version) = ledger.dirty_version(table).await? {
        let file =
            migrator.iter().find(|it| it.version == version).map_or(version.to_string(), file_name);
        return Err(Error::internal(format!(
            "the migration `{file}` ran only in part; undo that part, and delete its row from `{table}`"
        )));
    }
    let pending = pending(migrator, &ledger.list_applied_migrations(table).await?)?;
    for migration in &pending {
        ledger.apply(table, migration).await.map_err(|error| match error {
            MigrateError::ExecuteMigration(error, _) => failure(migration, error),
            other => failure(migration, other),
        })?;
        tracing::info!(file = file_name(migration), "migrated");
    }
    let _ = connection.close().await;
    Ok(pending.iter().map(file_name).collect())
}

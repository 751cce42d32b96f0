//! PostgreSQL, MySQL and SQLite, through [`sqlx`]. Needs the feature `sqlx-postgres`, `sqlx-mysql` or `sqlx-sqlite`.

// With none of the three, there is nothing to call it on.
#![cfg_attr(
    not(any(feature = "sqlx-postgres", feature = "sqlx-mysql", feature = "sqlx-sqlite")),
    allow(dead_code)
)]

mod config;
mod connections;
mod drivers;
mod errors;
mod executor;
mod lease;
mod migrations;
mod server;
mod session;
mod transaction;

use std::fmt;
use std::sync::Arc;

pub use lily::database::CommitUnknown;
use lily::{CleanupCancellation, ExecutionCancellation, Result, ServiceTrait, Settings};
pub use sqlx;
#[cfg(feature = "sqlx-mysql")]
pub use sqlx::MySql;
#[cfg(feature = "sqlx-postgres")]
pub use sqlx::Postgres;
#[cfg(feature = "sqlx-sqlite")]
pub use sqlx::Sqlite;
use sqlx::migrate::Migrator;
use tokio_util::task::AbortOnDropHandle;

pub use self::config::SqlxConfig;
use self::connections::Connections;
pub use self::drivers::Database;
pub use self::errors::is_unique_violation;
pub use self::executor::Executor;
pub use self::migrations::Migrations;
use self::server::Server;
pub use self::transaction::Transaction;

/// A pool of connections to the database that `[sqlx]` names. It starts when something injects it.
///
/// When a call's cancellation signal fires or its future is dropped, its statement is stopped on the server and its
/// connection is closed.
///
/// ```
/// # #[cfg(feature = "sqlx-sqlite")] mod example {
/// use lily::prelude::*;
/// use lily::sqlx::{Pool, Sqlite};
///
/// #[service]
/// struct Stock {
///     db: Arc<Pool<Sqlite>>,
/// }
///
/// impl Stock {
///     async fn left(&self, sku: &str, cancellation: &ExecutionCancellation) -> Result<Option<i64>> {
///         let query = sqlx::query_scalar("SELECT count FROM stock WHERE sku = $1").bind(sku);
///         Ok(query.fetch_optional(self.db.executor(cancellation)).await?)
///     }
/// }
/// # }
/// ```
pub struct Pool<DB: Database> {
    connections: Arc<Connections<DB>>,
    reaper: AbortOnDropHandle<()>,
}

/// Registers the pool of each database by name, so that a [`Transaction`] finds it in an app that never names it.
macro_rules! services {
    ($($feature:literal => $name:ident: $database:ty,)*) => {$(
        #[cfg(feature = $feature)]
        #[lily::service(library)]
        async fn $name(
            config: Arc<SqlxConfig>,
            settings: Arc<Settings>,
            migrations: Option<Arc<Migrations<$database>>>,
        ) -> Result<Pool<$database>> {
            if let Some(migrations) = Migrations::due(migrations.as_deref(), &config)? {
                migrations.run(&config).await?;
            }
            Pool::new(&config, &settings).await
        }
    )*};
}

services! {
    "sqlx-mysql" => mysql: MySql,
    "sqlx-postgres" => postgres: Postgres,
    "sqlx-sqlite" => sqlite: Sqlite,
}

impl<DB: Database> Pool<DB> {
    /// Creates a pool, and runs no migrations. Lily does this for a pool that is injected. If you do, call `dispose`
    /// too.
    ///
    /// # Errors
    /// If the URL is wrong, or the database cannot be opened.
    ///
    /// # Cancel safety
    /// Cancel safe.
    pub async fn new(config: &SqlxConfig, settings: &Settings) -> Result<Self> {
        let connections = Connections::new(Server::reach(config).await?, settings);
        let reaper = tokio::spawn(connections::reap(Arc::downgrade(&connections)));
        Ok(Self { connections, reaper: AbortOnDropHandle::new(reaper) })
    }

    /// What sqlx's queries run on. Each takes a connection of its own, commits by itself, and ends with `cancellation`.
    pub fn executor(&self, cancellation: &ExecutionCancellation) -> Executor<DB> {
        Executor::new(Arc::clone(&self.connections), cancellation.clone())
    }

    /// Runs `work` in a transaction, which is committed before this returns `Ok`. It is for work that is not a
    /// request's or a job's whole; for that, inject [`Transaction`].
    ///
    /// # Errors
    /// The error of `work`, or as for [`Transaction`].
    ///
    /// # Cancel safety
    /// Dropping the future before the commit rolls the transaction back. A commit that has begun is never cancelled: it
    /// goes on in a task, which logs the outcome. See [`CommitUnknown`].
    pub async fn transaction<T>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(&Transaction<DB>) -> Result<T>,
    ) -> Result<T> {
        let transaction = Transaction::on(self, cancellation.clone());
        let value = cancellation.run(work(&transaction)).await??;
        transaction.complete_scope(true).await.map(|()| value)
    }

    /// Lends `work` one connection as an [`sqlx::Pool`], for SeaORM and other code that takes nothing else. Use it only in `work`, and not
    /// in a task that you spawn: any other use fails, and costs the connection.
    ///
    /// # Errors
    /// The error of `work`. 503 if no connection can be opened or the pool is overloaded. 504 or 503 if the signal
    /// fires. 500 if the connection breaks, or `work` leaves a transaction open.
    ///
    /// # Cancel safety
    /// Dropping the future, like the signal, drops `work` and stops its statement, which may have been committed.
    pub async fn with_pool<T>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(sqlx::Pool<DB>) -> Result<T>,
    ) -> Result<T> {
        let mut lease = self.connections.lease(cancellation, None).await?;
        let value = cancellation.run(lease.lend(work)).await??;
        // Not under the signal, since the work is done. Its waits are short.
        Box::pin(lease.confirm_committed()).await.map(|()| value)
    }

    /// Runs migrations on this pool's database, as [`Migrations::run`] does. It is for a second database.
    ///
    /// # Errors
    /// As for [`Migrations::run`].
    ///
    /// # Cancel safety
    /// As for [`Migrations::run`].
    pub async fn migrate(&self, migrator: &Migrator) -> Result<()> {
        migrations::run(&self.connections.server, migrator).await.map(drop)
    }
}

impl<DB: Database> ServiceTrait for Pool<DB> {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        let server = &self.connections.server;
        if server.config.readiness { cancellation.run(server.check()).await? } else { Ok(()) }
    }

    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        self.reaper.abort();
        Ok(cleanup.run(self.connections.close()).await?)
    }
}

impl<DB: Database> AsRef<Self> for Pool<DB> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<DB: Database> fmt::Debug for Pool<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.connections.server.name).finish()
    }
}

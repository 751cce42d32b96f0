//! PostgreSQL, through [`tokio_postgres`]. Needs the `postgres` feature.

mod commit;
mod config;
mod connection;
mod conninfo;
mod endpoint;
mod errors;
mod lease;
mod link;
mod listener;
mod messages;
#[cfg(feature = "migrations")]
mod migrations;
mod pool;
mod pooler;
mod protocol;
mod rows;
mod scripts;
mod server;
mod session;
mod tls;
mod transaction;
mod watchdog;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join;
pub use lily::database::CommitUnknown;
use lily::{CleanupCancellation, Error, ExecutionCancellation, Result, ServiceTrait, Settings};
use tokio::time::timeout;
use tokio_postgres::error::{DbError, SqlState};
pub use tokio_postgres::{self, Row};
use tokio_util::task::AbortOnDropHandle;

pub use self::config::PostgresConfig;
pub use self::connection::Connection;
use self::connection::{error_type, with_statement};
use self::lease::Lease;
pub use self::listener::Listener;
use self::pool::Pool;
use self::rows::Reading;
pub use self::rows::Rows;
pub use self::transaction::Transaction;
use crate::support::sync::lock;

/// How long the readiness check waits for a free connection before it judges by the connections in use.
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);

/// The values of a statement's `$1`, `$2` and so on.
pub type Parameters<'a> = &'a [&'a (dyn tokio_postgres::types::ToSql + Sync)];

/// Whether `error` comes from a row that a unique index or a primary key refused.
pub fn is_unique_violation(error: &Error) -> bool {
    error.downcast_ref::<DbError>().is_some_and(|error| *error.code() == SqlState::UNIQUE_VIOLATION)
}

macro_rules! one_statement {
    ($($(#[$doc:meta])* $name:ident -> $output:ty;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        /// 503 if no connection can be opened or the pool is overloaded. 504 or 503 if the cancellation signal fires.
        /// 500 if the statement fails or gives a number of rows that the method does not allow, but 400 for a NUL in
        /// text.
        ///
        /// # Cancel safety
        /// Dropping the future cancels the statement on the server and closes the connection. A write that is
        /// cancelled, by a drop or by the signal, may still have been committed. Use [`transaction`](Self::transaction)
        /// to know.
        pub async fn $name(
            &self,
            cancellation: &ExecutionCancellation,
            sql: &str,
            parameters: Parameters<'_>,
        ) -> Result<$output> {
            let lease = self.pool.lend(cancellation).await?;
            if lease.link.is_behind_pooler() {
                return Box::pin(async move {
                    cancellation.run(lease.begin()).await??;
                    let result = cancellation.run(lease.$name(sql, parameters)).await?;
                    if !result.as_ref().is_err_and(refuses_transactions) {
                        return conclude(lease, result.map_err(Error::from), cancellation).await;
                    }
                    lease.give_back();
                    let lease = self.pool.lend(cancellation).await?;
                    *lock(&lease.link.bare_statement) = Some(sql.to_owned());
                    let result = cancellation.run(lease.$name(sql, parameters)).await?;
                    *lock(&lease.link.bare_statement) = None;
                    lease.give_back();
                    Ok(result?)
                })
                .await;
            }
            let statement = async {
                let (operation, mut is_reset) = (lease.observe(sql), None);
                let result = with_statement!(lease, sql, |statement| {
                    // `join` polls both before any answer, so the statement and the reset go in the same packet.
                    let output = lease.client.$name(&statement, parameters);
                    let reset = lease.client.batch_execute(&lease.scripts.reset);
                    let (output, reset) = join(output, reset).await;
                    is_reset = Some(reset.is_ok());
                    output
                });
                operation.end(|| result.as_ref().err().map(error_type));
                if result.is_err() {
                    lease.link.check_refusal()?;
                }
                match is_reset {
                    Some(is_reset) => lease.settle(is_reset),
                    None => lease.give_back(),
                }
                Ok(result?)
            };
            cancellation.run(statement).await?
        }
    )*};
}

/// A pool of connections to the server that `[postgres]` names. It starts when something injects it.
///
/// Every method stops waiting when its cancellation signal fires or its future is dropped. The running statement is
/// then cancelled on the server, and its connection is closed. Any other connection is reset before it is reused.
///
/// ```
/// use lily::postgres::Postgres;
/// use lily::prelude::*;
///
/// #[service]
/// struct Accounts {
///     db: Arc<Postgres>,
/// }
///
/// impl Accounts {
///     async fn pay(&self, from: i64, to: i64, cancellation: &ExecutionCancellation) -> Result<()> {
///         let add = "UPDATE accounts SET balance = balance + $2 WHERE id = $1";
///         self.db
///             .transaction(cancellation, async |db| {
///                 db.execute(add, &[&from, &-5_i64]).await?;
///                 db.execute(add, &[&to, &5_i64]).await?;
///                 Ok(())
///             })
///             .await
///     }
/// }
/// ```
pub struct Postgres {
    pool: Arc<Pool>,
    is_checked: bool,
    watchdog: AbortOnDropHandle<()>,
}

#[lily::service(library)]
impl Postgres {
    /// Creates the pool and opens its first connection. Lily calls this. Call it yourself only for a second server, and
    /// then call `dispose` too.
    ///
    /// # Errors
    /// If the URL or a TLS file is invalid, no host accepts the connection, or a pooler refuses transactions.
    ///
    /// # Cancel safety
    /// Cancel safe. A connection attempt that has begun runs to its end in a background task.
    pub async fn new(config: Arc<PostgresConfig>, settings: Arc<Settings>) -> Result<Self> {
        let pool = Pool::new(&config, &settings)?;
        let mut lease = pool.lend(&ExecutionCancellation::never()).await?;
        if lease.link.is_behind_pooler() {
            // A pooler in statement mode refuses this, and would refuse every call.
            timeout(pool.server.timeout, lease.begin()).await??;
            lease.give_back();
        } else {
            lease.is_clean = true;
        }
        let watchdog = AbortOnDropHandle::new(tokio::spawn(watchdog::watch(Arc::downgrade(&pool))));
        Ok(Self { pool, is_checked: config.readiness, watchdog })
    }

    one_statement! {
        /// Runs one statement, and gives its rows. It is the quickest way to read.
        query -> Vec<Row>;
        /// Runs one statement that must give exactly one row.
        query_one -> Row;
        /// Runs one statement that gives one row or none.
        query_opt -> Option<Row>;
        /// Runs one statement, and tells how many rows it changed.
        execute -> u64;
    }

    /// Lends `work` a connection, on which each statement commits by itself.
    ///
    /// # Errors
    /// The error of `work`. 503 if no connection can be opened or the pool is overloaded. 504 or 503 if the
    /// cancellation signal fires. 500 if `work` leaves a transaction open or, behind a pooler in transaction mode, uses
    /// more than [`Connection`]'s own `query`, `query_one`, `query_opt` and `execute`.
    ///
    /// # Cancel safety
    /// Dropping the future, like the cancellation signal, drops `work`, cancels its running statement and closes the
    /// connection. Completed statements stay committed, and the running one may have been committed too.
    pub async fn run<T>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let lease = self.pool.lend(cancellation).await?;
        if lease.link.is_behind_pooler() {
            cancellation.run(lease.begin()).await??;
            lease.commits_each.store(true, SeqCst);
        }
        let result = cancellation.run(self.pool.holding(work(&lease))).await?;
        lease.link.check_refusal()?;
        let is_open = !lease.link.is_behind_pooler() && lease.link.is_in_transaction();
        lease.give_back();
        match result {
            Ok(_) if is_open => {
                Err(Error::internal("rolled back, because `run` left a transaction open"))
            }
            result => result,
        }
    }

    /// Runs `work` in a transaction, which is committed before this returns `Ok`.
    ///
    /// The transaction is rolled back if `work` fails or panics, if one of its statements failed, if the cancellation
    /// signal fires, or if a future of [`Connection`]'s own `query`, `query_one`, `query_opt` or `execute` was dropped
    /// before it completed. A dropped call on the driver's client is waited for, until the signal fires.
    ///
    /// # Errors
    /// The error of `work`. 503 if no connection can be opened or the pool is overloaded. 504 or 503 if the signal
    /// fires before the commit. 500 for the other rollbacks, a failed commit, or one whose outcome is unknown.
    ///
    /// # Cancel safety
    /// Dropping the future before the commit rolls the transaction back. A commit that has begun is never cancelled: it
    /// goes on in a task, which logs the outcome. See [`CommitUnknown`].
    pub async fn transaction<T>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let lease = self.pool.lend(cancellation).await?;
        cancellation.run(lease.begin()).await??;
        let result = cancellation.run(self.pool.holding(work(&lease))).await?;
        conclude(lease, result, cancellation).await
    }

    /// Runs one statement whose rows are read as they are needed, by a
    /// [`Streaming`](lily::Streaming) response for instance. Streams together get three quarters of the pool.
    ///
    /// # Errors
    /// 503 if no connection can be opened or the pool is overloaded. 504 or 503 if the cancellation signal fires. 500
    /// if the statement cannot start, but 400 for a NUL in text. Later errors are items of the stream.
    ///
    /// # Cancel safety
    /// Dropping the future cancels the statement on the server and closes the connection. A write may still have been
    /// committed.
    pub async fn stream(
        &self,
        cancellation: &ExecutionCancellation,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Rows> {
        let _place = self.pool.admit_stream(cancellation).await?;
        let lease = self.pool.lend(cancellation).await?;
        let operation = lease.observe(sql);
        let begin = async {
            if lease.link.is_behind_pooler() {
                lease.begin().await?;
            }
            with_statement!(lease, sql, |statement| {
                lease.client.query_raw(&statement, parameters.iter().copied()).await
            })
        };
        match cancellation.run(begin).await? {
            Ok(rows) => {
                let (rows, cancellation) = (Box::pin(rows), cancellation.clone());
                Ok(Rows::new(Reading { rows, lease, cancellation, operation, _place }))
            }
            Err(error) => {
                operation.end(|| Some(error_type(&error)));
                lease.link.check_refusal()?;
                lease.give_back();
                Err(error.into())
            }
        }
    }

    /// Listens on `channel`, on a connection outside the pool.
    ///
    /// # Errors
    /// 503 if no connection can be opened. 504 or 503 if the cancellation signal fires. 500 if `LISTEN` fails or times
    /// out, and behind a pooler in transaction mode.
    ///
    /// # Cancel safety
    /// Cancel safe: dropping the future closes the new connection.
    pub async fn listen(
        &self,
        cancellation: &ExecutionCancellation,
        channel: &str,
    ) -> Result<Listener> {
        let open = Listener::open(&self.pool.server, channel, cancellation.clone());
        cancellation.run(open).await?
    }
}

/// Commits the lease's transaction if its work has succeeded, and otherwise rolls it back.
async fn conclude<T>(
    lease: Lease,
    result: Result<T>,
    cancellation: &ExecutionCancellation,
) -> Result<T> {
    let committable = async {
        lease.link.check_refusal()?;
        let value = result?;
        if lease.has_unfinished() {
            return Err(Error::internal("rolled back, because a statement was dropped half-way"));
        }
        cancellation.run(lease.catch_up()).await??;
        Ok(value)
    };
    match committable.await {
        Ok(value) => commit::commit(lease, cancellation).await.map(|()| value),
        Err(error) => {
            lease.give_back();
            Err(error)
        }
    }
}

/// Whether the statement cannot run in a transaction, like `VACUUM` or `CREATE INDEX CONCURRENTLY`. Such statements
/// leave no state in the session, so they are safe to run outside one behind a pooler.
fn refuses_transactions(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::ACTIVE_SQL_TRANSACTION)
}

impl ServiceTrait for Postgres {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        if !self.is_checked {
            return Ok(());
        }
        let mut lend = std::pin::pin!(self.pool.lend(&cancellation));
        let lease = match timeout(CHECK_TIMEOUT, &mut lend).await {
            Ok(lease) => lease?,
            // The pool is busy but its connections get answers, so the server is up.
            Err(_) if self.pool.is_served() => return Ok(()),
            Err(_) => lend.await?,
        };
        // Not an empty query, which a pooler would answer without asking the server.
        cancellation.run(lease.client.batch_execute("SELECT 1")).await??;
        lease.settle(true);
        Ok(())
    }

    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        let closed = cleanup.run(self.pool.close()).await;
        self.watchdog.abort();
        Ok(closed?)
    }
}

impl AsRef<Self> for Postgres {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.pool.server.name).finish()
    }
}

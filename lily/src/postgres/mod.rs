//! PostgreSQL, through [`tokio_postgres`]. Needs the `postgres` feature.

mod commit;
mod config;
mod connection;
mod lease;
mod listener;
mod pool;
mod rows;
mod server;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio_postgres::error::{DbError, SqlState};
pub use tokio_postgres::{self, Row};

pub use self::commit::CommitUnknown;
pub use self::config::PostgresConfig;
pub use self::connection::Connection;
use self::lease::{RESET, ROLLBACK};
pub use self::listener::Listener;
use self::pool::Pool;
pub use self::rows::Rows;
use crate::{CleanupCancellation, Error, ExecutionCancellation, Result, ServiceTrait, Settings};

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
        /// A write that is cancelled here may still have been committed. Use
        /// [`transaction`](Self::transaction) to know.
        pub async fn $name(
            &self,
            cancellation: &ExecutionCancellation,
            sql: &str,
            parameters: Parameters<'_>,
        ) -> Result<$output> {
            let lease = self.pool.lend(cancellation).await?;
            let statement = async {
                if let Err(error) = lease.prepare_cached(sql).await {
                    lease.give_back(RESET);
                    return Err(error.into());
                }
                // It is prepared, so its first poll sends it, and the reset follows in the same packet.
                let (output, reset) = join(lease.$name(sql, parameters), lease.send(RESET)).await;
                lease.settle(&reset);
                Ok(output?)
            };
            cancellation.run(statement).await?
        }
    )*};
}

/// A pool of connections to the server that `[postgres]` names. It starts when something injects it.
///
/// Every method stops waiting at the signal. What was running is then cancelled on the server, as it is
/// when a future is dropped, and that connection is closed. Any other connection is reset before its
/// next borrower gets it.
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
    /// How long a commit is awaited after the signal: most of the window, with the rest to say so.
    commit_grace: Duration,
}

#[crate::service(on_demand, crate = crate)]
impl Postgres {
    /// Connects. Lily calls this; call it yourself only for a second server, and then `dispose` too.
    pub async fn new(config: Arc<PostgresConfig>, settings: Arc<Settings>) -> Result<Self> {
        let pool = Pool::new(&config)?;
        pool.lend(&ExecutionCancellation::never()).await?.is_clean = true;
        Ok(Self {
            pool,
            is_checked: config.readiness,
            commit_grace: settings.request.cooperation * 4 / 5,
        })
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

    /// Lends `work` a connection, on which each statement commits by itself. At the signal, `work` is
    /// dropped.
    pub async fn run<T>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let lease = self.pool.lend(cancellation).await?;
        let result = cancellation.run(work(&lease)).await?;
        lease.note(&result);
        lease.give_back(RESET);
        result
    }

    /// Runs `work` in a transaction, which is committed before this returns `Ok`.
    ///
    /// It is rolled back if `work` fails or panics, if one of its statements failed, at the signal, and if
    /// one of [`Connection`]'s own four methods was dropped half-way. A dropped call on the driver's client
    /// is waited for, until the signal. A commit that has begun is never cancelled: see [`CommitUnknown`].
    pub async fn transaction<T>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let lease = self.pool.lend(cancellation).await?;
        // Awaited: were `BEGIN` cancelled with a statement queued behind it, that would commit alone.
        cancellation.run(lease.client.batch_execute("BEGIN")).await??;
        let result = cancellation.run(work(&lease)).await?;
        lease.note(&result);
        let committable = async {
            let value = result?;
            if lease.has_unfinished() {
                return Err(Error::internal(
                    "rolled back, because a statement was dropped half-way",
                ));
            }
            cancellation.run(lease.catch_up()).await??;
            Ok(value)
        };
        match committable.await {
            Ok(value) => {
                commit::commit(lease, cancellation, self.commit_grace).await.map(|()| value)
            }
            Err(error) => {
                lease.give_back(ROLLBACK);
                Err(error)
            }
        }
    }

    /// Runs one statement whose rows are read as they are needed, by a
    /// [`Streaming`](crate::Streaming) response for instance.
    pub async fn stream(
        &self,
        cancellation: &ExecutionCancellation,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Rows> {
        let lease = self.pool.lend(cancellation).await?;
        let begin = async {
            let statement = lease.prepare_cached(sql).await?;
            lease.client.query_raw(&statement, parameters.iter().copied()).await
        };
        match cancellation.run(begin).await? {
            Ok(rows) => Ok(Rows::new(rows, lease, cancellation.clone())),
            Err(error) => {
                lease.forget_if_stale(&error);
                lease.give_back(RESET);
                Err(error.into())
            }
        }
    }

    /// Listens on `channel`, on a connection outside the pool.
    pub async fn listen(
        &self,
        cancellation: &ExecutionCancellation,
        channel: &str,
    ) -> Result<Listener> {
        let open = Listener::open(&self.pool.server, channel, cancellation.clone());
        cancellation.run(open).await?
    }
}

impl ServiceTrait for Postgres {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        if !self.is_checked {
            return Ok(());
        }
        // On a connection of its own, so that a busy pool does not pass for a dead server.
        let (client, driver) = cancellation.run(self.pool.server.connect()).await??;
        drop(client);
        Ok(cancellation.run(driver).await??)
    }

    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        Ok(cleanup.run(self.pool.close()).await?)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.pool.server.name).finish()
    }
}

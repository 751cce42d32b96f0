//! The transaction that all services of a request or a job share.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use lily::database::{CommitUnknown, Transactional, Turn, UnitOfWork};
use lily::{CleanupCancellation, Error, ExecutionCancellation, Result, ServiceTrait};

use super::connections::Connections;
use super::executor::{Hold, Source, executor_methods, refuse_renaming};
use super::lease::Lease;
use super::{Database, Pool};
use crate::integrations::sql::ENDS_BY_ITSELF;
use crate::support::sync::BoxFuture;

/// Beside those on rows, the statements that a transaction on MySQL takes. Only the first two can commit it.
const ALLOWED: [&str; 10] =
    ["call", "set", "describe", "do", "explain", "get", "release", "rollback", "savepoint", "show"];

/// The transaction of one request or job, as a scoped service. A reference to it is an executor for sqlx's queries. It
/// begins at its first statement, and has the scope's cancellation signal.
///
/// It commits when the action has returned a status below 400, before any middleware or client sees that response. A
/// commit that fails becomes the response. In a job, it commits when the closure returns `Ok`. Anything else rolls it
/// back.
///
/// ```
/// # #[cfg(feature = "sqlx-sqlite")] mod example {
/// use lily::prelude::*;
/// use lily::sqlx::{Sqlite, Transaction};
///
/// #[service(scoped)]
/// struct Stock {
///     transaction: Arc<Transaction<Sqlite>>,
/// }
///
/// impl Stock {
///     async fn take(&self, sku: &str) -> Result<()> {
///         let update = sqlx::query("UPDATE stock SET count = count - 1 WHERE sku = $1").bind(sku);
///         update.execute(&*self.transaction).await?;
///         Ok(())
///     }
/// }
/// # }
/// ```
///
/// Statements take turns, and fail as on an [`Executor`](super::Executor). One that is dropped half-way is stopped on
/// the server, and the request then cannot succeed.
///
/// For a second database, name its service too: `Transaction<Postgres, Reporting>`.
pub struct Transaction<DB: Database, S = Pool<DB>>(UnitOfWork<Pooled<DB>>, PhantomData<fn() -> S>);

#[lily::service(scoped, library)]
impl<DB: Database, S: AsRef<Pool<DB>> + Send + Sync + 'static> Transaction<DB, S> {
    fn new(pool: Arc<S>, cancellation: ExecutionCancellation) -> Self {
        Self::on(S::as_ref(&pool), cancellation)
    }

    pub(super) fn on(pool: &Pool<DB>, cancellation: ExecutionCancellation) -> Self {
        Self(UnitOfWork::new(Pooled(Arc::clone(&pool.connections)), cancellation), PhantomData)
    }

    /// Calls `callback` after the commit and before the response, to publish an event or to count. It is not called
    /// after a rollback, or if the outcome is unknown. It must not block, and its panic is only logged.
    ///
    /// # Errors
    /// 500 once the transaction has ended.
    pub fn after_commit(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        self.0.after_commit(callback)
    }

    /// Lends `work` the transaction's connection as an [`sqlx::Pool`], for SeaORM and other code that takes nothing
    /// else. A transaction that `work` begins is a savepoint. Use it only in `work`, and not
    /// in a task that you spawn: any other use fails, and costs the connection.
    ///
    /// # Errors
    /// The error of `work`, or as for a statement. [`CommitUnknown`] if `work` has ended the transaction, and
    /// has either succeeded or run on MySQL, where many statements commit.
    ///
    /// # Cancel safety
    /// Dropping the future stops the running statement, and rolls the transaction back.
    pub async fn with_pool<T>(
        &self,
        work: impl AsyncFnOnce(sqlx::Pool<DB>) -> Result<T>,
    ) -> Result<T> {
        let (mut turn, cancellation) = (self.0.turn().await?, self.0.cancellation());
        cancellation.run(turn.confirm_transaction()).await??;
        let result = cancellation.run(turn.lend(work)).await?;
        match cancellation.run(turn.take_back()).await? {
            Ok(()) => turn.finish(),
            Err(lost) => {
                return Err(match result {
                    Err(error) if !DB::COMMITS_IMPLICITLY => error,
                    result => CommitUnknown::error(result.err().unwrap_or(lost).into_std()),
                });
            }
        }
        result
    }
}

impl<DB: Database, S: AsRef<Pool<DB>> + Send + Sync + 'static> ServiceTrait for Transaction<DB, S> {
    async fn complete_scope(&self, has_succeeded: bool) -> Result<()> {
        self.0.complete(has_succeeded).await
    }

    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.complete(false).await
    }
}

impl<'c, DB: Database, S> sqlx::Executor<'c> for &'c Transaction<DB, S> {
    executor_methods!();
}

impl<DB: Database, S> fmt::Debug for Transaction<DB, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

impl<'a, DB: Database, S> Source<DB> for &'a Transaction<DB, S> {
    type Hold = Turn<'a, Pooled<DB>>;

    fn cancellation(&self) -> &ExecutionCancellation {
        self.0.cancellation()
    }

    async fn hold(&self, sql: &str) -> Result<Self::Hold> {
        if DB::DIALECT.controls_transaction(sql, true) {
            return Err(Error::internal(ENDS_BY_ITSELF));
        }
        if DB::COMMITS_IMPLICITLY && !DB::DIALECT.is_on_rows_or(sql, &ALLOWED) {
            return Err(Error::internal(
                "MySQL may commit the transaction at such a statement; run it on the pool",
            ));
        }
        refuse_renaming::<DB>(sql)?;
        let mut turn = self.0.turn().await?;
        // `ROLLBACK TO` is how PostgreSQL goes on after a failure.
        if turn.is_in_doubt && !DB::DIALECT.first_word(sql).eq_ignore_ascii_case("rollback") {
            self.0.cancellation().run(turn.confirm_transaction()).await??;
        }
        if DB::COMMITS_IMPLICITLY && !DB::DIALECT.is_on_rows_or(sql, &ALLOWED[2..]) {
            self.0.cancellation().run(turn.mark()).await??;
        }
        Ok(turn)
    }
}

impl<DB: Database> Hold<DB> for Turn<'_, Pooled<DB>> {
    fn lease(&mut self) -> &mut Lease<DB> {
        self
    }

    async fn finish(mut self, cancellation: &ExecutionCancellation) -> Result<()> {
        if self.is_marked() {
            cancellation.run(Box::pin(self.confirm_mark())).await??;
        }
        Turn::finish(self);
        Ok(())
    }
}

pub(super) struct Pooled<DB: Database>(Arc<Connections<DB>>);

impl<DB: Database> Transactional for Pooled<DB> {
    type Open = Lease<DB>;

    async fn begin(&self, cancellation: &ExecutionCancellation) -> Result<Lease<DB>> {
        let writer = self.0.admit_writer(cancellation).await?;
        let mut lease = self.0.lease(cancellation, Some(writer)).await?;
        cancellation.run(lease.begin()).await??;
        Ok(lease)
    }

    async fn commit(mut lease: Lease<DB>, cancellation: &ExecutionCancellation) -> Result<()> {
        cancellation.run(lease.confirm_transaction()).await??;
        let pool = Arc::clone(&lease.connections);
        pool.commit_limits.run(lease.commit(), cancellation, |rest| drop(pool.spawn(rest))).await
    }

    /// The lease's drop does it.
    fn roll_back(_: Lease<DB>) {}
}

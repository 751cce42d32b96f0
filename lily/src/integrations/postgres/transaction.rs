//! The transaction that all services of a request or a job share.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use lily::database::{Transactional, UnitOfWork};
use lily::{CleanupCancellation, Error, ExecutionCancellation, Result, ServiceTrait};
use tokio_postgres::Row;

use super::lease::Lease;
use super::pool::Pool;
use super::{Parameters, Postgres, conclude};
use crate::integrations::sql::queue::Place;
use crate::integrations::sql::{Dialect, ENDS_BY_ITSELF};

/// The transaction of one request or job, as a scoped service. It begins at its first statement, and has the scope's
/// cancellation signal.
///
/// It commits when the action has returned a status below 400, before any middleware or client sees that response. A
/// commit that fails becomes the response. In a job, it commits when the closure returns `Ok`. Anything else rolls it
/// back.
///
/// ```
/// use lily::postgres::Transaction;
/// use lily::prelude::*;
///
/// #[service(scoped)]
/// struct Stock {
///     transaction: Arc<Transaction>,
/// }
///
/// impl Stock {
///     async fn take(&self, sku: &str) -> Result<()> {
///         self.transaction.execute("UPDATE stock SET count = count - 1 WHERE sku = $1", &[&sku]).await?;
///         Ok(())
///     }
/// }
/// ```
///
/// For a second server, name its service: `Transaction<Reporting>`.
pub struct Transaction<S = Postgres>(UnitOfWork<Pooled>, PhantomData<fn() -> S>);

macro_rules! statements {
    ($($(#[$doc:meta])* $name:ident -> $output:ty;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        /// As for the method of [`Postgres`]. After the server has refused a statement, the transaction cannot commit.
        /// 500 once the action has returned, and for a `BEGIN`, a `COMMIT` or a `ROLLBACK`.
        ///
        /// # Cancel safety
        /// Dropping the future cancels the statement on the server, and rolls the transaction back. The request then
        /// cannot succeed.
        pub async fn $name(&self, sql: &str, parameters: Parameters<'_>) -> Result<$output> {
            if Dialect::Postgres.controls_transaction(sql, true) {
                return Err(Error::internal(ENDS_BY_ITSELF));
            }
            let turn = self.0.turn().await?;
            let result = self.0.cancellation().run(turn.lease.$name(sql, parameters)).await?;
            turn.lease.link.check_refusal()?;
            turn.finish();
            Ok(result?)
        }
    )*};
}

#[lily::service(scoped, library)]
impl<S: AsRef<Postgres> + Send + Sync + 'static> Transaction<S> {
    fn new(server: Arc<S>, cancellation: ExecutionCancellation) -> Self {
        let pool = Arc::clone(&S::as_ref(&server).pool);
        Self(UnitOfWork::new(Pooled(pool), cancellation), PhantomData)
    }

    /// Calls `callback` after the commit and before the response, to publish an event or to count. It is not called
    /// after a rollback, or if the outcome is unknown. It must not block, and its panic is only logged.
    ///
    /// # Errors
    /// 500 once the transaction has ended.
    pub fn after_commit(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        self.0.after_commit(callback)
    }

    statements! {
        /// Runs a statement, and gives its rows.
        query -> Vec<Row>;
        /// Runs a statement that must give exactly one row.
        query_one -> Row;
        /// Runs a statement that gives one row or none.
        query_opt -> Option<Row>;
        /// Runs a statement, and tells how many rows it changed.
        execute -> u64;
    }
}

impl<S: AsRef<Postgres> + Send + Sync + 'static> ServiceTrait for Transaction<S> {
    async fn complete_scope(&self, has_succeeded: bool) -> Result<()> {
        self.0.complete(has_succeeded).await
    }

    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.complete(false).await
    }
}

impl<S> fmt::Debug for Transaction<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

struct Pooled(Arc<Pool>);

struct Open {
    lease: Lease,
    _share: Place,
}

impl Transactional for Pooled {
    type Open = Open;

    async fn begin(&self, cancellation: &ExecutionCancellation) -> Result<Open> {
        // The request may also query the pool itself, and would wait for ever if transactions could hold all of it.
        let _share = self.0.admit_transaction(cancellation).await?;
        let lease = self.0.lend(cancellation).await?;
        cancellation.run(lease.begin()).await??;
        Ok(Open { lease, _share })
    }

    async fn commit(
        Open { lease, _share }: Open,
        cancellation: &ExecutionCancellation,
    ) -> Result<()> {
        conclude(lease, Ok(()), cancellation).await
    }

    fn roll_back(open: Open) {
        open.lease.give_back();
    }
}

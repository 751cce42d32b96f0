//! A connection that is checked out of the pool. It returns to the pool only once its reset has been confirmed.
//!
//! A pooler in transaction mode gives a session to someone else as soon as it is outside a transaction. So there
//! a lease keeps one open from its first statement to its reset, and a commit is followed at once by `BEGIN`.
//! If the lease is dropped, its connection closes inside that transaction, and the pooler discards the session.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use tokio::time::timeout;
use tokio_postgres::Error;

use super::Connection;
use super::pool::Pool;
use crate::integrations::sql::queue::Place;

/// The minimum timeout of a reset. One that takes longer than this, and longer than connecting did, is assumed to be
/// queued behind a query whose future was dropped.
const RESET_TIMEOUT: Duration = Duration::from_millis(250);
/// The delay before the first cancel request. A connection that runs nothing can close in this time, and needs none.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// A checked-out connection. Dropping the lease returns it to the pool if `is_clean` is set. Otherwise the drop cancels
/// the running statement and closes the connection.
pub(super) struct Lease {
    /// The connection and its place in `Pool::places`. `None` only during the drop.
    held: Option<(Box<Connection>, Place)>,
    pub(super) pool: Arc<Pool>,
    pub(super) is_clean: bool,
}

impl Lease {
    pub(super) fn new(pool: Arc<Pool>, connection: Box<Connection>, place: Place) -> Self {
        pool.server.monitor.used.increment();
        Self { held: Some((connection, place)), pool, is_clean: true }
    }

    /// Commits and resets. It fails only if the server has not confirmed the commit.
    pub(super) async fn commit(self) -> Result<(), Error> {
        self.link.is_transaction_managed.store(false, SeqCst);
        self.is_ending.store(true, SeqCst);
        let (commit, is_reset) = if self.link.is_behind_pooler() {
            let commit = self.commit_by("/*lily*/CLOSE ALL;COMMIT;BEGIN");
            let (commit, reset) = Box::pin(join(commit, self.roll_back())).await;
            (commit, reset.is_ok())
        } else {
            let commit = self.commit_by(&self.scripts.commit).await;
            let is_reset = matches!(commit, Ok(true));
            (commit, is_reset)
        };
        self.settle(is_reset);
        commit.map(drop)
    }

    async fn roll_back(&self) -> Result<(), Error> {
        if self.link.is_behind_pooler() && self.link.has_sql_statements.swap(false, SeqCst) {
            let script = format!("{};DEALLOCATE ALL", self.scripts.rollback);
            return self.client.batch_execute(&script).await;
        }
        self.client.batch_execute(&self.scripts.rollback).await
    }

    /// Ends the lease. The connection returns to the pool if it is fit for another borrower, and is closed otherwise.
    pub(super) fn settle(mut self, is_reset: bool) {
        self.is_ending.store(false, SeqCst);
        self.is_clean = is_reset
            && !self.link.is_in_transaction()
            && !self.link.has_sql_statements.load(SeqCst);
    }

    /// Rolls back and resets, in a task of its own, so that the borrower need not wait.
    ///
    /// If a statement is unfinished, the lease is dropped instead, which cancels the statement and closes the
    /// connection.
    pub(super) fn give_back(self) {
        if self.has_unfinished() {
            return;
        }
        Arc::clone(&self.pool).spawn(async move {
            let time_limit = RESET_TIMEOUT.max(self.latency);
            let reset = async {
                self.catch_up().await?;
                self.link.is_transaction_managed.store(false, SeqCst);
                // Do not cancel a reset behind a pooler, which would give the half-reset session to another client.
                self.is_ending.store(self.link.is_behind_pooler(), SeqCst);
                match self.link.is_in_transaction() {
                    true => self.roll_back().await,
                    false => self.client.batch_execute(&self.scripts.reset).await,
                }
            };
            if let Ok(reset) = timeout(time_limit, reset).await {
                self.settle(reset.is_ok());
            }
        });
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.held.as_ref().expect("a lease has its connection until it is dropped").0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some((connection, place)) = self.held.take() else { return };
        self.pool.server.monitor.used.decrement();
        if self.is_clean {
            return self.pool.put_back(connection);
        }
        let pool = Arc::clone(&self.pool);
        self.pool.spawn(async move {
            end(&pool, *connection).await;
            // Release the place only after the close, or the server could have more connections than `pool_size`.
            drop(place);
        });
    }
}

/// Cancels whatever the connection is running, and closes it, which rolls its transaction back.
async fn end(pool: &Pool, connection: Connection) {
    let server = &pool.server;
    let (link, is_ending) = (Arc::clone(&connection.link), connection.is_ending.load(SeqCst));
    if link.is_in_transaction() {
        // Send a request, so that an answer is due. The watchdog then notices if the connection is dead, in which case
        // the close would not reach the server and end the transaction.
        connection.client.check_connection().now_or_never();
    }
    // Without its client, the driver ends once the server has answered all that was asked.
    let mut driver = connection.into_driver();
    let mut is_unheard = false;
    let stop = async {
        let mut pause = FIRST_PAUSE;
        // The server ignores a cancel request that arrives before its query, so repeat it until the driver ends.
        while timeout(pause, &mut driver).await.is_err() {
            if !is_ending {
                is_unheard = pause == FIRST_PAUSE;
                // Not raced against the driver: PgBouncer 1.18 crashes if a cancel's socket closes early.
                let _ = server.cancel(&link).await;
                is_unheard = false;
            }
            pause = CANCEL_INTERVAL;
        }
    };
    if timeout(server.timeout, stop).await.is_err() && !driver.is_finished() {
        tracing::warn!("{} was not seen to stop a cancelled query", server.name);
    }
    if is_unheard {
        // Not even the first cancel request was answered, so treat the host as unreachable. Under short deadlines no
        // call waits long enough for the watchdog to find that out, and each idle connection would fail one call.
        server.note_silent(&link.endpoint);
        pool.retire_idle();
    }
}

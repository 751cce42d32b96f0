//! One connection, and the name by which its statement can be stopped.
//!
//! An sqlx pool does not tell which connection it has given to whom, so it could not stop the right statement. Each
//! connection is therefore an sqlx pool of one, from which Lily keeps it borrowed except while it lends that pool.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use lily::database::Monitor;
use lily::{Error, Result};
use sqlx::Connection;
use sqlx::pool::{PoolConnection, PoolOptions};
use tokio::time::timeout;

use super::Database;
use super::server::Server;
use crate::support::FOREVER;

/// How long a stopped SQLite connection keeps its place. Only one that waits for another process's lock takes longer,
/// and it can no longer commit.
const INTERRUPT_TIMEOUT: Duration = Duration::from_millis(500);

/// How long connecting may take before Lily asks whether the server is there.
const PATIENCE: Duration = Duration::from_millis(200);

/// What a connection's hooks share with its [`Session`].
#[derive(Default)]
pub struct Shared {
    /// Unique among the sessions of all servers.
    pub(super) name: String,
    pub(super) is_stopped: AtomicBool,
    /// Whether a transaction of Lily's must outlast each borrower of the pool of one.
    guards_transaction: AtomicBool,
    /// The number of the loan that may use the pool of one.
    loan: AtomicU64,
}

tokio::task_local! {
    /// The loans that the running code is inside. A clone of a lent pool can outlive its loan, and must never get the
    /// connection from a later one.
    static LOANS: Vec<u64>;
}

pub(super) struct Session<DB: Database> {
    pool: sqlx::Pool<DB>,
    /// `None` while the pool is lent.
    connection: Option<PoolConnection<DB>>,
    shared: Arc<Shared>,
    monitor: Arc<Monitor>,
    pub(super) opened: Instant,
    pub(super) last_used: Instant,
}

impl<DB: Database> Session<DB> {
    pub(super) async fn open(server: &Server<DB>) -> Result<Box<Self>> {
        let name = format!("lily-{:016x}", unique());
        let shared = Arc::new(Shared { name, ..Shared::default() });
        let pool =
            pool_of_one(&shared).connect_lazy_with(DB::named(server.options.clone(), &shared.name));
        let connect = async {
            let mut connection = Box::pin(pool.acquire()).await?;
            // A second connection would be outside the transaction, and could not be stopped.
            pool.set_connect_options(DB::unreachable(server.options.clone()));
            DB::prepare(&mut connection, &shared).await.map(|()| connection)
        };
        // sqlx's pool silently tries again while the server refuses. Another connection tells why, and at once.
        let refusal = async {
            tokio::time::sleep(PATIENCE).await;
            Box::pin(server.check()).await.err()
        };
        let connection = tokio::select! {
            connection = server.connecting(connect) => Some(connection?),
            Some(error) = refusal => return Err(error),
        };
        let (monitor, now) = (Arc::clone(&server.monitor), Instant::now());
        monitor.open.increment();
        Ok(Box::new(Self { pool, connection, shared, monitor, opened: now, last_used: now }))
    }

    pub(super) fn connection(&mut self) -> &mut DB::Connection {
        self.connection.as_mut().expect("a lent connection is taken back before its next use")
    }

    pub(super) fn is_lent(&self) -> bool {
        self.connection.is_none()
    }

    /// Puts the connection into its pool of one, and gives that to `work`.
    pub(super) async fn lend<T>(
        &mut self,
        is_in_transaction: bool,
        work: impl AsyncFnOnce(sqlx::Pool<DB>) -> Result<T>,
    ) -> Result<T> {
        self.shared.guards_transaction.store(is_in_transaction, SeqCst);
        let loans = self.next_loan();
        self.connection = None;
        let result = LOANS.scope(loans, work(self.pool.clone())).await;
        if result.is_err() && self.pool.size() == 0 {
            tracing::warn!("{}", lost());
        }
        result
    }

    /// Waits until the borrower's last statement has ended.
    pub(super) async fn take_back(&mut self) -> Result<()> {
        self.connection = Some(
            LOANS
                .scope(self.next_loan(), Box::pin(self.pool.acquire()))
                .await
                .map_err(|_| lost())?,
        );
        Ok(())
    }

    /// Ends the last loan. Gives the caller's loans, with the new one.
    fn next_loan(&self) -> Vec<u64> {
        let mut loans = LOANS.try_with(Vec::clone).unwrap_or_default();
        let loan = fastrand::u64(..);
        self.shared.loan.store(loan, SeqCst);
        loans.push(loan);
        loans
    }

    pub(super) async fn reset(&mut self, server: &Server<DB>) -> sqlx::Result<()> {
        let shared = Arc::clone(&self.shared);
        DB::reset(self.connection(), &server.options, &shared.name).await
    }

    /// Closes a connection on which nothing runs.
    pub(super) async fn close(mut self, server: &Server<DB>) {
        if let Some(connection) = self.connection.take() {
            let _ = timeout(server.config.connect_timeout, connection.detach().close()).await;
        }
    }

    /// Stops whatever the connection is running, and closes it.
    pub(super) async fn stop(mut self, server: &Server<DB>) {
        self.shared.is_stopped.store(true, SeqCst);
        let connection = self.connection.take().map(PoolConnection::detach);
        let close_pool = self.pool.close();
        if DB::IS_EMBEDDED {
            let close = async {
                if let Some(connection) = connection {
                    let _ = connection.close().await;
                }
                close_pool.await;
            };
            let _ = timeout(INTERRUPT_TIMEOUT, close).await;
            return;
        }
        // First the socket, so that a pooler never passes this session on to another client.
        drop(connection);
        let end = async { tokio::join!(server.end_session(&self.shared.name), close_pool).0 };
        if let Err(error) = async { timeout(server.config.connect_timeout, end).await? }.await {
            let (server, error) = (&server.name, error.to_string());
            tracing::warn!(server, error, "a cancelled statement was not seen to stop");
        }
    }
}

impl<DB: Database> Drop for Session<DB> {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        // A `PoolConnection`'s own drop would spawn a task, and panics without a runtime.
        drop(self.connection.take().map(PoolConnection::detach));
        // The call marks it as closed, for any clone that a borrower has kept.
        drop(self.pool.close());
        self.monitor.open.decrement();
    }
}

/// A number that the system seeds. `fastrand` is seeded by the time, which two replicas could share.
pub(super) fn unique() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

fn lost() -> Error {
    Error::internal("the connection, or its transaction, was lost while its pool was lent")
}

fn pool_of_one<DB: Database>(shared: &Arc<Shared>) -> PoolOptions<DB> {
    let (on_acquire, on_release) = (Arc::clone(shared), Arc::clone(shared));
    PoolOptions::new()
        .max_connections(1)
        .max_lifetime(None)
        .idle_timeout(None)
        .test_before_acquire(false)
        // The borrower's signal ends its wait.
        .acquire_timeout(FOREVER)
        .acquire_slow_threshold(FOREVER)
        .before_acquire(move |_, _| {
            let loan = on_acquire.loan.load(SeqCst);
            let is_borrower = LOANS.try_with(|loans| loans.contains(&loan)).unwrap_or(false);
            if !is_borrower {
                tracing::error!("a lent pool was used after its closure, or from another task");
            }
            Box::pin(async move { Ok(is_borrower) })
        })
        .after_release(move |connection, _| {
            let shared = Arc::clone(&on_release);
            Box::pin(async move {
                // After a deadlock, for one, MySQL would commit each further statement by itself.
                Ok(!shared.guards_transaction.load(SeqCst)
                    || DB::is_in_transaction(connection).await)
            })
        })
}

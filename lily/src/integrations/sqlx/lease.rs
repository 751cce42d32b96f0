//! A connection while someone has it, and what must happen before anyone else does.

use std::sync::Arc;
use std::time::Duration;

use lily::database::{CommitUnknown, Description, OTHER, Operation};
use lily::{Error, Result};
use sqlx::{Connection, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;
use tokio::time::timeout;

use super::Database;
use super::connections::Connections;
use super::drivers::run;
use super::server::Server;
use super::session::Session;
use crate::integrations::sql::queue::Place;

/// How long a lent connection may take to come back. After that, a statement that its borrower dropped is stopped.
const RETURN_TIMEOUT: Duration = Duration::from_millis(500);

/// A lease's places in the queues. They are free only once its connection is, so the server never has more sessions
/// than the pool's size.
pub(super) struct Places {
    pub(super) _own: Place,
    pub(super) _writer: Option<Place>,
}

/// What a connection needs before its next borrower, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    Reset,
    Close,
}

pub(super) struct Lease<DB: Database> {
    pub(super) connections: Arc<Connections<DB>>,
    /// Only the drop takes it.
    held: Option<(Box<Session<DB>>, Places)>,
    need: Need,
    /// Whether the server may be working on a statement whose answer has not been read.
    is_running: bool,
    is_in_transaction: bool,
    /// A statement has failed, which can roll the transaction back.
    pub(super) is_in_doubt: bool,
    /// A savepoint was set before a statement that could commit.
    is_marked: bool,
    /// The statement is not one on rows, and so could begin a transaction.
    pub(super) may_have_begun: bool,
}

impl<DB: Database> Lease<DB> {
    pub(super) fn new(
        connections: Arc<Connections<DB>>,
        session: Box<Session<DB>>,
        places: Places,
    ) -> Self {
        connections.server.monitor.used.increment();
        Self {
            connections,
            held: Some((session, places)),
            need: Need::Nothing,
            is_running: false,
            is_in_transaction: false,
            is_in_doubt: false,
            is_marked: false,
            may_have_begun: false,
        }
    }

    fn session(&mut self) -> &mut Session<DB> {
        &mut self.held.as_mut().expect("only the drop takes it").0
    }

    pub(super) fn connection(&mut self) -> &mut DB::Connection {
        self.session().connection()
    }

    /// Notes that `sql` is about to be sent. Unless [`end`](Self::end) follows, the drop stops it.
    pub(super) fn start(&mut self, sql: &str) -> Operation {
        if !DB::DIALECT.is_stateless(sql) {
            self.may_have_begun = !DB::DIALECT.is_on_rows_or(sql, &[]);
            // The reset keeps prepared statements, and sqlx's cache would not know of any that were dropped.
            let can_reset = DB::RESETS_ALL
                && !DB::DIALECT.names_any(sql, &["deallocate", "discard", "prepare"]);
            self.need = self.need.max(if can_reset { Need::Reset } else { Need::Close });
        }
        self.start_own(sql)
    }

    fn start_own(&mut self, sql: &str) -> Operation {
        self.is_running = true;
        self.connections.server.monitor.operation(|| DB::DIALECT.describe(sql))
    }

    /// Notes how the statement has ended, and tells whether the connection is ready for another.
    pub(super) fn end(&mut self, operation: Operation, error: Option<&sqlx::Error>) -> bool {
        let refusal = error.and_then(sqlx::Error::as_database_error);
        operation
            .end(|| error.map(|_| refusal.and_then(DB::code).unwrap_or_else(|| OTHER.to_owned())));
        if let Some(refusal) = refusal {
            // The reset also shows whether the error has ended the session.
            self.need =
                self.need.max(if DB::is_read_only(refusal) { Need::Close } else { Need::Reset });
            (self.is_in_doubt, self.may_have_begun) = (true, false);
        }
        self.is_running = error.is_some() && refusal.is_none();
        !self.is_running
    }

    pub(super) async fn lend<T>(
        &mut self,
        work: impl AsyncFnOnce(sqlx::Pool<DB>) -> Result<T>,
    ) -> Result<T> {
        let monitor = &self.connections.server.monitor;
        let operation = monitor.operation(|| Description::named("with_pool".to_owned()));
        (self.is_running, self.need) = (true, self.need.max(Need::Reset));
        let is_in_transaction = self.is_in_transaction;
        let result = self.session().lend(is_in_transaction, work).await;
        operation
            .end(|| result.as_ref().err()?.downcast_ref::<sqlx::Error>().map(|_| OTHER.to_owned()));
        self.is_running = false;
        result
    }

    /// Takes the connection back after [`lend`](Self::lend), with its transaction.
    pub(super) async fn take_back(&mut self) -> Result<()> {
        self.is_running = true;
        self.session().take_back().await?;
        self.is_running = false;
        Ok(())
    }

    /// Fails if the borrower has left a transaction open, since the drop rolls that back.
    pub(super) async fn confirm_committed(&mut self) -> Result<()> {
        self.is_running = true;
        if self.session().is_lent()
            && !matches!(timeout(RETURN_TIMEOUT, self.session().take_back()).await, Ok(Ok(())))
        {
            // The borrower has dropped a statement or seen the connection break, and has succeeded all the same.
            return Ok(());
        }
        let limit = self.connections.server.config.connect_timeout;
        let is_open = timeout(limit, DB::was_left_open(self.connection())).await;
        self.is_running = is_open.is_err();
        match is_open {
            Ok(true) => Err(Error::internal("rolled back, because a transaction was left open")),
            _ => Ok(()),
        }
    }

    pub(super) async fn begin(&mut self) -> Result<()> {
        (self.is_running, self.is_in_transaction) = (true, true);
        let statement = DB::BEGIN.into_sql_str();
        // Through sqlx, so that a borrower's own `begin` knows to make a savepoint.
        let result = DB::TransactionManager::begin(self.connection(), Some(statement)).await;
        self.is_running = result.is_err();
        Ok(result?)
    }

    /// Fails if the server has ended the transaction. It is asked only if there is reason to.
    pub(super) async fn confirm_transaction(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_in_doubt) {
            return Ok(());
        }
        self.is_running = true;
        let is_open = DB::is_in_transaction(self.connection()).await;
        self.is_running = false;
        match is_open {
            true => Ok(()),
            false => Err(Error::internal(
                "the transaction was rolled back, because a statement had failed",
            )),
        }
    }

    /// Sets a savepoint, by which [`confirm_mark`](Self::confirm_mark) knows this transaction from any later one.
    pub(super) async fn mark(&mut self) -> Result<()> {
        (self.is_running, self.is_marked) = (true, true);
        run::<DB>(self.connection(), "SAVEPOINT lily_mark").await?;
        self.is_running = false;
        Ok(())
    }

    pub(super) fn is_marked(&self) -> bool {
        self.is_marked
    }

    pub(super) async fn confirm_mark(&mut self) -> Result<()> {
        (self.is_running, self.is_marked) = (true, false);
        let released = run::<DB>(self.connection(), "RELEASE SAVEPOINT lily_mark").await;
        released.map_err(|_| CommitUnknown::error("a statement has ended the transaction"))?;
        self.is_running = false;
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        let operation = self.start_own("COMMIT");
        let result = DB::TransactionManager::commit(self.connection()).await;
        self.end(operation, result.as_ref().err());
        self.is_in_transaction = result.is_err();
        result.map_err(|error| {
            match error.as_database_error().is_some_and(DB::has_refused_commit) {
                true => error.into(),
                false => CommitUnknown::error(error),
            }
        })
    }
}

impl<DB: Database> Drop for Lease<DB> {
    fn drop(&mut self) {
        let Some((mut session, places)) = self.held.take() else { return };
        let Self { mut need, is_running, is_in_transaction, .. } = *self;
        self.connections.server.monitor.used.decrement();
        if !is_running && !is_in_transaction && need == Need::Nothing {
            let Some(unwanted) = self.connections.keep(session) else { return };
            (session, need) = (unwanted, Need::Close);
        }
        let connections = Arc::clone(&self.connections);
        self.connections.spawn(async move {
            let server = &connections.server;
            if is_running || clean(&mut session, server, need, is_in_transaction).await.is_err() {
                session.stop(server).await;
            } else if need == Need::Close {
                session.close(server).await;
            } else if let Some(unwanted) = connections.keep(session) {
                unwanted.close(server).await;
            }
            drop(places);
        });
    }
}

/// Undoes what a lease has left in its session.
async fn clean<DB: Database>(
    session: &mut Session<DB>,
    server: &Server<DB>,
    need: Need,
    is_in_transaction: bool,
) -> Result<()> {
    if session.is_lent() {
        timeout(RETURN_TIMEOUT, session.take_back()).await??;
    }
    let clean = async {
        if is_in_transaction {
            DB::TransactionManager::rollback(session.connection()).await?;
        }
        if need == Need::Reset {
            session.reset(server).await?;
        }
        match session.connection().is_in_transaction() {
            true => Err(Error::internal("a borrower's transaction is still open")),
            false => Ok(()),
        }
    };
    timeout(server.config.connect_timeout, clean).await?
}

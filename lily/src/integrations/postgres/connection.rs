//! One connection of the pool: the driver's client, a cache of prepared statements, and the retry of a statement that a
//! migration has made stale. "Behind a pooler" means one in transaction mode, such as PgBouncer.

use std::error::Error as _;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join;
use hashlink::LruCache;
use lily::database::{Monitor, OTHER, Operation};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type, WrongType};
use tokio_postgres::{Client, Column, Error, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::Parameters;
use super::link::{Backend, Link, Refusal, select_backend};
use super::protocol::{is_call, may_be_stale};
use super::scripts::Scripts;
use crate::integrations::sql::Dialect;
use crate::support::sync::lock;

/// The capacity of each connection's cache of prepared statements.
const MOST_STATEMENTS: usize = 256;
/// The maximum number of times that one call prepares its statement, if migrations keep making it stale.
const MOST_ATTEMPTS: u8 = 3;

/// A script that begins a transaction and selects the identity of the server's session (see `Backend`).
///
/// The `SELECT` runs in a separate transaction, since the borrower's `SET TRANSACTION` must come before any query. The
/// server dates both transactions from the script's arrival, so the selected time also identifies the second.
macro_rules! begin_identified {
    ($first:literal) => {
        concat!("/*lily begin*/", $first, "BEGIN;", select_backend!(), ";ROLLBACK;BEGIN")
    };
}

/// A borrowed connection. It dereferences to the driver's [`Client`].
///
/// Its own `query`, `query_one`, `query_opt` and `execute` differ from the client's: they cache each prepared
/// statement, and prepare it again after a migration has changed its types.
pub struct Connection {
    pub(super) client: Client,
    pub(super) link: Arc<Link>,
    driver: AbortOnDropHandle<()>,
    monitor: Arc<Monitor>,
    pub(super) scripts: Scripts,
    statements: Mutex<LruCache<Box<str>, Statement>>,
    /// The number of statements that are running, or whose futures were dropped before they completed.
    unfinished: AtomicUsize,
    /// The borrower has used the driver's client through `Deref`. `unfinished` does not count those statements.
    was_bypassed: AtomicBool,
    /// A commit is running, or a reset behind a pooler. Neither may be cancelled on the server.
    pub(super) is_ending: AtomicBool,
    /// The connection serves `Postgres::run` behind a pooler. A transaction stays open to keep the session, and each
    /// statement commits it and begins the next.
    pub(super) commits_each: AtomicBool,
    /// Serializes statements while `commits_each` is set. Otherwise they would share a transaction, and the failure of
    /// one would roll back another.
    turn: tokio::sync::Mutex<()>,
    /// How long connecting took, which is several round trips.
    pub(super) latency: Duration,
    /// The watchdog round (see `Pool::round`) from which the connection is closed instead of reused.
    pub(super) retires_in: AtomicU32,
    /// The watchdog round in which the connection last returned to the pool.
    pub(super) idle_since: u32,
}

/// Evaluates `$run` with `$sql` prepared as `$statement`, and retries if a migration has made the statement stale.
macro_rules! with_statement {
    ($connection:expr, $sql:expr, |$statement:ident| $run:expr) => {{
        let mut attempt = 0;
        loop {
            let stale = $connection.link.stale_statements.load(std::sync::atomic::Ordering::SeqCst);
            let $statement = match $connection.prepare_cached($sql).await {
                Ok(statement) => statement,
                Err(error) => break Err(error),
            };
            let error = match $run {
                Ok(output) => break Ok(output),
                Err(error) => error,
            };
            attempt += 1;
            if !Box::pin($connection.recover($sql, &error, stale, attempt)).await {
                break Err(error);
            }
        }
    }};
}
pub(super) use with_statement;

macro_rules! cached {
    ($($(#[$doc:meta])* $name:ident -> $output:ty;)*) => {$(
        $(#[$doc])*
        /// # Errors
        /// The driver's error, if the parameters do not fit the statement, the server rejects it, the connection is
        /// lost, or the number of rows is not one that the method allows.
        ///
        /// # Cancel safety
        /// If the future is dropped, the statement may still run. When the closure that borrowed the connection ends,
        /// the statement is cancelled on the server and the connection is closed, which rolls back an open transaction.
        pub async fn $name(&self, sql: &str, parameters: Parameters<'_>) -> Result<$output, Error> {
            let operation = self.observe(sql);
            self.unfinished.fetch_add(1, Relaxed);
            let turn = match self.commits_each.load(Relaxed) {
                true => Some(Box::pin(self.take_turn(sql)).await),
                false => None,
            };
            let mut result = with_statement!(self, sql, |statement| {
                self.client.$name(&statement, parameters).await
            });
            if turn.is_some() {
                let commit = Box::pin(self.commit_and_begin()).await;
                result = result.and_then(|output| commit.map(|()| output));
            }
            self.unfinished.fetch_sub(1, Relaxed);
            operation.end(|| result.as_ref().err().map(error_type));
            result
        }
    )*};
}

impl Connection {
    cached! {
        /// Runs a statement, and gives its rows.
        query -> Vec<Row>;
        /// Runs a statement that must give exactly one row.
        query_one -> Row;
        /// Runs a statement that gives one row or none.
        query_opt -> Option<Row>;
        /// Runs a statement, and tells how many rows it changed.
        execute -> u64;
    }

    /// Prepares `sql`, or takes it from the cache, for use with the client's other methods. If a migration has changed
    /// the statement's types, such a method fails without running it, and the next call here prepares it again.
    ///
    /// # Errors
    /// The driver's error, if the server rejects `sql` or the connection is lost.
    ///
    /// # Cancel safety
    /// Cancel safe: the statement is not executed, and is cached only once it has been prepared.
    pub async fn prepare_cached(&self, sql: &str) -> Result<Statement, Error> {
        match self.cached(sql) {
            Some(statement) => Ok(statement),
            None => Box::pin(self.prepare_anew(sql)).await,
        }
    }

    async fn prepare_anew(&self, sql: &str) -> Result<Statement, Error> {
        if self.was_bypassed.load(Relaxed) {
            self.client.clear_type_cache();
        }
        let statement =
            self.client.prepare(sql).await.inspect_err(|_| self.client.clear_type_cache())?;
        let columns = statement.columns().iter().map(Column::type_);
        // A composite type keeps its OID when its fields change, so the driver's cached field order could be stale.
        if statement.params().iter().chain(columns).any(has_composite) {
            self.client.clear_type_cache();
        } else if !self.link.is_behind_pooler() && !is_call(sql) {
            lock(&self.statements).insert(sql.into(), statement.clone());
        }
        Ok(statement)
    }

    fn cached(&self, sql: &str) -> Option<Statement> {
        let mut statements = lock(&self.statements);
        // One stale statement clears the whole cache, since a migration seldom affects only one.
        if self.link.has_stale_cache.load(Relaxed) && self.link.has_stale_cache.swap(false, SeqCst)
        {
            statements.clear();
            self.client.clear_type_cache();
        }
        statements.get(sql).cloned()
    }

    pub(super) fn new(
        (client, link): (Client, Arc<Link>),
        driver: AbortOnDropHandle<()>,
        monitor: Arc<Monitor>,
        scripts: Scripts,
        latency: Duration,
    ) -> Self {
        Self {
            client,
            link,
            driver,
            monitor,
            scripts,
            statements: Mutex::new(LruCache::new(MOST_STATEMENTS)),
            unfinished: AtomicUsize::new(0),
            was_bypassed: AtomicBool::new(false),
            is_ending: AtomicBool::new(false),
            commits_each: AtomicBool::new(false),
            turn: tokio::sync::Mutex::new(()),
            latency,
            retires_in: AtomicU32::new(u32::MAX),
            idle_since: 0,
        }
    }

    /// Retires or closes the connection if a statement's error shows that it should not be used again.
    pub(super) fn note_failure(&self, error: &Error) {
        match error.code() {
            // The server may have been demoted, and a new connection may find the primary.
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => self.retires_in.store(0, Relaxed),
            Some(&SqlState::INVALID_TRANSACTION_TERMINATION) if self.link.is_behind_pooler() => {
                self.link.refuse(Refusal::CommittingProcedure);
            }
            _ => {}
        }
    }

    /// Whether to prepare and run the failed statement again. `stale` is `Link::stale_statements` before the attempt.
    pub(super) async fn recover(&self, sql: &str, error: &Error, stale: u32, attempt: u8) -> bool {
        self.note_failure(error);
        // The driver refused the values and sent nothing. They may be meant for the types after a migration.
        if error.source().is_some_and(|cause| cause.is::<WrongType>()) {
            lock(&self.statements).remove(sql);
            self.client.clear_type_cache();
            return attempt == 1;
        }
        // A concurrent statement may be what raised `stale_statements`. A retry is still harmless, since this statement
        // failed as a whole. The exception is a `CALL`, whose procedure may have committed part of its work.
        if !error.code().is_some_and(|code| may_be_stale(code.code().as_bytes())) || is_call(sql) {
            return false;
        }
        // `check_connection` waits for the answers to all that was sent, which brings the transaction status up to
        // date.
        if self.link.stale_statements.load(SeqCst) == stale
            || attempt == MOST_ATTEMPTS
            || self.client.check_connection().await.is_err()
        {
            return false;
        }
        let undo = lock(&self.link.undo).take();
        match undo {
            Some(undo) => self.client.batch_execute(undo).await.is_ok(),
            None => !self.link.is_in_transaction(),
        }
    }

    pub(super) async fn begin(&self) -> Result<(), Error> {
        self.link.is_transaction_managed.store(true, SeqCst);
        if self.link.is_behind_pooler() {
            return Box::pin(self.identify(begin_identified!(""))).await;
        }
        self.link.must_begin.store(true, SeqCst);
        Ok(())
    }

    async fn identify(&self, script: &str) -> Result<(), Error> {
        let answer = self.client.simple_query(script).await?;
        *lock(&self.link.backend) = Backend::read(&answer);
        Ok(())
    }

    async fn take_turn(&self, sql: &str) -> tokio::sync::MutexGuard<'_, ()> {
        if Dialect::Postgres.controls_transaction(sql, true) {
            self.link.refuse(Refusal::UncountedStatement);
        }
        let turn = self.turn.lock().await;
        // Restart the transaction, or `now()` would be the time at which the previous statement ended.
        if self.identify(begin_identified!("ROLLBACK;")).await.is_err() {
            self.link.cut();
        }
        turn
    }

    /// Commits, and leaves a new transaction open so that the pooler does not reassign the session. The second script
    /// opens that transaction if the commit fails. Both are sent before any answer arrives.
    async fn commit_and_begin(&self) -> Result<(), Error> {
        self.is_ending.store(true, SeqCst);
        let commit = self.commit_by("/*lily*/COMMIT;BEGIN");
        let begin = self.client.batch_execute("/*lily*/ROLLBACK;BEGIN");
        let (commit, begin) = join(commit, begin).await;
        self.is_ending.store(false, SeqCst);
        if begin.is_err() {
            self.link.cut();
        }
        commit.map(drop)
    }

    /// Runs a script that commits. It fails only if the server has not confirmed the commit, and otherwise tells
    /// whether the rest of the script has succeeded too.
    pub(super) async fn commit_by(&self, script: &str) -> Result<bool, Error> {
        let commits = self.link.commits.load(SeqCst);
        match self.client.batch_execute(script).await {
            Err(error) if self.link.commits.load(SeqCst) == commits => Err(error),
            result => Ok(result.is_ok()),
        }
    }

    pub(super) fn observe(&self, sql: &str) -> Operation {
        self.monitor.operation(|| Dialect::Postgres.describe(sql))
    }

    /// Whether the future of a statement was dropped, so that the server may still be running it.
    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished.load(Relaxed) > 0
    }

    /// If the borrower used the driver's client directly, waits until the server has answered all those statements,
    /// since their futures may have been dropped.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        match self.was_bypassed.swap(false, Relaxed) {
            true => self.client.check_connection().await.map(|()| self.client.clear_type_cache()),
            false => Ok(()),
        }
    }

    pub(super) fn into_driver(self) -> AbortOnDropHandle<()> {
        self.driver
    }
}

fn has_composite(kind: &Type) -> bool {
    match kind.kind() {
        Kind::Composite(_) => true,
        Kind::Array(inner) | Kind::Domain(inner) | Kind::Range(inner) | Kind::Multirange(inner) => {
            has_composite(inner)
        }
        _ => false,
    }
}

/// The SQLSTATE code of `error`, or `OTHER`, for a span's `error.type`.
pub(super) fn error_type(error: &Error) -> String {
    error.code().map_or(OTHER, SqlState::code).to_owned()
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.was_bypassed.store(true, Relaxed);
        if self.commits_each.load(Relaxed) {
            self.link.refuse(Refusal::UncountedStatement);
        }
        &self.client
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

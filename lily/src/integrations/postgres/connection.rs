use std::error::Error as _;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join;
use hashlink::LruCache;
use lily::database::{Description, Monitor, OTHER, Operation};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type, WrongType};
use tokio_postgres::{Client, Column, Error, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::link::{Backend, Link, Refusal, select_backend};
use super::protocol::{is_call, may_be_stale};
use super::scripts::Scripts;
use super::{Parameters, sql};
use crate::support::sync::lock;

/// The most prepared statements on one connection.
const MOST_STATEMENTS: usize = 256;
/// How often a statement is prepared for one call, if migrations keep changing it.
const MOST_ATTEMPTS: u8 = 3;

/// The query has a transaction of its own, since `SET TRANSACTION` must come before any query. Both count as
/// begun when the script arrived.
macro_rules! begin_identified {
    ($first:literal) => {
        concat!("/*lily begin*/", $first, "BEGIN;", select_backend!(), ";ROLLBACK;BEGIN")
    };
}

/// A borrowed connection. It dereferences to the driver's [`Client`].
///
/// Its own four methods differ from the client's in that each statement is prepared once, and again after a
/// migration has changed its types.
pub struct Connection {
    pub(super) client: Client,
    pub(super) link: Arc<Link>,
    driver: AbortOnDropHandle<()>,
    monitor: Arc<Monitor>,
    pub(super) scripts: Scripts,
    statements: Mutex<LruCache<Box<str>, Statement>>,
    /// Statements that began and were not seen to end.
    unfinished: AtomicUsize,
    /// The client was reached, whose statements cannot be counted.
    was_bypassed: AtomicBool,
    /// A commit is running, or something else that must not be cancelled.
    pub(super) is_ending: AtomicBool,
    /// It serves `run` behind a pooler, inside a transaction that each statement commits and begins again.
    pub(super) commits_each: AtomicBool,
    /// In that mode statements take turns, or one's failure would undo another.
    turn: tokio::sync::Mutex<()>,
    /// How long connecting took, which is several round trips.
    pub(super) latency: Duration,
    /// The watchdog's round from which it is no longer lent.
    pub(super) retires_in: AtomicU32,
    /// The round in which it was last put back.
    pub(super) idle_since: u32,
}

/// Evaluates `$run` with `$sql` prepared as `$statement`, and again if it failed only for a migration.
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

    /// The prepared form of `sql`, for the client's other methods. If a migration has changed its types, it fails
    /// there without running, and is prepared again at the next call.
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
        // A composite type keeps its id when its fields change, so the driver would go on with their old order.
        if statement.params().iter().chain(columns).any(has_composite) {
            self.client.clear_type_cache();
        } else if !self.link.is_pooled() && !is_call(sql) {
            lock(&self.statements).insert(sql.into(), statement.clone());
        }
        Ok(statement)
    }

    fn cached(&self, sql: &str) -> Option<Statement> {
        let mut statements = lock(&self.statements);
        // A migration seldom changes only one.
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

    /// Acts on what a statement's error says about the connection.
    pub(super) fn note_failure(&self, error: &Error) {
        match error.code() {
            // The server may have been demoted, and a new connection may find the primary.
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => self.retires_in.store(0, Relaxed),
            Some(&SqlState::INVALID_TRANSACTION_TERMINATION) if self.link.is_pooled() => {
                self.link.refuse(Refusal::CommittingProcedure);
            }
            _ => {}
        }
    }

    /// Whether to prepare and run the statement again. `stale` is the link's count from before the attempt.
    pub(super) async fn recover(&self, sql: &str, error: &Error, stale: u32, attempt: u8) -> bool {
        self.note_failure(error);
        // The driver refused the values and sent nothing. They may be meant for the types after a migration.
        if error.source().is_some_and(|cause| cause.is::<WrongType>()) {
            lock(&self.statements).remove(sql);
            self.client.clear_type_cache();
            return attempt == 1;
        }
        // The count may have risen for another statement that runs beside this one. Then this one has failed as
        // a whole, so it does no harm to run it again. But a procedure may have committed a part.
        if !error.code().is_some_and(|code| may_be_stale(code.code().as_bytes())) || is_call(sql) {
            return false;
        }
        // The status is known once all that was sent is answered.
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
        self.link.is_held.store(true, SeqCst);
        if self.link.is_pooled() {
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
        if sql::controls_transaction(sql, true) {
            self.link.refuse(Refusal::UncountedStatement);
        }
        let turn = self.turn.lock().await;
        // Anew, or `now()` would be the time at which the last statement ended.
        if self.identify(begin_identified!("ROLLBACK;")).await.is_err() {
            self.link.cut();
        }
        turn
    }

    /// The second script keeps the session if the commit fails, since both are sent before any answer.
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
        self.monitor.operation(|| Description {
            text: Some(sql::without_values(sql)),
            ..Description::named(sql::first_word(sql).to_ascii_uppercase())
        })
    }

    /// Whether the future of a statement was dropped, so that the server may still be running it.
    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished.load(Relaxed) > 0
    }

    /// Waits for what was sent through the client, in case its future was dropped.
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

/// For a span's `error.type`.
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

use std::fmt;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use hashlink::LruCache;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::Parameters;
use crate::sync::lock;

/// The most prepared statements on one connection.
const MOST_STATEMENTS: usize = 256;

/// A borrowed connection. It dereferences to the driver's [`Client`].
///
/// Its own four methods differ from the client's only in that each statement is prepared once.
pub struct Connection {
    pub(super) client: Client,
    driver: AbortOnDropHandle<()>,
    statements: Mutex<LruCache<Box<str>, Statement>>,
    /// Statements that began and were not seen to end.
    unfinished: AtomicUsize,
    /// The client was reached, whose statements cannot be counted.
    was_bypassed: AtomicBool,
    /// How long connecting took, which is several round trips.
    pub(super) latency: Duration,
}

macro_rules! cached {
    ($($(#[$doc:meta])* $name:ident -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub async fn $name(&self, sql: &str, parameters: Parameters<'_>) -> Result<$output, Error> {
            self.unfinished.fetch_add(1, Ordering::Relaxed);
            let result = match self.prepare_cached(sql).await {
                Ok(statement) => self.client.$name(&statement, parameters).await,
                Err(error) => Err(error),
            };
            self.unfinished.fetch_sub(1, Ordering::Relaxed);
            result.inspect_err(|error| self.forget_if_stale(error))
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

    /// The prepared form of `sql`, for the client's other methods.
    pub async fn prepare_cached(&self, sql: &str) -> Result<Statement, Error> {
        if let Some(statement) = lock(&self.statements).get(sql) {
            return Ok(statement.clone());
        }
        let statement = Box::pin(self.client.prepare(sql)).await?;
        lock(&self.statements).insert(sql.into(), statement.clone());
        Ok(statement)
    }

    pub(super) fn new(client: Client, driver: AbortOnDropHandle<()>, latency: Duration) -> Self {
        let statements = Mutex::new(LruCache::new(MOST_STATEMENTS));
        Self {
            client,
            driver,
            statements,
            unfinished: AtomicUsize::new(0),
            was_bypassed: AtomicBool::new(false),
            latency,
        }
    }

    /// A migration that changes a statement's columns, or a `DEALLOCATE`, would fail it for good.
    pub(super) fn forget_if_stale(&self, error: &Error) {
        let stale = [SqlState::FEATURE_NOT_SUPPORTED, SqlState::INVALID_SQL_STATEMENT_NAME];
        if error.code().is_some_and(|code| stale.contains(code)) {
            lock(&self.statements).clear();
        }
    }

    /// The same, for a borrower's result, since the client's own methods report to no one.
    pub(super) fn note<T>(&self, result: &crate::Result<T>) {
        let cause = result.as_ref().err().and_then(|error| error.downcast_ref());
        cause.inspect(|error| self.forget_if_stale(error));
    }

    /// Whether the future of a statement was dropped, so that the server may still be running it.
    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished.load(Ordering::Relaxed) > 0
    }

    /// Waits for what was sent through the client, in case its future was dropped.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        match self.was_bypassed.swap(false, Ordering::Relaxed) {
            true => self.client.check_connection().await,
            false => Ok(()),
        }
    }

    pub(super) fn into_driver(self) -> AbortOnDropHandle<()> {
        self.driver
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.was_bypassed.store(true, Ordering::Relaxed);
        &self.client
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

//! SQLite. Each connection is a thread, whose statement stops when its progress handler says so.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use lily::database::leading_words;
use lily::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::error::DatabaseError;
use sqlx::migrate::Migrate;
use sqlx::sqlite::{SqliteConnectOptions, SqliteError, SqliteJournalMode};
use sqlx::{ConnectOptions, Executor, Sqlite, SqliteConnection};

use super::super::SqlxConfig;
use super::super::session::Shared;
use super::{Driver, Explanation, Guard, run};
use crate::integrations::sql::Dialect;

/// How many of SQLite's instructions run between two looks at whether to stop.
const PROGRESS_INTERVAL: i32 = 1000;

const BUSY: u8 = 5;
const FULL: u8 = 13;
const CONSTRAINT: u8 = 19;

/// The result code without its extension, which is in the higher bytes.
fn primary_code(error: &dyn DatabaseError) -> Option<u8> {
    error.code()?.parse::<i32>().ok().map(|code| code.to_le_bytes()[0])
}

impl Driver for Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;
    const SYSTEM: &str = "sqlite";
    /// A transaction that began as a reader fails at its first write if another has written since.
    const BEGIN: &str = "BEGIN IMMEDIATE";
    const IS_EMBEDDED: bool = true;

    async fn options(config: &SqlxConfig) -> Result<SqliteConnectOptions> {
        let wrong = |what: &str| Err(Error::internal(format!("the `url` for SQLite {what}")));
        let url = config.url.expose().trim();
        let Some((_, rest)) =
            url.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("sqlite"))
        else {
            return wrong("must begin with `sqlite:`, as in `sqlite:app.db`");
        };
        let options: SqliteConnectOptions = format!("sqlite:{rest}").parse()?;
        let (file, query) =
            (options.get_filename().to_string_lossy(), rest.split_once('?').unwrap_or_default().1);
        if file.is_empty() || file.starts_with("file:") || query.contains("mode=memory") {
            return wrong(
                "must name a file, since a database in memory is lost with its connections; a test can call `test_database`",
            );
        }
        if config.ca_file.is_some() {
            return wrong("leads to no server, so it takes no `ca_file`");
        }
        let options = options.busy_timeout(config.connect_timeout.min(Duration::from_hours(1)));
        Ok(match query {
            _ if query.contains("mode=ro") || query.contains("immutable=") => options,
            // With a write-ahead log, readers and the writer do not wait for each other.
            _ => options
                .create_if_missing(!query.contains("mode=rw") || query.contains("mode=rwc"))
                .journal_mode(SqliteJournalMode::Wal),
        })
    }

    fn address(options: &SqliteConnectOptions) -> (String, u16, String) {
        (String::new(), 0, options.get_filename().display().to_string())
    }

    async fn connect(options: &SqliteConnectOptions) -> sqlx::Result<SqliteConnection> {
        loop {
            // Two processes that turn the log on at once can each be refused, without SQLite's usual wait.
            match options.connect().await {
                Err(error) if error.as_database_error().and_then(primary_code) == Some(BUSY) => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(1..20))).await;
                }
                result => return result,
            }
        }
    }

    fn unreachable(options: SqliteConnectOptions) -> SqliteConnectOptions {
        options.filename(super::NOWHERE).create_if_missing(false)
    }

    async fn prepare(connection: &mut SqliteConnection, shared: &Arc<Shared>) -> sqlx::Result<()> {
        let is_wanted = |shared: Arc<Shared>| move || !shared.is_stopped.load(SeqCst);
        let mut handle = connection.lock_handle().await?;
        handle.set_progress_handler(PROGRESS_INTERVAL, is_wanted(Arc::clone(shared)));
        // The wait for a lock cannot be interrupted, and a short write would commit after it.
        handle.set_commit_hook(is_wanted(Arc::clone(shared)));
        Ok(())
    }

    async fn reset(
        connection: &mut SqliteConnection,
        _: &SqliteConnectOptions,
        _: &str,
    ) -> sqlx::Result<()> {
        run::<Self>(connection, "BEGIN;ROLLBACK;PRAGMA foreign_keys=ON").await
    }

    async fn is_in_transaction(connection: &mut SqliteConnection) -> bool {
        let error = run::<Self>(connection, "BEGIN;ROLLBACK").await.err();
        error
            .as_ref()
            .and_then(sqlx::Error::as_database_error)
            .is_some_and(|it| it.message().contains("within a transaction"))
    }

    /// A write with `RETURNING` commits after its last row, and sqlx would not see that fail.
    fn can_stop_at_first_row(sql: &str) -> bool {
        Self::DIALECT.only_reads(sql)
    }

    fn has_refused_commit(error: &dyn DatabaseError) -> bool {
        matches!(primary_code(error), Some(BUSY | FULL | CONSTRAINT))
    }

    async fn try_lock_migrations(
        _: &mut SqliteConnection,
        options: &SqliteConnectOptions,
    ) -> Result<Option<Guard>> {
        // Not the database's own file: closing any handle to that would release SQLite's locks on it.
        let mut path = options.get_filename().canonicalize()?.into_os_string();
        path.push("-lock");
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Arc::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    async fn create_temporary(_: &SqlxConfig) -> Result<(String, Guard)> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("test.db").display().to_string();
        Ok((format!("sqlite:{}", utf8_percent_encode(&file, NON_ALPHANUMERIC)), Arc::new(folder)))
    }

    fn executor(connection: &mut SqliteConnection) -> impl Executor<'_, Database = Self> {
        connection
    }

    fn ledger(connection: &mut SqliteConnection) -> &mut (dyn Migrate + Send) {
        connection
    }
}

pub(super) fn explain(error: &dyn DatabaseError) -> Option<Explanation> {
    let (code, message) =
        (error.try_downcast_ref::<SqliteError>().and_then(|it| primary_code(it))?, error.message());
    // These name only parts of the schema, or a word of the statement.
    let is_safe = code == CONSTRAINT
        || ["no such ", "near ", "table ", "index "].iter().any(|it| message.starts_with(it));
    Some(Explanation {
        text: format!("SQLite {code}: {}", if is_safe { message } else { leading_words(message) }),
        response: (code == BUSY)
            .then(|| Error::overloaded("The database is too busy. Try again shortly.")),
    })
}

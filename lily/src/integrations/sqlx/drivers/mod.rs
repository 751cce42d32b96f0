//! What differs among the three databases.

#[cfg(feature = "sqlx-mysql")]
mod mysql;
#[cfg(any(feature = "sqlx-mysql", feature = "sqlx-postgres"))]
mod network;
#[cfg(feature = "sqlx-postgres")]
mod postgres;
#[cfg(feature = "sqlx-sqlite")]
mod sqlite;

use std::any::Any;
use std::sync::Arc;

use lily::{Error, Result};
use sqlx::error::DatabaseError;
use sqlx::migrate::Migrate;
use sqlx::{ConnectOptions, Connection, Executor, SqlSafeStr};

use super::SqlxConfig;
use super::session::Shared;
use crate::integrations::sql::Dialect;

/// `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`.
pub trait Database: Driver {}

impl<DB: Driver> Database for DB {}

pub(super) type Options<DB> = <<DB as sqlx::Database>::Connection as Connection>::Options;

/// Undoes something when it is dropped.
pub(super) type Guard = Arc<dyn Any + Send + Sync>;

/// A path at which nothing can be.
const NOWHERE: &str = "/dev/null/nowhere";

/// What has become of a session that was to end.
pub enum Fate {
    Gone,
    Ending,
    /// It runs nothing, and was left alone.
    Idle,
}

/// What Lily makes of a database's error.
pub(super) struct Explanation {
    /// For the log. It begins with one of [`PREFIXES`], and quotes no data.
    pub(super) text: String,
    /// For the client, in place of a 500.
    pub(super) response: Option<Error>,
}

pub(super) const PREFIXES: [&str; 3] = ["MySQL ", "PostgreSQL ", "SQLite "];

pub(super) fn explain(error: &dyn DatabaseError) -> Option<Explanation> {
    let drivers: &[fn(&dyn DatabaseError) -> Option<Explanation>] = &[
        #[cfg(feature = "sqlx-mysql")]
        mysql::explain,
        #[cfg(feature = "sqlx-postgres")]
        postgres::explain,
        #[cfg(feature = "sqlx-sqlite")]
        sqlite::explain,
    ];
    drivers.iter().find_map(|explain| explain(error))
}

/// Runs a script that has no parameters.
pub(super) async fn run<DB: Driver>(
    connection: &mut DB::Connection,
    script: impl SqlSafeStr,
) -> sqlx::Result<()> {
    DB::executor(connection).execute(script.into_sql_str()).await.map(drop)
}

/// No other crate can name this, which seals [`Database`].
pub trait Driver: sqlx::Database {
    const DIALECT: Dialect;
    /// OpenTelemetry's `db.system.name`.
    const SYSTEM: &str;
    const BEGIN: &str = "BEGIN";
    /// Whether it runs in this process, with one writer at a time.
    const IS_EMBEDDED: bool = false;
    /// Whether [`reset`](Self::reset) undoes all that a statement can leave in a session. If not, the connection is closed
    /// after any statement that may have left something.
    const RESETS_ALL: bool = false;
    /// Whether a statement other than `COMMIT` can commit.
    const COMMITS_IMPLICITLY: bool = false;

    fn options(config: &SqlxConfig) -> impl Future<Output = Result<Options<Self>>> + Send;

    /// The host, the port and the database.
    fn address(options: &Options<Self>) -> (String, u16, String);

    /// Opens a connection outside the pool.
    fn connect(
        options: &Options<Self>,
    ) -> impl Future<Output = sqlx::Result<Self::Connection>> + Send {
        options.connect()
    }

    /// The options of the session that is called `name`.
    fn named(options: Options<Self>, _name: &str) -> Options<Self> {
        options
    }

    /// Options with which connecting fails at once, and is not tried again.
    fn unreachable(options: Options<Self>) -> Options<Self>;

    /// Makes a new session one that can be stopped.
    fn prepare(
        _: &mut Self::Connection,
        _: &Arc<Shared>,
    ) -> impl Future<Output = sqlx::Result<()>> + Send {
        async { Ok(()) }
    }

    /// Asks the server, over `control`, to end the session that is called `name`.
    fn end_session(
        _control: &mut Self::Connection,
        _name: &str,
    ) -> impl Future<Output = sqlx::Result<Fate>> + Send {
        async { Ok(Fate::Gone) }
    }

    /// Makes the session ready for another borrower. It fails rather than leave a transaction open.
    fn reset(
        connection: &mut Self::Connection,
        options: &Options<Self>,
        name: &str,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// Asks the server whether the session has a transaction that could commit.
    fn is_in_transaction(connection: &mut Self::Connection) -> impl Future<Output = bool> + Send;

    /// The same for a session that should have none, so that even a failed one counts.
    fn was_left_open(connection: &mut Self::Connection) -> impl Future<Output = bool> + Send {
        Self::is_in_transaction(connection)
    }

    /// Whether sqlx's `fetch_optional` sees `sql` to its end, or may leave it at its first row.
    fn can_stop_at_first_row(sql: &str) -> bool;

    fn code(error: &dyn DatabaseError) -> Option<String> {
        error.code().map(Into::into)
    }

    /// Whether the server has refused a write because it is a replica. After a failover, a new connection does better.
    fn is_read_only(_: &dyn DatabaseError) -> bool {
        false
    }

    /// Whether this answer to a `COMMIT` means for sure that nothing was committed.
    fn has_refused_commit(error: &dyn DatabaseError) -> bool;

    /// Takes the lock for migrations if it is free. It is held until both the guard and the connection are dropped.
    fn try_lock_migrations(
        connection: &mut Self::Connection,
        options: &Options<Self>,
    ) -> impl Future<Output = Result<Option<Guard>>> + Send;

    /// Creates an empty database. Gives its URL, and a guard that removes it.
    fn create_temporary(
        config: &SqlxConfig,
    ) -> impl Future<Output = Result<(String, Guard)>> + Send;

    /// These two spare each generic function its bounds on the connection.
    fn executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self>;

    fn ledger(connection: &mut Self::Connection) -> &mut (dyn Migrate + Send);
}

//! MySQL and MariaDB. A session is known by a named lock that it holds. Its id would not do, since after a restart or a
//! failover that can be another client's.

use std::sync::Arc;

use lily::database::leading_words;
use lily::{Error, Result};
use sqlx::error::DatabaseError;
use sqlx::migrate::Migrate;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySql, MySqlConnection, Row};

use super::super::SqlxConfig;
use super::super::session::Shared;
use super::{Driver, Explanation, Fate, Guard, network, run};
use crate::integrations::sql::Dialect;

const KEYS: [&str; 15] = [
    "charset",
    "collation",
    "socket",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "sslca",
    "sslcert",
    "sslkey",
    "sslmode",
    "statement-cache-capacity",
    "time-zone",
    "timezone",
    "tls-sni-servername",
];

const NO_SUCH_THREAD: u16 = 1094;
/// A lock's timeout, a deadlock, and a conflict in group replication.
const ROLLED_BACK: [u16; 3] = [1205, 1213, 3101];
const READ_ONLY: [u16; 3] = [1290, 1792, 1836];

fn number(error: &dyn DatabaseError) -> u16 {
    error.try_downcast_ref::<MySqlDatabaseError>().map_or(0, MySqlDatabaseError::number)
}

/// Runs a script that ends with a query, and gives the number that this returns.
async fn ask(connection: &mut MySqlConnection, script: String) -> sqlx::Result<Option<u64>> {
    let rows = connection.fetch_all(AssertSqlSafe(script)).await?;
    rows.last().map_or(Ok(None), |row: &MySqlRow| row.try_get_unchecked(0))
}

/// Runs `script`, and checks that the answer is its own. A borrower that drops a query in mid-packet leaves sqlx an
/// answer behind.
async fn run_in_step(connection: &mut MySqlConnection, script: &str) -> sqlx::Result<()> {
    let mark = fastrand::u64(..);
    match ask(connection, format!("{script};SELECT {mark}")).await? == Some(mark) {
        true => Ok(()),
        false => Err(sqlx::Error::Protocol("the answers are out of step".to_owned())),
    }
}

impl Driver for MySql {
    const DIALECT: Dialect = Dialect::MySql;
    const SYSTEM: &str = "mysql";
    const COMMITS_IMPLICITLY: bool = true;

    async fn options(config: &SqlxConfig) -> Result<MySqlConnectOptions> {
        let mut options = MySqlConnectOptions::from_url(&network::parse::<Self>(config, &KEYS)?)?;
        if options.get_database().is_none() {
            return Err(Error::internal("the `url` for MySQL names no database"));
        }
        if let Some(file) = &config.ca_file {
            lily::client::certificates(file)?;
            options = options.ssl_ca(file);
        }
        let is_verified = match options.get_ssl_mode() {
            // sqlx trusts the system's authorities too, so without the name anyone's certificate would do.
            MySqlSslMode::Required | MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity => true,
            _ if config.ca_file.is_some() => true,
            MySqlSslMode::Disabled => false,
            MySqlSslMode::Preferred => {
                options.get_socket().is_none()
                    && !network::is_near(options.get_host(), config).await?
            }
        };
        Ok(if is_verified { options.ssl_mode(MySqlSslMode::VerifyIdentity) } else { options })
    }

    fn address(options: &MySqlConnectOptions) -> (String, u16, String) {
        (
            options.get_host().to_owned(),
            options.get_port(),
            options.get_database().unwrap_or_default().to_owned(),
        )
    }

    fn unreachable(options: MySqlConnectOptions) -> MySqlConnectOptions {
        options.socket(super::NOWHERE)
    }

    async fn prepare(connection: &mut MySqlConnection, shared: &Arc<Shared>) -> sqlx::Result<()> {
        // A server's default can be not to commit each statement, or to begin a transaction at each commit.
        let script = format!("SET autocommit=1,completion_type=0;DO GET_LOCK('{}',0)", shared.name);
        run::<Self>(connection, AssertSqlSafe(script)).await
    }

    async fn end_session(control: &mut MySqlConnection, name: &str) -> sqlx::Result<Fate> {
        let Some(id) = ask(control, format!("SELECT IS_USED_LOCK('{name}')")).await? else {
            return Ok(Fate::Gone);
        };
        match run::<Self>(control, AssertSqlSafe(format!("KILL CONNECTION {id}"))).await {
            Err(error) if error.as_database_error().map(number) != Some(NO_SUCH_THREAD) => {
                Err(error)
            }
            _ => Ok(Fate::Ending),
        }
    }

    async fn reset(
        connection: &mut MySqlConnection,
        _: &MySqlConnectOptions,
        name: &str,
    ) -> sqlx::Result<()> {
        let script = format!(
            "ROLLBACK;UNLOCK TABLES;SET autocommit=1,completion_type=0;DO RELEASE_ALL_LOCKS();DO GET_LOCK('{name}',0)"
        );
        run_in_step(connection, &script).await
    }

    async fn is_in_transaction(connection: &mut MySqlConnection) -> bool {
        // Outside a transaction, the savepoint is gone at once.
        run_in_step(connection, "SAVEPOINT lily;RELEASE SAVEPOINT lily").await.is_ok()
    }

    /// The statement would run on, and the rest of its answer would be left in the socket.
    fn can_stop_at_first_row(_: &str) -> bool {
        false
    }

    fn code(error: &dyn DatabaseError) -> Option<String> {
        Some(number(error).to_string())
    }

    fn is_read_only(error: &dyn DatabaseError) -> bool {
        READ_ONLY.contains(&number(error))
    }

    fn has_refused_commit(error: &dyn DatabaseError) -> bool {
        ROLLED_BACK.contains(&number(error)) || Self::is_read_only(error)
    }

    async fn try_lock_migrations(
        connection: &mut MySqlConnection,
        _: &MySqlConnectOptions,
    ) -> Result<Option<Guard>> {
        // A lock's name holds for the whole server, and has at most 64 characters.
        let script = "SET autocommit=1,completion_type=0;SELECT GET_LOCK(CONCAT('lily_migrations_',CRC32(DATABASE())),0)";
        Ok((ask(connection, script.to_owned()).await? == Some(1)).then(|| Arc::new(()) as Guard))
    }

    async fn create_temporary(config: &SqlxConfig) -> Result<(String, Guard)> {
        network::create_temporary::<Self>(config).await
    }

    fn executor(connection: &mut MySqlConnection) -> impl Executor<'_, Database = Self> {
        connection
    }

    fn ledger(connection: &mut MySqlConnection) -> &mut (dyn Migrate + Send) {
        connection
    }
}

pub(super) fn explain(error: &dyn DatabaseError) -> Option<Explanation> {
    let error = error.try_downcast_ref::<MySqlDatabaseError>()?;
    let (number, message) = (error.number(), error.message());
    let text = match number {
        // These name only accounts and parts of the schema: access, missing or duplicate objects, nulls, keys, checks.
        1044..=1054
        | 1060
        | 1061
        | 1091
        | 1142
        | 1146
        | 1364
        | 1406
        | 1451
        | 1452
        | 3819
        | 4025 => message,
        _ => leading_words(message),
    };
    Some(Explanation { text: format!("MySQL {number}: {text}"), response: None })
}

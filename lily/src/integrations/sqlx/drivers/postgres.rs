//! PostgreSQL. A session is known by its `application_name`, which unlike its process id follows it through a pooler.

use std::sync::Arc;

use lily::Result;
use sqlx::error::DatabaseError;
use sqlx::migrate::Migrate;
use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgErrorPosition, PgSeverity, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, Postgres, Row};

use super::super::SqlxConfig;
use super::super::session::Shared;
use super::{Driver, Explanation, Fate, Guard, network, run};
use crate::integrations::sql::Dialect;
use crate::integrations::sql::postgres::{MIGRATION_LOCK, RESET, Refusal, UNLOCK};

const KEYS: [&str; 18] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
];

/// sqlx would log each, with any values in it.
const NO_NOTICES: &str = "SET client_min_messages=error";

/// The server keeps 63 bytes of an `application_name`, and the session's own name must be among them.
const OWN_NAME_LENGTH: usize = 40;

fn application_name(options: &PgConnectOptions, name: &str) -> String {
    let own = options.get_application_name().unwrap_or_default().chars();
    let own =
        own.filter(|c| c.is_ascii_alphanumeric() || " -./:_".contains(*c)).take(OWN_NAME_LENGTH);
    format!("{} {name}", own.collect::<String>()).trim_start().to_owned()
}

impl Driver for Postgres {
    const DIALECT: Dialect = Dialect::Postgres;
    const SYSTEM: &str = "postgresql";
    const RESETS_ALL: bool = true;

    async fn options(config: &SqlxConfig) -> Result<PgConnectOptions> {
        let url = network::parse::<Self>(config, &KEYS)?;
        // Servers since version 12 are exact without it, and PgBouncer refuses it.
        let mut options = PgConnectOptions::from_url(&url)?.extra_float_digits(None);
        if let Some(file) = &config.ca_file {
            lily::client::certificates(file)?;
            options = options.ssl_root_cert(file);
        }
        let is_verified = match options.get_ssl_mode() {
            // sqlx trusts the system's authorities too, so without the name anyone's certificate would do.
            PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull => true,
            _ if config.ca_file.is_some() => true,
            PgSslMode::Disable | PgSslMode::Allow => false,
            PgSslMode::Prefer => {
                let address = url.query_pairs().filter(|(key, _)| key == "hostaddr").last();
                let address =
                    address.map(|(_, it)| it.into_owned()).or(std::env::var("PGHOSTADDR").ok());
                let host = address.as_deref().unwrap_or(options.get_host());
                options.get_socket().is_none() && !network::is_near(host, config).await?
            }
        };
        Ok(if is_verified { options.ssl_mode(PgSslMode::VerifyFull) } else { options })
    }

    fn address(options: &PgConnectOptions) -> (String, u16, String) {
        let database = options.get_database().unwrap_or(options.get_username());
        (options.get_host().to_owned(), options.get_port(), database.to_owned())
    }

    fn named(options: PgConnectOptions, name: &str) -> PgConnectOptions {
        let name = application_name(&options, name);
        options.application_name(&name)
    }

    fn unreachable(options: PgConnectOptions) -> PgConnectOptions {
        options.socket(super::NOWHERE)
    }

    async fn prepare(connection: &mut PgConnection, _: &Arc<Shared>) -> sqlx::Result<()> {
        run::<Self>(connection, NO_NOTICES).await
    }

    async fn end_session(control: &mut PgConnection, name: &str) -> sqlx::Result<Fate> {
        // Behind a pooler, a session that is idle or is being renamed with `SET` is about to be another client's.
        // A role that the URL has set may not be allowed to signal.
        let script = format!(
            "SET LOCAL ROLE NONE; SELECT CASE WHEN state = 'idle' OR query LIKE 'SET %' AND query_start > now() - interval '50ms' \
             THEN false \
             ELSE pg_catalog.pg_terminate_backend(pid) END \
             FROM pg_catalog.pg_stat_activity WHERE application_name LIKE '%{name}'"
        );
        let sessions = control.fetch_all(AssertSqlSafe(script)).await?;
        Ok(match sessions.iter().map(|row| row.get::<bool, _>(0)).max() {
            None => Fate::Gone,
            Some(true) => Fate::Ending,
            Some(false) => Fate::Idle,
        })
    }

    async fn reset(
        connection: &mut PgConnection,
        options: &PgConnectOptions,
        name: &str,
    ) -> sqlx::Result<()> {
        // `ROLLBACK` alone would log a warning. A pooler passes startup parameters on with `SET`, which the reset undoes.
        let script = format!(
            "BEGIN;ROLLBACK;CLOSE ALL;{RESET};SET application_name='{}';SET TimeZone='UTC';\
             SET DateStyle='ISO, MDY';SET client_encoding='UTF8';{NO_NOTICES};{UNLOCK}",
            application_name(options, name)
        );
        run::<Self>(connection, AssertSqlSafe(script)).await
    }

    async fn is_in_transaction(connection: &mut PgConnection) -> bool {
        // This fails outside a transaction, and in a failed one, which `COMMIT` would silently roll back.
        run::<Self>(connection, "SAVEPOINT lily;RELEASE lily").await.is_ok()
    }

    async fn was_left_open(connection: &mut PgConnection) -> bool {
        // The two are equal only in the first statement of a transaction. A failed one refuses the question.
        match connection
            .fetch_one("SELECT pg_catalog.now() <> pg_catalog.statement_timestamp()")
            .await
        {
            Ok(row) => row.get(0),
            Err(error) => {
                error.as_database_error().and_then(Self::code).as_deref() == Some("25P02")
            }
        }
    }

    fn can_stop_at_first_row(_: &str) -> bool {
        true
    }

    fn is_read_only(error: &dyn DatabaseError) -> bool {
        error.code().as_deref() == Some("25006")
    }

    fn has_refused_commit(error: &dyn DatabaseError) -> bool {
        // A fatal error, such as that of a shutdown, can come after the commit was written.
        error
            .try_downcast_ref::<PgDatabaseError>()
            .is_some_and(|it| it.severity() == PgSeverity::Error)
    }

    async fn try_lock_migrations(
        connection: &mut PgConnection,
        _: &PgConnectOptions,
    ) -> Result<Option<Guard>> {
        let statement =
            AssertSqlSafe(format!("{NO_NOTICES};SELECT pg_try_advisory_lock({MIGRATION_LOCK})"));
        let is_taken: bool = connection.fetch_one(statement).await?.get(0);
        Ok(is_taken.then(|| Arc::new(()) as Guard))
    }

    async fn create_temporary(config: &SqlxConfig) -> Result<(String, Guard)> {
        network::create_temporary::<Self>(config).await
    }

    fn executor(connection: &mut PgConnection) -> impl Executor<'_, Database = Self> {
        connection
    }

    fn ledger(connection: &mut PgConnection) -> &mut (dyn Migrate + Send) {
        connection
    }
}

pub(super) fn explain(error: &dyn DatabaseError) -> Option<Explanation> {
    let error = error.try_downcast_ref::<PgDatabaseError>()?;
    let refusal = Refusal {
        code: error.code(),
        message: error.message(),
        detail: error.detail(),
        context: error.r#where(),
        has_position: matches!(error.position(), Some(PgErrorPosition::Original(_))),
    };
    Some(Explanation {
        text: format!("PostgreSQL {}", refusal.without_data()),
        response: refusal.response(),
    })
}

//! `lily::sqlx`. The modules of `suite!` are compiled once for each database.

#![expect(clippy::duplicate_mod, reason = "a controller cannot be generic")]

mod servers;

use std::time::Duration;

use lily::Settings;
use lily::sqlx::{Database, Pool, SqlxConfig};
use lily_tests::stores::{Server, Store};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

/// What the tests must say differently to each database.
struct Dialect {
    store: Option<Store>,
    /// Runs for a minute or more.
    slow: &'static str,
    /// Counts the sessions that run `slow`. SQLite cannot tell.
    running: Option<&'static str>,
    /// Counts the other sessions of this database.
    sessions: Option<&'static str>,
    /// Takes about a millisecond, and gives its parameter back.
    echo: &'static str,
    insert: &'static str,
    /// Changes the session, and gives 1 while that change is there.
    state: (&'static str, &'static str),
}

macro_rules! suite {
    ($group:literal) => {
        const GROUP: &str = $group;

        /// `#[controller]` on an impl, in this database's group.
        macro_rules! actions {
            ($actions:item) => {
                #[lily::controller(group = $group)]
                $actions
            };
        }

        mod cancellation;
        mod migrations;
        mod storm;
        mod transaction;
        mod usage;

        use super::{Dialect, migrator};

        /// Held by each test that runs the slow statement, since SQLite does not tell whose a thread is.
        static SLOW_TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

        type Fixture = super::Fixture<Db>;
        type Pool = lily::sqlx::Pool<Db>;
        type Transaction = lily::sqlx::Transaction<Db>;

        async fn fixture() -> Fixture {
            Fixture::new(&DIALECT).await
        }

        async fn number(pool: &Pool, sql: &str) -> i64 {
            let query = sqlx::query_scalar(sqlx::AssertSqlSafe(sql));
            query.fetch_one(pool.executor(&crate::common::never())).await.unwrap()
        }
    };
}

#[path = "suite"]
mod postgres {
    type Db = sqlx::Postgres;
    const DIALECT: Dialect = Dialect {
        store: Some(super::Store::Postgres),
        slow: "SELECT count(*) FROM pg_sleep(60)",
        running: Some(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
             AND state = 'active' AND query LIKE '%pg_sleep(60)' AND pid <> pg_backend_pid()",
        ),
        sessions: Some(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
             AND application_name LIKE 'lily-%' AND pid <> pg_backend_pid()",
        ),
        echo: "SELECT $1 FROM pg_sleep(0.001)",
        insert: "INSERT INTO units VALUES ($1, $2)",
        state: (
            "SELECT set_config('app.mark', 'x', false)",
            "SELECT count(*) WHERE current_setting('app.mark', true) = 'x'",
        ),
    };
    suite!("sqlx-postgres");
}

#[path = "suite"]
mod mysql {
    type Db = sqlx::MySql;
    const DIALECT: Dialect = Dialect {
        store: Some(super::Store::MySql),
        // Not `SLEEP`, which notices a closed socket by itself.
        slow: "SELECT BENCHMARK(100000000000, MD5('slow'))",
        running: Some(
            "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'SELECT BENCHMARK%'",
        ),
        sessions: Some(
            "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()",
        ),
        echo: "SELECT ? + SLEEP(0.001)",
        insert: "INSERT INTO units VALUES (?, ?)",
        state: ("SELECT @mark := 1", "SELECT CAST(COALESCE(@mark, 0) AS SIGNED)"),
    };
    suite!("sqlx-mysql");
}

#[path = "suite"]
mod sqlite {
    type Db = sqlx::Sqlite;
    const DIALECT: Dialect = Dialect {
        store: None,
        slow: "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
        running: None,
        sessions: None,
        echo: "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000) SELECT $1 + min(i) - 1 FROM n",
        insert: "INSERT INTO units VALUES ($1, $2)",
        state: ("CREATE TEMP TABLE mark (id int)", "SELECT count(*) FROM sqlite_temp_master"),
    };
    suite!("sqlx-sqlite");
}

/// A new database with the table `units`, and a pool on it that is not the app's.
struct Fixture<DB: Database> {
    observer: Pool<DB>,
    config: SqlxConfig,
    _server: Option<Server>,
}

impl<DB: Database> Fixture<DB> {
    async fn new(dialect: &Dialect) -> Self {
        let server = match dialect.store {
            Some(store) => Some(Server::any(store).await),
            None => None,
        };
        let url = server.as_ref().map_or("sqlite:unused.db", |server| &server.url);
        let config = SqlxConfig::new(url).for_test::<DB>().await.unwrap();
        let observer = pool::<DB>(&config).await;
        let create = "CREATE TABLE units (name varchar(40), part bigint, UNIQUE (name, part))";
        sqlx::raw_sql(create).execute(observer.executor(&crate::common::never())).await.unwrap();
        Self { observer, config, _server: server }
    }

    fn sized(&self, size: usize) -> SqlxConfig {
        let mut config = self.config.clone();
        config.pool_size = size.try_into().unwrap();
        config
    }

    async fn pool(&self, size: usize) -> Pool<DB> {
        pool(&self.sized(size)).await
    }
}

async fn pool<DB: Database>(config: &SqlxConfig) -> Pool<DB> {
    try_pool(config).await.unwrap()
}

async fn try_pool<DB: Database>(config: &SqlxConfig) -> lily::Result<Pool<DB>> {
    // Only for its log.
    drop(lily_tests::app(""));
    let mut settings = Settings::default();
    settings.request.cooperation = Duration::from_millis(250);
    Pool::new(config, &settings).await
}

/// What `sqlx::migrate!()` makes of files with these numbers and texts, each named `step`.
fn migrator(files: &[(i64, &str)]) -> Migrator {
    let migration = |&(version, sql): &(i64, &str)| {
        let (no_tx, sql) =
            (sql.starts_with("-- no-transaction"), AssertSqlSafe(sql).into_sql_str());
        Migration::new(version, "step".into(), MigrationType::Simple, sql, no_tx)
    };
    Migrator::with_migrations(files.iter().map(migration).collect())
}

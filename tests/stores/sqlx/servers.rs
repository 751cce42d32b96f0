//! What depends on the server: TLS, restarts, lost commits, poolers and settings.

use futures_util::future::join_all;
use lily::prelude::*;
use lily::sqlx::{CommitUnknown, Database, Migrations, MySql, Pool, Postgres, Sqlite, SqlxConfig};
use lily_tests::stores::{PASSWORD, Proxy, Server, Store};
use lily_tests::{ms, until};

use super::{migrator, pool, try_pool};
use crate::common::{never, postgres, text, within};

async fn run<DB: Database>(pool: &Pool<DB>, sql: &'static str) -> Result<()> {
    Ok(sqlx::raw_sql(sql).execute(pool.executor(&never())).await.map(drop)?)
}

async fn refusal<DB: Database>(config: &SqlxConfig) -> String {
    try_pool::<DB>(config).await.unwrap_err().to_string()
}

async fn verifies_certificates<DB: Database>(store: Store, require: &str) {
    let server = Server::own(store, true).await;
    let mut config = SqlxConfig::new(format!("{}?{require}", server.url));
    assert!(refusal::<DB>(&config).await.contains("UnknownIssuer"));
    config.ca_file = Some(server.ca_file());
    run(&pool::<DB>(&config).await, "SELECT 1").await.unwrap();
}

#[tokio::test]
#[ignore = "needs the servers' programs"]
async fn own_server_a_url_that_requires_tls_has_its_certificate_verified() {
    verifies_certificates::<Postgres>(Store::Postgres, "sslmode=require").await;
    verifies_certificates::<MySql>(Store::MySql, "ssl-mode=REQUIRED").await;
}

async fn outlives_a_restart_and_reports_a_lost_commit<DB: Database>(store: Store) {
    let mut server = Server::own(store, false).await;
    let proxy = Proxy::start(server.port()).await;
    let mut config = SqlxConfig::new(server.url_at(proxy.port));
    (config.readiness, config.connect_timeout) = (true, ms(500));
    let pool = pool::<DB>(&config).await;
    run(&pool, "CREATE TABLE units (id int)").await.unwrap();
    let direct = super::pool::<DB>(&SqlxConfig::new(&*server.url)).await;

    server.stop();
    pool.check(never()).await.unwrap_err();
    until("a refusal", async || run(&pool, "SELECT 1").await.unwrap_err().status() == 503).await;
    let refusal = within(1, "a refusal", run(&direct, "SELECT 1")).await.unwrap_err();
    assert!(refusal.status() == 503 && refusal.to_string().contains("refused"), "{refusal}");
    server.start().await;
    pool.check(never()).await.unwrap();
    run(&pool, "SELECT 1").await.unwrap();

    proxy.silence_at("COMMIT");
    let error = lily::integration::run_with_deadline(
        ms(500),
        ms(2000),
        std::future::pending(),
        async |signal| {
            let insert = sqlx::raw_sql("INSERT INTO units VALUES (1)");
            pool.transaction(&signal, async |transaction| Ok(insert.execute(transaction).await?))
                .await
                .map(drop)
        },
    );
    let error = error.await.unwrap_err();
    assert!(CommitUnknown::is_cause_of(&error) && error.status() == 500, "{error}");
    // The session whose commit was lost holds a lock, until Lily ends it.
    within(3, "its end", run(&pool, "DROP TABLE units")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers' programs"]
async fn own_server_the_pool_outlives_a_restart_and_a_lost_commit_is_unknown() {
    outlives_a_restart_and_reports_a_lost_commit::<Postgres>(Store::Postgres).await;
    outlives_a_restart_and_reports_a_lost_commit::<MySql>(Store::MySql).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL"]
async fn after_a_deadlock_in_mysql_the_rest_of_the_transaction_is_not_committed_by_itself() {
    let server = Server::any(Store::MySql).await;
    let config = SqlxConfig::new(&*server.url).for_test::<MySql>().await.unwrap();
    let (pool, signal, both) =
        (pool::<MySql>(&config).await, never(), tokio::sync::Barrier::new(2));
    run(
        &pool,
        "CREATE TABLE units (id int PRIMARY KEY, n int); INSERT INTO units VALUES (1, 0), (2, 0)",
    )
    .await
    .unwrap();
    let cross = async |own: i32| {
        let add = |id: i32| sqlx::query("UPDATE units SET n = n + 1 WHERE id = ?").bind(id);
        pool.transaction(&signal, async |transaction| {
            add(own).execute(transaction).await?;
            both.wait().await;
            drop(add(3 - own).execute(transaction).await);
            drop(add(own).execute(transaction).await);
            Ok(())
        })
        .await
    };
    let outcomes = join_all([1, 2].map(cross)).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1, "{outcomes:?}");
    let counts =
        sqlx::query_scalar("SELECT n FROM units ORDER BY n").fetch_all(pool.executor(&signal));
    assert_eq!(counts.await.unwrap() as Vec<i32>, [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB's program"]
async fn own_server_a_commit_that_mysql_fails_stores_nothing() {
    let server = Server::own(Store::MySql, false).await;
    let (pool, signal) = (pool::<MySql>(&SqlxConfig::new(&*server.url)).await, never());
    run(&pool, "CREATE TABLE units (id int)").await.unwrap();
    let socket = server.folder().join("socket");
    let admin = format!("mysql://admin@localhost/lily?socket={}", socket.display());
    let mut admin = <sqlx::MySqlConnection as sqlx::Connection>::connect(&admin).await.unwrap();
    let demoted = pool.transaction(&signal, async |transaction| {
        sqlx::raw_sql("INSERT INTO units VALUES (1)").execute(transaction).await?;
        Ok(sqlx::raw_sql("SET GLOBAL read_only = 1").execute(&mut admin).await?)
    });
    let error = demoted.await.unwrap_err();
    assert!(
        error.to_string().contains("MySQL 1290") && !CommitUnknown::is_cause_of(&error),
        "{error}"
    );
    assert!(
        sqlx::query("SELECT * FROM units")
            .fetch_all(pool.executor(&signal))
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn behind_a_postgres_pooler_a_statement_stops_too() {
    let server = Server::any(Store::Postgres).await;
    let (pooler, observer) = (server.pooler("session", 4).await, postgres(&server.url, 1).await);
    let pool = pool::<Postgres>(&SqlxConfig::new(&*pooler.url)).await;
    run(&pool, "SET search_path = other").await.unwrap();
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(61)'";
    tokio::select! {
        _ = run(&pool, "SELECT pg_sleep(61)") => unreachable!(),
        () = until("it to run", async || text(&observer, sleepers).await == "1") => {}
    }
    within(1, "its end", until("it to stop", async || text(&observer, sleepers).await == "0"))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn both_postgres_drivers_share_their_migrations_also_behind_a_pooler() {
    let server = Server::any(Store::Postgres).await;
    let pooler = server.pooler("transaction", 12).await;
    let files = migrator(&[
        (1, "CREATE TABLE runs (id int); INSERT INTO runs VALUES (1); SELECT pg_sleep(0.2)"),
        (2, "-- no-transaction\nCREATE INDEX CONCURRENTLY ON runs (id)"),
        (3, "INSERT INTO runs VALUES (3)"),
    ]);
    for url in [&pooler.url, &server.url] {
        let replicas = join_all((0..3).map(|_| postgres(url, 2))).await;
        for outcome in join_all(replicas.iter().map(|replica| replica.migrate(&files))).await {
            outcome.unwrap();
        }
        pool::<Postgres>(&SqlxConfig::new(&*server.url)).await.migrate(&files).await.unwrap();
        assert_eq!(text(&replicas[0], "SELECT count(*) FROM runs").await, "2");
        let error = replicas[0].migrate(&migrator(&[(1, "SELECT 1")])).await.unwrap_err();
        assert!(error.to_string().contains("`1_step.sql` was changed"), "{error}");
        replicas[0].execute(&never(), "DROP TABLE runs, _sqlx_migrations", &[]).await.unwrap();
    }
}

#[tokio::test]
async fn a_wrong_url_is_refused_without_its_password() {
    let postgres =
        async |url: &str| refusal::<Postgres>(&SqlxConfig::new(url.replace("PW", PASSWORD))).await;
    let sqlite = async |url: &str| refusal::<Sqlite>(&SqlxConfig::new(url)).await;
    let mysql = SqlxConfig::new(format!("mysql://u:{PASSWORD}@127.0.0.1:1/d?useSSL=true"));
    for (error, expected) in [
        (postgres("mysql://u:PW@127.0.0.1:1/d").await, "must begin with `postgres://`"),
        (postgres("postgres://u:a@PW@127.0.0.1:1/d").await, "ambiguous"),
        (postgres("postgres://u@127.0.0.1:1/d?sslpassword=PW").await, "has `sslpassword`"),
        (postgres(" POSTGRES://u:PW@127.0.0.1:1/d\r\n").await, "PostgreSQL at 127.0.0.1:1"),
        (refusal::<MySql>(&mysql).await, "has `useSSL`"),
        (sqlite("app.db").await, "must begin with `sqlite:`"),
        (sqlite("sqlite::memory:").await, "must name a file"),
        (sqlite("sqlite:absent/app.db").await, "SQLite at absent/app.db"),
    ] {
        assert!(error.contains(expected) && !error.contains(PASSWORD), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_test_database_says_that_it_needs_real_time() {
    let error = SqlxConfig::new("sqlite:app.db").for_test::<Sqlite>().await.unwrap_err();
    assert!(error.to_string().contains("real_time"), "{error}");
}

#[tokio::test]
async fn in_sqlite_a_write_that_returns_a_row_and_fails_to_commit_is_an_error() {
    let config = SqlxConfig::new("sqlite:app.db").for_test::<Sqlite>().await.unwrap();
    let create = "CREATE TABLE parents (id int PRIMARY KEY);
        CREATE TABLE children (parent int REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
        CREATE TRIGGER copy AFTER INSERT ON parents BEGIN INSERT INTO children VALUES (new.id); END;";
    Migrations::<Sqlite>::new(migrator(&[(1, create)])).run(&config).await.unwrap();
    let pool = pool::<Sqlite>(&config).await;
    let insert = sqlx::query("INSERT INTO children VALUES (1) RETURNING parent");
    assert!(insert.fetch_one(pool.executor(&never())).await.is_err());
    run(&pool, "SAVEPOINT never_released; INSERT INTO parents VALUES (1)").await.unwrap_err();
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn what_commits_a_mysql_transaction_half_way_makes_its_outcome_unknown() {
    let server = Server::any(Store::MySql).await;
    let config = SqlxConfig::new(&*server.url).for_test::<MySql>().await.unwrap();
    let (pool, signal) = (pool::<MySql>(&config).await, never());
    run(&pool, "CREATE TABLE units (id int); CREATE PROCEDURE harmless() DO 1").await.unwrap();
    run(&pool, "CREATE PROCEDURE commits() BEGIN START TRANSACTION; SIGNAL SQLSTATE '45000'; END")
        .await
        .unwrap();
    for (way, is_unknown) in [("CALL harmless()", false), ("CALL commits()", true), ("lent", true)]
    {
        let outcome = pool.transaction(&signal, async |transaction| {
            sqlx::raw_sql("INSERT INTO units VALUES (1)").execute(transaction).await?;
            if way != "lent" {
                return Ok(sqlx::raw_sql(way).execute(transaction).await?);
            }
            let change_schema = async |pool: sqlx::MySqlPool| {
                sqlx::raw_sql("CREATE TABLE more (id int)").execute(&pool).await?;
                Ok(sqlx::raw_sql("DO 1").execute(&pool).await?)
            };
            transaction.with_pool(change_schema).await
        });
        assert_eq!(
            outcome.await.err().map(|error| CommitUnknown::is_cause_of(&error)),
            is_unknown.then_some(true),
            "{way}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn in_postgres_no_script_escapes_a_cancel_or_the_reset_and_no_value_reaches_the_log() {
    let server = Server::any(Store::Postgres).await;
    let (pool, observer) =
        (pool::<Postgres>(&SqlxConfig::new(&*server.url)).await, postgres(&server.url, 1).await);
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SET %pg_sleep(62)'";
    tokio::select! {
        _ = run(&pool, "SET LOCAL work_mem = '1MB'; SELECT pg_sleep(62)") => unreachable!(),
        () = until("it to run", async || text(&observer, sleepers).await == "1") => {}
    }
    within(1, "its end", until("it to stop", async || text(&observer, sleepers).await == "0"))
        .await;
    run(&pool, "SELECT set_config('application_name', 'user 7', true)").await.unwrap_err();

    let mut single = SqlxConfig::new(&*server.url);
    single.pool_size = 1.try_into().unwrap();
    let pool = super::pool::<Postgres>(&single).await;
    for sql in ["SELECT 1 AS id INTO TEMP mine", "PREPARE mine AS SELECT 1"] {
        run(&pool, sql).await.unwrap();
        run(&pool, sql).await.unwrap();
    }

    #[derive(Debug, sqlx::Type)]
    #[sqlx(type_name = "text")]
    enum Mood {
        Glad,
    }
    let mood = sqlx::query_scalar::<_, Mood>("SELECT 'ada@example.com'::text")
        .fetch_one(pool.executor(&never()));
    let text = Error::from(mood.await.unwrap_err()).to_string();
    assert!(text.contains("decoding column 0: invalid value") && !text.contains("ada@"), "{text}");
}

//! Statements that were prepared before the schema changed, and the ways to hold the pool.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use futures_util::{SinkExt, TryStreamExt};
use lily::postgres::tokio_postgres::types::private::BytesMut;
use lily::postgres::tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use lily::postgres::tokio_postgres::{self, NoTls};
use lily::postgres::{Parameters, Postgres, Row};
use lily::prelude::*;
use lily_tests::stores::{Server, Store};
use lily_tests::{eventually, logged, ms, until};

use crate::common::{never, postgres, text, try_postgres, within};

const WAYS: [&str; 5] = ["query", "run", "first", "transaction", "stream"];

async fn run(db: &Postgres, way: &str, sql: &str, values: Parameters<'_>) -> Result<Vec<Row>> {
    let signal = never();
    match way {
        "query" => db.query(&signal, sql, values).await,
        "run" => db.run(&signal, async |db| Ok(db.query(sql, values).await?)).await,
        "stream" => db.stream(&signal, sql, values).await?.try_collect().await,
        "first" => db.transaction(&signal, async |db| Ok(db.query(sql, values).await?)).await,
        _ => {
            let work = async |db: &lily::postgres::Connection| {
                db.execute("INSERT INTO earlier VALUES (1)", &[]).await?;
                Ok(db.query(sql, values).await?)
            };
            db.transaction(&signal, work).await
        }
    }
}

/// A value of any enum type.
#[derive(Debug, PartialEq)]
pub(crate) struct Label(pub(crate) String);

impl ToSql for Label {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, lily::BoxError> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        matches!(kind.kind(), Kind::Enum(_))
    }

    to_sql_checked!();
}

impl FromSql<'_> for Label {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, lily::BoxError> {
        Ok(Self(String::from_utf8(raw.to_vec())?))
    }

    fn accepts(kind: &Type) -> bool {
        <Self as ToSql>::accepts(kind)
    }
}

/// Runs `sql` with `before`, migrates, and runs it with `after`. Then `check` must be true.
struct Case<'a> {
    schema: &'a str,
    sql: &'a str,
    before: Parameters<'a>,
    migration: &'a str,
    after: Parameters<'a>,
    check: &'a str,
}

async fn no_statement_runs_with_old_types(server: &Server, url: &str) {
    let observer = server.observer().await;
    let zone = "ALTER DATABASE ".to_owned()
        + &text(&postgres(&server.url, 1).await, "current_database()").await;
    observer.batch_execute(&(zone + " SET timezone = 'America/New_York'")).await.unwrap();
    let (time, sad) =
        (SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000), Label("sad".into()));
    let insert = "INSERT INTO t VALUES ($1)";
    let cases = [
        Case {
            schema: "CREATE TABLE t (v timestamp)",
            sql: insert,
            before: &[&time],
            migration: "ALTER TABLE t ALTER v TYPE timestamptz USING v AT TIME ZONE 'UTC'",
            after: &[&time],
            check: "SELECT count(*) = 2 FROM t WHERE extract(epoch FROM v) = 1000000",
        },
        Case {
            schema: "CREATE TABLE t (v timestamptz);
                CREATE FUNCTION f(timestamp) RETURNS void LANGUAGE sql AS 'SELECT'",
            sql: "SELECT f($1)",
            before: &[&time],
            migration: "DROP FUNCTION f;
                CREATE FUNCTION f(timestamptz) RETURNS void LANGUAGE sql AS 'INSERT INTO t VALUES ($1)'",
            after: &[&time],
            check: "SELECT count(*) = 1 FROM t WHERE extract(epoch FROM v) = 1000000",
        },
        Case {
            schema: "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (v mood)",
            sql: "INSERT INTO t VALUES ($1) RETURNING v",
            before: &[&sad],
            migration: "ALTER TYPE mood RENAME TO old; CREATE TYPE mood AS ENUM ('ok', 'sad');
                ALTER TABLE t ALTER v TYPE mood USING v::text::mood; DROP TYPE old",
            after: &[&sad],
            check: "SELECT count(*) = 2 FROM t WHERE v = 'sad'",
        },
        Case {
            schema: "CREATE TABLE t (v int)",
            sql: insert,
            before: &[&1_i32],
            migration: "ALTER TABLE t ALTER v TYPE bigint",
            after: &[&(1_i64 << 40)],
            check: "SELECT sum(v) = 1099511627777 FROM t",
        },
        Case {
            schema: "CREATE TABLE t (v int)",
            sql: "INSERT INTO t VALUES ($1) RETURNING *",
            before: &[&1_i32],
            migration: "ALTER TABLE t ADD w text",
            after: &[&2_i32],
            check: "SELECT sum(v) = 3 FROM t",
        },
    ];
    let db = postgres(url, 1).await;
    for (case, way) in cases.iter().flat_map(|case| WAYS.map(|way| (case, way))) {
        let fresh =
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE earlier (v int)";
        observer.batch_execute(&format!("{fresh}; {}", case.schema)).await.unwrap();
        run(&db, way, case.sql, case.before).await.unwrap();
        observer.batch_execute(case.migration).await.unwrap();
        let what = format!("{way} after {}", case.migration);
        run(&db, way, case.sql, case.after).await.expect(&what);
        assert!(observer.query_one(case.check, &[]).await.unwrap().get::<_, bool>(0), "{what}");
        let earlier = if way == "transaction" { "2" } else { "0" };
        assert_eq!(text(&db, "SELECT count(*) FROM earlier").await, earlier, "{what}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_migration_each_statement_runs_once_with_the_new_types() {
    let server = Server::any(Store::Postgres).await;
    no_statement_runs_with_old_types(&server, &server.url).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn the_same_holds_behind_a_pooler() {
    let server = Server::any(Store::Postgres).await;
    no_statement_runs_with_old_types(&server, &server.pooler("transaction", 2).await.url).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_statement_that_waits_behind_a_migration_gets_its_types_too() {
    let server = Server::any(Store::Postgres).await;
    let (observer, db, signal) = (server.observer().await, postgres(&server.url, 1).await, never());
    observer.batch_execute("CREATE TABLE t (v float4)").await.unwrap();
    let insert = "INSERT INTO t VALUES ($1)";
    db.execute(&signal, insert, &[&1.5_f32]).await.unwrap();
    observer.batch_execute("BEGIN; ALTER TABLE t ALTER v TYPE int").await.unwrap();
    let migrate = async {
        let waits = "SELECT FROM pg_locks WHERE NOT granted AND relation = 't'::regclass";
        until("a wait", async || observer.execute(waits, &[]).await.unwrap() == 1).await;
        observer.batch_execute("COMMIT").await.unwrap();
    };
    let (result, ()) = tokio::join!(db.execute(&signal, insert, &[&2.5_f32]), migrate);
    assert!(result.unwrap_err().to_string().contains("cannot convert"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_drivers_own_methods_work_and_never_run_a_stale_statement() {
    let server = Server::any(Store::Postgres).await;
    let (observer, db, signal) = (server.observer().await, postgres(&server.url, 1).await, never());
    observer.batch_execute("CREATE TABLE t (v timestamp, long text)").await.unwrap();
    let long = "x".repeat(3_000_000);
    let copy = db.transaction(&signal, async |db| {
        let mut sink = std::pin::pin!(db.copy_in::<_, Bytes>("COPY t (long) FROM STDIN").await?);
        sink.send(format!("{long}\n").into()).await?;
        sink.finish().await?;
        let out: Vec<_> = db.copy_out("COPY t (long) TO STDOUT").await?.try_collect().await?;
        assert_eq!(out.concat().len(), long.len() + 1);
        Ok(db.query_one("SELECT long FROM t WHERE long = $1", &[&long]).await?.get::<_, String>(0))
    });
    assert!(copy.await.unwrap() == long);

    let insert = async || {
        let work = async |db: &lily::postgres::Connection| {
            let statement = db.prepare_cached("INSERT INTO t VALUES ($1)").await?;
            Ok(db.execute_raw(&statement, [SystemTime::now()]).await?)
        };
        db.run(&signal, work).await
    };
    insert().await.unwrap();
    observer.batch_execute("ALTER TABLE t ALTER v TYPE timestamptz").await.unwrap();
    assert!(insert().await.is_err());
    insert().await.unwrap();
    assert_eq!(text(&db, "SELECT count(v) FROM t").await, "2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn using_the_pool_inside_a_transaction_is_named_and_holds_up_no_one() {
    let server = Server::any(Store::Postgres).await;
    let (db, signal) = (postgres(&server.url, 16).await, never());
    let nested = |_| db.transaction(&signal, async |_| db.execute(&signal, "SELECT 1", &[]).await);
    nested(0).await.unwrap();
    let all = async { tokio::join!(join_all((0..32).map(nested)), text(&db, "1")) };
    let (results, _) = within(5, "all of them", all).await;
    let errors: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!((1..32).contains(&errors.len()), "{} failed", errors.len());
    assert!(errors.iter().all(|error| error.to_string().contains("inside `transaction`")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn slow_readers_of_streams_leave_room_for_other_queries() {
    let server = Server::any(Store::Postgres).await;
    let (db, signal) = (postgres(&server.url, 16).await, never());
    let open =
        |_| db.stream(&signal, "SELECT repeat('x', 1000) FROM generate_series(1, 1e5::int)", &[]);
    let mut streams = join_all((0..12).map(open)).await;
    let mut more = std::pin::pin!(join_all((0..4).map(open)));
    assert!(tokio::time::timeout(ms(500), &mut more).await.is_err());
    assert_eq!(eventually("a query", text(&db, "1")).await, "1");
    streams.truncate(8);
    assert!(eventually("the others", more).await.iter().all(Result::is_ok));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connections_are_replaced_at_their_age_and_closed_when_idle() {
    let server = Server::any(Store::Postgres).await;
    let aging = try_postgres(&server.url, |config| config.max_age = ms(1000)).await.unwrap();
    let first = text(&aging, "pg_backend_pid()").await;
    until("another", async || text(&aging, "pg_backend_pid()").await != first).await;

    let idling = try_postgres(&server.url, |config| config.max_idle = ms(1000)).await.unwrap();
    let open = format!(
        "SELECT FROM pg_stat_activity WHERE pid = {}",
        text(&idling, "pg_backend_pid()").await
    );
    let observer = server.observer().await;
    until("its end", async || observer.execute(&open, &[]).await.unwrap() == 0).await;
    assert_eq!(text(&idling, "1").await, "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_slow_query_is_not_taken_for_a_silent_connection() {
    let server = Server::any(Store::Postgres).await;
    let (observer, owner) = (server.observer().await, format!("owner_{}", fastrand::u64(..)));
    // Each of these makes it harder to find a session in `pg_stat_activity`.
    let settings = format!(
        "CREATE ROLE {owner}; DO $$ BEGIN
            EXECUTE format('ALTER DATABASE %I SET role = {owner}', current_database());
            EXECUTE format('ALTER DATABASE %I SET extra_float_digits = 0', current_database());
        END $$"
    );
    observer.batch_execute(&settings).await.unwrap();
    let pooler = server.pooler("transaction", 10).await;
    let slow = async |url: &str| {
        let (db, signal) = (postgres(url, 9).await, never());
        let mut unread =
            db.stream(&signal, "SELECT generate_series(1, 500000)", &[]).await.unwrap();
        let sleep = |_| db.execute(&signal, "SELECT pg_sleep(6)", &[]);
        futures_util::future::try_join_all((0..8).map(sleep)).await.unwrap();
        while unread.try_next().await.unwrap().is_some() {}
    };
    tokio::join!(slow(&server.url), slow(&pooler.url));
    assert_eq!(logged(&format!(":{} have gone silent", pooler.port())), [""; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_the_stale_statement_runs_again() {
    let server = Server::any(Store::Postgres).await;
    let (observer, db, signal) = (server.observer().await, postgres(&server.url, 1).await, never());
    let schema = "CREATE TABLE t (v bytea); CREATE TABLE counts AS VALUES (0), (0)";
    observer.batch_execute(schema).await.unwrap();
    let both = async || {
        let work = async |db: &lily::postgres::Connection| {
            let values: Parameters = &[&b"hello".to_vec()];
            let insert = db.execute("INSERT INTO t VALUES ($1)", values);
            let two_rows = db.query_one("UPDATE counts SET column1 = column1 + 1 RETURNING 1", &[]);
            Ok(tokio::join!(insert, two_rows).0.is_ok())
        };
        db.run(&signal, work).await.unwrap()
    };
    assert!(both().await);
    observer
        .batch_execute("ALTER TABLE t ALTER v TYPE text USING convert_from(v, 'UTF8')")
        .await
        .unwrap();
    assert!(!both().await, "bytes are no text");
    assert_eq!(text(&db, "SELECT max(column1) FROM counts").await, "2");

    let after_deallocate = db.run(&signal, async |db| {
        db.execute("SELECT $1::text", &[&"x"]).await?;
        db.batch_execute("DEALLOCATE ALL").await?;
        Ok(db.execute("SELECT $1::text", &[&"x"]).await?)
    });
    after_deallocate.await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_fields_of_a_composite_type_are_those_that_it_has_now() {
    let server = Server::any(Store::Postgres).await;
    let (observer, db, signal) = (server.observer().await, postgres(&server.url, 1).await, never());
    observer.batch_execute("CREATE TYPE price AS (net int, tax int)").await.unwrap();
    let first_field = async || {
        let row = db.query_one(&signal, "SELECT NULL::price[]", &[]).await.unwrap();
        let Kind::Array(price) = row.columns()[0].type_().kind() else { panic!() };
        let Kind::Composite(fields) = price.kind() else { panic!() };
        fields[0].name().to_owned()
    };
    assert_eq!(first_field().await, "net");
    let swap = "ALTER TYPE price DROP ATTRIBUTE net; ALTER TYPE price ADD ATTRIBUTE net int";
    observer.batch_execute(swap).await.unwrap();
    assert_eq!(first_field().await, "tax");
}

/// A time whose encoding runs a migration, which so falls between preparing a statement and running it.
#[derive(Debug)]
struct MigratingTime {
    url: String,
    migration: Mutex<Option<&'static str>>,
}

impl ToSql for MigratingTime {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, lily::BoxError> {
        if let Some(migration) = self.migration.lock().unwrap().take() {
            let migrate = async {
                let (client, driver) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
                tokio::spawn(driver);
                client.batch_execute(migration).await.unwrap();
            };
            std::thread::scope(|scope| {
                scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(migrate));
            });
        }
        (SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000)).to_sql(kind, out)
    }

    fn accepts(kind: &Type) -> bool {
        <SystemTime as ToSql>::accepts(kind)
    }

    to_sql_checked!();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_routine_that_is_replaced_just_after_it_was_prepared_gets_no_wrong_value_pooler_or_not() {
    let server = Server::any(Store::Postgres).await;
    let (observer, pooler) = (server.observer().await, server.pooler("transaction", 2).await);
    let zone = "DO $$ BEGIN
        EXECUTE format('ALTER DATABASE %I SET timezone = %L', current_database(), 'America/New_York');
    END $$";
    observer.batch_execute(zone).await.unwrap();
    let schema = "DROP SCHEMA public CASCADE; CREATE SCHEMA public;
        CREATE TABLE t (v timestamptz); CREATE TABLE earlier (v int);
        CREATE PROCEDURE p(timestamp) LANGUAGE sql AS 'SELECT';
        CREATE FUNCTION f(timestamp) RETURNS void LANGUAGE sql AS 'SELECT'";
    let migration = "DROP ROUTINE p, f;
        CREATE PROCEDURE p(timestamptz) LANGUAGE sql AS 'INSERT INTO t VALUES ($1)';
        CREATE FUNCTION f(timestamptz) RETURNS void LANGUAGE sql AS 'INSERT INTO t VALUES ($1)'";
    let stored = "SELECT coalesce(string_agg(extract(epoch FROM v)::int::text, ' '), '') FROM t";
    for (url, is_pooled) in [(&server.url, false), (&pooler.url, true)] {
        let db = postgres(url, 1).await;
        for (way, sql) in WAYS.iter().flat_map(|way| [(way, "CALL p($1)"), (way, "SELECT f($1)")]) {
            observer.batch_execute(schema).await.unwrap();
            let time = MigratingTime { url: server.url.clone(), migration: Some(migration).into() };
            let result = run(&db, way, sql, &[&time]).await;
            let stored = text(&db, stored).await;
            match result {
                // Inside a transaction the server may still call the old routine, which stores nothing.
                Ok(_) if stored.is_empty() => {
                    assert!(is_pooled || ["first", "transaction"].contains(way))
                }
                Ok(_) => assert_eq!(stored, "1000000", "{way} {sql}"),
                Err(error) => {
                    assert!(is_pooled || sql.starts_with("CALL"), "{way} {sql}: {error}");
                    assert!(
                        error.to_string().contains("a migration changed"),
                        "{way} {sql}: {error}"
                    );
                    assert_eq!(stored, "", "{way} {sql}");
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_procedure_commits_behind_the_check_and_says_why_not_behind_a_pooler() {
    let server = Server::any(Store::Postgres).await;
    let schema = "CREATE TABLE t (v text); CREATE PROCEDURE p(v text) LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO t VALUES (v); COMMIT; PERFORM v::int; END';
        CREATE PROCEDURE nothing(text) LANGUAGE sql AS 'SELECT'";
    server.observer().await.batch_execute(schema).await.unwrap();
    let db = postgres(&server.url, 1).await;
    for way in ["query", "run", "stream"] {
        run(&db, way, "CALL p($1)", &[&"1"]).await.unwrap();
        run(&db, way, "CALL p($1)", &[&"no number"]).await.unwrap_err();
    }
    let at_once = db
        .transaction(&never(), async |db| {
            let call = db.prepare_cached("CALL nothing($1)").await?;
            let (commit, first, second) = tokio::join!(
                db.batch_execute("COMMIT"),
                db.execute_raw(&call, ["a"]),
                db.execute_raw(&call, ["b"])
            );
            Ok(commit.and(first).and(second)?)
        })
        .await;
    at_once.unwrap();
    let behind_a_rollback = db
        .transaction(&never(), async |db| {
            let _ = tokio::join!(
                db.batch_execute("ROLLBACK"),
                db.batch_execute("INSERT INTO t VALUES ('')")
            );
            Ok(())
        })
        .await;
    behind_a_rollback.unwrap_err();
    let pooler = server.pooler("transaction", 2).await;
    let pooled = postgres(&pooler.url, 1).await;
    for way in ["query", "run", "stream"] {
        let error = run(&pooled, way, "CALL p($1)", &[&"1"]).await.unwrap_err().to_string();
        assert!(error.contains("pooler in transaction mode"), "{way}: {error}");
    }
    assert_eq!(text(&db, "SELECT count(*) FROM t").await, "6");
}

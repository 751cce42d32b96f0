//! PostgreSQL behind PgBouncer.

use std::time::SystemTime;

use futures_util::future::join_all;
use lily::postgres::{CommitUnknown, Connection, is_unique_violation};
use lily_tests::stores::{Server, Store};
use lily_tests::{eventually, ms, until};

use crate::common::{never, postgres, text, within};
use crate::postgres_migrations::Label;

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn replicas_share_a_few_sessions_with_no_setting() {
    let server = Server::any(Store::Postgres).await;
    let types =
        "CREATE TYPE a AS ENUM ('x'); CREATE TYPE b AS ENUM ('x'); CREATE TYPE c AS ENUM ('x')";
    server.observer().await.batch_execute(types).await.unwrap();
    let pooler = server.pooler("transaction", 3).await;
    let (replicas, signal) =
        ([postgres(&pooler.url, 8).await, postgres(&pooler.url, 8).await], never());
    let ask = async |n: usize| {
        let sql = format!("SELECT $1::int, $2::{}", ["a", "b", "c"][n % 3]);
        let row =
            replicas[n % 2].query_one(&signal, &sql, &[&(n as i32), &Label("x".into())]).await;
        assert_eq!(row.unwrap().get::<_, i32>(0), n as i32);
    };
    eventually("all of them", join_all((0..300).map(ask))).await;

    replicas[0].execute(&signal, "VACUUM", &[]).await.unwrap();
    let isolated = replicas[0].transaction(&signal, async |db| {
        db.batch_execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await?;
        Ok(db.query_one("SHOW transaction_isolation", &[]).await?.get::<_, String>(0))
    });
    assert_eq!(isolated.await.unwrap(), "serializable");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn nothing_of_a_borrower_reaches_the_poolers_next_client() {
    let server = Server::any(Store::Postgres).await;
    let deferred = "CREATE TABLE notes (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)";
    server.observer().await.batch_execute(deferred).await.unwrap();
    let pooler = server.pooler("transaction", 1).await;
    let separator = if pooler.url.contains('?') { '&' } else { '?' };
    let db = postgres(&format!("{}{separator}application_name=shop", pooler.url), 1).await;
    let (other, signal) = (pooler.observer().await, never());
    let state = async || {
        let state = "SELECT concat_ws(' ', current_user, nullif(current_setting('app.tenant', true), ''),
            to_regclass('pg_temp.scratch'), (SELECT count(*) FROM pg_prepared_statements),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
            (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_cursors WHERE name = 'kept'))";
        other.query_typed_one(state, &[]).await.unwrap().get::<_, String>(0)
    };
    let clean = state().await;
    for sql in [
        "SELECT set_config('app.tenant', 'acme', false)",
        "SET ROLE pg_write_all_data",
        "CREATE TEMP TABLE scratch ()",
        "SELECT pg_advisory_lock(6)",
        "LISTEN news",
        "DECLARE kept CURSOR WITH HOLD FOR SELECT 1",
        "PREPARE kept AS SELECT 1",
    ] {
        db.execute(&signal, sql, &[]).await.unwrap();
        assert_eq!(state().await, clean, "{sql}");
        for next in
            ["SELECT 1", "SELECT 1/0", "INSERT INTO notes VALUES (1), (1)", "SELECT pg_sleep(60)"]
        {
            let work = async |db: &Connection| {
                db.execute(sql, &[]).await?;
                Ok(db.execute(next, &[]).await?)
            };
            let _ = tokio::time::timeout(ms(100), db.transaction(&signal, work)).await;
            assert_eq!(within(2, "a session", state()).await, clean, "transaction: {sql}; {next}");
            let _ = tokio::time::timeout(ms(100), db.run(&signal, work)).await;
            assert_eq!(within(2, "a session", state()).await, clean, "run: {sql}; {next}");
        }
    }
    assert_eq!(text(&db, "current_setting('application_name')").await, "shop");
    let refused = db.execute(&signal, "INSERT INTO notes VALUES (1), (1)", &[]).await.unwrap_err();
    assert!(is_unique_violation(&refused) && !CommitUnknown::is_cause_of(&refused));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn run_keeps_its_session_and_commits_each_statement_or_says_why_not() {
    let server = Server::any(Store::Postgres).await;
    let observer = server.observer().await;
    observer.batch_execute("CREATE TABLE notes (id int PRIMARY KEY)").await.unwrap();
    let pooler = server.pooler("transaction", 2).await;
    let (db, other, signal) =
        (postgres(&pooler.url, 1).await, postgres(&pooler.url, 1).await, never());
    let count = async || observer.execute("SELECT FROM notes", &[]).await.unwrap();
    let tenant = db.run(&signal, async |db| {
        db.execute("SET app.tenant = 'acme'", &[]).await?;
        db.execute("INSERT INTO notes VALUES (1)", &[]).await?;
        assert_eq!(count().await, 1);
        assert!(db.execute("INSERT INTO notes VALUES (1)", &[]).await.is_err());
        assert_eq!(text(&other, "concat(current_setting('app.tenant', true))").await, "");
        let before: SystemTime = observer.query_one("SELECT now()", &[]).await?.get(0);
        assert!(db.query_one("SELECT now()", &[]).await?.get::<_, SystemTime>(0) > before);
        Ok(db.query_one("SHOW app.tenant", &[]).await?.get::<_, String>(0))
    });
    assert_eq!(tenant.await.unwrap(), "acme");

    let insert = "INSERT INTO notes VALUES (2)";
    let bypassed = db.run(&signal, async |db| Ok(db.batch_execute(insert).await?)).await;
    let by_hand = db.run(&signal, async |db| {
        let _ = db.execute("/* mine */ begin", &[]).await;
        Ok(db.execute(insert, &[]).await.map(drop)?)
    });
    let listener = db.listen(&signal, "news").await.map(drop);
    let script = db.transaction(&signal, async |db| {
        Ok(db
            .batch_execute(
                "SET app.tenant = 'acme'; INSERT INTO notes VALUES (2); -- done\n Commit",
            )
            .await?)
    });
    for refused in [bypassed, by_hand.await, listener, script.await] {
        assert!(refused.unwrap_err().to_string().contains("pooler in transaction mode"));
    }
    assert_eq!(count().await, 1);
    let savepoint = "SAVEPOINT s; SELECT 'x; commit'; ROLLBACK TO s";
    db.transaction(&signal, async |db| Ok(db.batch_execute(savepoint).await?)).await.unwrap();

    let by_statement =
        crate::common::try_postgres(&server.pooler("statement", 2).await.url, |_| {}).await;
    assert!(by_statement.unwrap_err().to_string().contains("statement pooling"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_in_session_mode_takes_nothing_away() {
    let server = Server::any(Store::Postgres).await;
    let pooler = server.pooler("session", 4).await;
    let (db, signal) = (postgres(&pooler.url, 1).await, never());
    let mut listener = db.listen(&signal, "news").await.unwrap();
    db.run(&signal, async |db| Ok(db.batch_execute("NOTIFY news, 'hello'").await?)).await.unwrap();
    assert_eq!(eventually("it", listener.recv()).await.unwrap().payload(), "hello");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_dropped_query_is_cancelled_through_the_pooler() {
    let server = Server::any(Store::Postgres).await;
    let (pooler, observer) = (server.pooler("transaction", 2).await, server.observer().await);
    let (db, signal) = (postgres(&pooler.url, 1).await, never());
    let sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    let sleepers = async |count| {
        until("it", async || observer.execute(sleeping, &[]).await.unwrap() == count).await
    };
    tokio::select! {
        _ = db.execute(&signal, "SELECT pg_sleep(60)", &[]) => panic!("it ended"),
        () = sleepers(1) => {}
    }
    within(1, "the cancel", sleepers(0)).await;
}

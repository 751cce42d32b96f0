use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lily::postgres::tokio_postgres::Client;
use lily::postgres::{CommitUnknown, Postgres, PostgresConfig};
use lily::prelude::*;
use lily_tests::stores::{Server, Store};
use lily_tests::{Protocol, Served, app, eventually, logged, ms, until};
use tokio::time::timeout;

use crate::common::never;

const SLEEP: &str = "SELECT pg_sleep(60)";

#[controller]
struct Sql {
    db: Arc<Postgres>,
}

#[controller(group = "postgres")]
impl Sql {
    #[get("/sleep/{way}")]
    #[timeout("300ms")]
    async fn sleep(&self, way: String, cancellation: ExecutionCancellation) -> Result<()> {
        let (db, signal) = (&self.db, &cancellation);
        match way.as_str() {
            "query" => db.query(signal, SLEEP, &[]).await.map(drop),
            "run" => db.run(signal, async |db| Ok(db.batch_execute(SLEEP).await?)).await,
            "stream" => db.stream(signal, SLEEP, &[]).await?.next().await.unwrap().map(drop),
            "dropped" => {
                db.transaction(signal, async |db| {
                    db.execute("INSERT INTO notes VALUES (1)", &[]).await?;
                    let _ = timeout(ms(10), db.batch_execute(SLEEP)).await;
                    Ok(())
                })
                .await
            }
            "deaf" => db.query(&ExecutionCancellation::never(), SLEEP, &[]).await.map(drop),
            _ => {
                db.transaction(signal, async |db| {
                    db.execute("INSERT INTO notes VALUES (1)", &[]).await?;
                    Ok(db.execute(SLEEP, &[]).await.map(drop)?)
                })
                .await
            }
        }
    }

    #[post("/notes/{id}")]
    #[timeout("300ms")]
    async fn add(&self, id: i32, cancellation: ExecutionCancellation) -> Result<()> {
        self.db
            .transaction(&cancellation, async |db| {
                db.execute("INSERT INTO notes VALUES ($1)", &[&id]).await?;
                assert!(id >= 0, "a negative note");
                Ok(())
            })
            .await
    }

    #[get("/brief")]
    #[timeout("1s")]
    async fn brief(&self, cancellation: ExecutionCancellation) -> Result<()> {
        self.db.query(&cancellation, "SELECT pg_sleep(0.01)", &[]).await.map(drop)
    }

    #[post("/locked")]
    async fn locked(&self, cancellation: ExecutionCancellation) -> Result<()> {
        self.db.query(&cancellation, "INSERT INTO notes VALUES (7)", &[]).await.map(drop)
    }

    #[get("/rows")]
    #[timeout("500ms")]
    async fn rows(&self, cancellation: ExecutionCancellation) -> Result<Streaming> {
        let sql = "SELECT repeat('x', 9000), pg_sleep(0.01) FROM generate_series(1, 6000)";
        let rows = self.db.stream(&cancellation, sql, &[]).await?;
        Ok(Streaming::new(rows.map(|row| Ok::<_, Error>(row?.get::<_, String>(0).into()))))
    }
}

/// An app on a pool of one, and a connection from which to watch it.
struct Fixture {
    served: Served,
    db: Arc<Postgres>,
    observer: Client,
    _server: Server,
}

impl Fixture {
    async fn start() -> Self {
        let server = Server::any(Store::Postgres).await;
        let observer = server.observer().await;
        observer.batch_execute("CREATE TABLE notes (id int PRIMARY KEY)").await.unwrap();
        let mut config = PostgresConfig::new(&server.url);
        config.pool_size = 1.try_into().unwrap();
        let served = Served::start(Protocol::Http1, app("postgres").instance(config.into())).await;
        Self { db: served.container().get().unwrap(), served, observer, _server: server }
    }

    async fn count(&self, rows: &str) -> i64 {
        self.observer.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
    }

    async fn sessions(&self, condition: &str) -> i64 {
        let ours = "datname = current_database() AND backend_type = 'client backend'";
        self.count(&format!(
            "pg_stat_activity WHERE {ours} AND pid <> pg_backend_pid() AND {condition}"
        ))
        .await
    }

    async fn expect_idle_within_a_second(&self) {
        let began = Instant::now();
        until("the query to end", async || self.sessions("state <> 'idle'").await == 0).await;
        assert!(began.elapsed() < Duration::from_secs(1), "it took {:?}", began.elapsed());
    }

    async fn text(&self, expression: &str) -> String {
        let rows = self.db.query(&never(), &format!("SELECT ({expression})::text"), &[]).await;
        rows.unwrap()[0].get(0)
    }

    /// Makes each commit of a note wait for the advisory lock 1, which the observer then holds.
    async fn stall_commits(&self) {
        let stall = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON notes INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION stall();
            SELECT pg_advisory_lock(1)";
        self.observer.batch_execute(stall).await.unwrap();
    }

    async fn expect_waiting_for_a_lock(&self) {
        until("a wait", async || self.sessions("wait_event_type = 'Lock'").await == 1).await;
    }

    async fn release(&self) {
        self.observer.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_504_the_query_is_gone_and_its_connection_is_not_used_again() {
    let fixture = Fixture::start().await;
    for way in ["query", "run", "stream", "transaction", "dropped", "deaf"] {
        let before = fixture.text("pg_backend_pid()").await;
        let reply = fixture.served.begin(&format!("GET /sleep/{way}")).await;
        until(way, async || fixture.sessions("wait_event = 'PgSleep'").await == 1).await;
        assert_eq!(reply.await, 504, "{way}");
        fixture.expect_idle_within_a_second().await;
        assert_ne!(fixture.text("pg_backend_pid()").await, before, "{way}");
    }
    assert_eq!(fixture.count("notes").await, 0);
    assert!(fixture.served.stop().await.is_clean());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_streamed_query_is_cancelled_at_the_deadline_and_when_the_client_leaves() {
    let fixture = Fixture::start().await;
    let mut client = fixture.served.client().await;
    let (text, is_complete) = client.call("GET /rows").await.read().await;
    assert!(!text.is_empty() && !is_complete);
    fixture.expect_idle_within_a_second().await;

    let mut rows =
        fixture.db.stream(&never(), "SELECT generate_series(1, 2e9::int)", &[]).await.unwrap();
    assert_eq!(rows.next().await.unwrap().unwrap().get::<_, i32>(0), 1);
    drop(rows);
    fixture.expect_idle_within_a_second().await;

    let before = fixture.text("pg_backend_pid()").await;
    let rows = fixture.db.stream(&never(), "SELECT generate_series(1, $1)", &[&500]).await.unwrap();
    assert_eq!(rows.count().await, 500);
    assert_eq!(fixture.text("pg_backend_pid()").await, before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn waiting_for_the_pool_ends_at_the_deadline() {
    let fixture = Fixture::start().await;
    let held = fixture.db.stream(&never(), "SELECT 1", &[]).await.unwrap();
    assert_eq!(fixture.served.fetch("POST /notes/1").await.0, 504);
    drop(held);
    assert_eq!(fixture.served.fetch("POST /notes/1").await.0, 204);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_query_that_the_borrower_dropped_is_cancelled_too() {
    let fixture = Fixture::start().await;
    let dropped = fixture
        .db
        .run(&never(), async |db| Ok(timeout(ms(100), db.batch_execute(SLEEP)).await.is_err()))
        .await;
    assert!(dropped.unwrap());
    fixture.expect_idle_within_a_second().await;

    let signal = never();
    let transaction = fixture.db.transaction(&signal, async |db| {
        db.execute("INSERT INTO notes VALUES (1)", &[]).await?;
        Ok(timeout(ms(100), db.execute(SLEEP, &[])).await.is_err())
    });
    assert!(transaction.await.unwrap_err().to_string().contains("rolled back"));
    fixture.expect_idle_within_a_second().await;
    assert_eq!(fixture.count("notes").await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_transaction_is_whole_before_the_response_or_not_there_at_all() {
    let (fixture, signal) = (Fixture::start().await, never());
    assert_eq!(fixture.served.fetch("POST /notes/1").await.0, 204);
    assert_eq!(fixture.count("notes").await, 1);
    assert_eq!(fixture.served.fetch("POST /notes/-1").await.0, 500);

    let refused = fixture.db.transaction(&signal, async |db| {
        db.execute("INSERT INTO notes VALUES (2)", &[]).await?;
        Err::<(), _>(Error::conflict("No."))
    });
    assert_eq!(refused.await.unwrap_err().status(), 409);

    let error_ignored = fixture.db.transaction(&signal, async |db| {
        db.execute("INSERT INTO notes VALUES (3)", &[]).await?;
        Ok(db.execute("INSERT INTO notes VALUES (1)", &[]).await.is_ok())
    });
    assert!(!CommitUnknown::is_cause_of(&error_ignored.await.unwrap_err()));

    assert_eq!(fixture.text("SELECT count(*) FROM notes").await, "1");
    fixture.expect_idle_within_a_second().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_transaction_dropped_during_begin_leaves_a_clean_pool() {
    let (fixture, signal) = (Fixture::start().await, never());
    fixture.text("1").await;
    let mut transaction = Box::pin(
        fixture.db.transaction(&signal, async |db| Ok(db.batch_execute("SELECT 1").await?)),
    );
    // With the connection in the pool, one poll gets as far as sending `BEGIN`.
    assert!(futures_util::FutureExt::now_or_never(&mut transaction).is_none());
    drop(transaction);
    fixture.db.query(&signal, "INSERT INTO notes VALUES (1)", &[]).await.unwrap();
    assert_eq!(fixture.count("notes").await, 1);
    fixture.expect_idle_within_a_second().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_is_awaited_past_the_deadline_and_then_reported_as_unknown() {
    let fixture = Fixture::start().await;
    fixture.stall_commits().await;
    let (status, problem) = fixture.served.fetch("POST /notes/1").await;
    assert_eq!(status, 500);
    assert!(problem.contains("not known whether the change was saved"), "{problem}");
    fixture.release().await;
    until("the log", async || !logged("succeeded after its caller had left").is_empty()).await;
    assert_eq!(fixture.count("notes").await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_that_ends_inside_the_window_is_a_success() {
    let server = Server::any(Store::Postgres).await;
    let slow = "CREATE TABLE notes (id int);
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.6); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON notes INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION slow()";
    server.observer().await.batch_execute(slow).await.unwrap();
    let builder = app("postgres")
        .instance(PostgresConfig::new(&server.url).into())
        .settings(|settings| settings.request.cooperation = ms(10_000));
    let served = Served::start(Protocol::Http1, builder).await;
    assert_eq!(served.fetch("POST /notes/1").await.0, 204);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_connection_lost_during_commit_is_reported_as_unknown() {
    let (fixture, signal) = (Fixture::start().await, never());
    fixture.stall_commits().await;
    let transaction = fixture.db.transaction(&signal, async |db| {
        Ok(db.execute("INSERT INTO notes VALUES (1)", &[]).await?)
    });
    let end_it = async {
        fixture.expect_waiting_for_a_lock().await;
        fixture.sessions("CASE WHEN wait_event_type = 'Lock' AND datname = current_database() THEN pg_terminate_backend(pid) END").await;
    };
    let (result, ()) = tokio::join!(transaction, end_it);
    assert!(CommitUnknown::is_cause_of(&result.unwrap_err()));
    assert_eq!(fixture.text("1").await, "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_of_one_borrower_reaches_the_next() {
    let (fixture, signal) = (Fixture::start().await, never());
    let state = "concat_ws(' ', current_user, nullif(current_setting('app.tenant', true), ''),
        current_setting('search_path'), to_regclass('pg_temp.scratch'),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_cursors WHERE name = 'kept'),
        (SELECT count(*) FROM pg_prepared_statements WHERE name = 'kept'), (SELECT count(*) FROM public.notes))";
    let clean = fixture.text(state).await;
    let leavings = [
        "SELECT set_config('app.tenant', 'acme', false)",
        "SET search_path = elsewhere",
        "SET ROLE pg_monitor",
        "CREATE TEMP TABLE scratch ()",
        "SELECT pg_advisory_lock(5)",
        "LISTEN news",
        "DECLARE kept CURSOR WITH HOLD FOR SELECT 1",
    ];
    let backend = fixture.text("pg_backend_pid()").await;
    for sql in leavings {
        fixture.db.query(&signal, sql, &[]).await.unwrap();
        assert_eq!(fixture.text(state).await, clean, "query: {sql}");
        fixture.db.transaction(&signal, async |db| Ok(db.batch_execute(sql).await?)).await.unwrap();
        assert_eq!(fixture.text(state).await, clean, "transaction: {sql}");
    }
    assert_eq!(fixture.text("pg_backend_pid()").await, backend);
    for sql in leavings.into_iter().chain([
        "BEGIN; INSERT INTO notes VALUES (1)",
        "BEGIN; SELECT 1/0",
        "PREPARE kept AS SELECT 1",
    ]) {
        let _ = fixture.db.run(&signal, async |db| Ok(db.batch_execute(sql).await?)).await;
        assert_eq!(fixture.text(state).await, clean, "run: {sql}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn statements_are_prepared_once_in_bounded_number_and_again_after_a_migration() {
    let (fixture, signal) = (Fixture::start().await, never());
    let all = "SELECT * FROM notes";
    for _ in 0..3 {
        fixture.db.query(&signal, all, &[]).await.unwrap();
    }
    let runs = "SELECT generic_plans + custom_plans FROM pg_prepared_statements WHERE statement = 'SELECT * FROM notes'";
    assert_eq!(fixture.text(runs).await, "3");

    fixture.observer.batch_execute("ALTER TABLE notes ADD text text").await.unwrap();
    fixture.db.query(&signal, all, &[]).await.unwrap();

    for number in 0..300 {
        fixture.text(&number.to_string()).await;
    }
    assert_eq!(
        fixture.text("SELECT count(*) FROM pg_prepared_statements WHERE NOT from_sql").await,
        "256"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_request_that_waits_for_a_lock_at_shutdown_finishes_before_the_pool_closes() {
    let fixture = Fixture::start().await;
    fixture.observer.batch_execute("BEGIN; LOCK notes").await.unwrap();
    let reply = fixture.served.begin("POST /locked").await;
    until("a wait", async || {
        fixture.count("pg_locks WHERE NOT granted AND relation = 'notes'::regclass").await == 1
    })
    .await;
    let closing = fixture.served.close();
    until("the drain", async || {
        tokio::net::TcpStream::connect(fixture.served.address).await.is_err()
    })
    .await;
    fixture.observer.batch_execute("COMMIT").await.unwrap();
    assert_eq!(reply.await, 204);
    assert_eq!(eventually("shutdown", closing).await.unwrap().disposed, ["Postgres"]);
    until("the pool to close", async || fixture.sessions("true").await == 0).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_listener_gets_notifications_on_a_channel_of_any_name() {
    let fixture = Fixture::start().await;
    let channel = "News\"; DROP TABLE notes; --";
    let mut listener = fixture.db.listen(&never(), channel).await.unwrap();
    fixture.observer.execute("SELECT pg_notify($1, 'hello')", &[&channel]).await.unwrap();
    assert_eq!(eventually("it", listener.recv()).await.unwrap().payload(), "hello");
    assert_eq!(fixture.count("notes").await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn under_overload_the_pool_keeps_serving() {
    let fixture = Fixture::start().await;
    let client = async || {
        let mut statuses = Vec::new();
        for _ in 0..4 {
            statuses.push(fixture.served.fetch("GET /brief").await.0);
        }
        statuses
    };
    // They ask for eight seconds of one connection's time, within about four.
    let statuses = futures_util::future::join_all((0..200).map(|_| client())).await.concat();
    let served = statuses.iter().filter(|status| **status == 204).count();
    assert!(statuses.contains(&503) && served > 120, "{served} were served");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_transaction_holds_its_first_statements_however_they_are_sent() {
    let (fixture, signal) = (Fixture::start().await, never());
    let insert = "INSERT INTO notes VALUES ($1)";
    for way in ["together", "simple", "copy", "none"].repeat(2) {
        let undone = fixture.db.transaction(&signal, async |db| {
            match way {
                "together" => {
                    tokio::try_join!(db.execute(insert, &[&1]), db.execute(insert, &[&2]))?;
                }
                "simple" => db.batch_execute("INSERT INTO notes VALUES (1)").await?,
                "copy" => {
                    let statement = db.prepare_cached("COPY notes FROM STDIN").await?;
                    let mut sink = std::pin::pin!(db.copy_in::<_, Bytes>(&statement).await?);
                    futures_util::SinkExt::send(&mut sink, "1\n".into()).await?;
                    sink.finish().await?;
                }
                _ => {}
            }
            Err::<(), _>(Error::conflict("No."))
        });
        assert_eq!(eventually(way, undone).await.unwrap_err().status(), 409, "{way}");
        assert_eq!(fixture.text("SELECT count(*) FROM notes").await, "0", "{way}");
    }
    let backend = fixture.text("pg_backend_pid()").await;
    fixture.db.transaction(&signal, async |_| Ok(())).await.unwrap();
    assert_eq!(fixture.text("pg_backend_pid()").await, backend);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn transaction_control_of_ones_own_loses_nothing_silently() {
    let (fixture, signal) = (Fixture::start().await, never());
    for (control, stored) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        let result = fixture.db.transaction(&signal, async |db| {
            db.execute("INSERT INTO notes VALUES (1)", &[]).await?;
            let _ = db.batch_execute(control).await;
            db.execute("INSERT INTO notes VALUES (2)", &[]).await?;
            Err::<(), _>(Error::conflict("No."))
        });
        assert_eq!(result.await.unwrap_err().status() == 409, control == "COMMIT");
        assert_eq!(fixture.count("notes").await, stored, "{control}");
    }
    let open = fixture
        .db
        .run(&signal, async |db| Ok(db.batch_execute("BEGIN; DELETE FROM notes").await?));
    assert!(open.await.unwrap_err().to_string().contains("left a transaction open"));
}

//! The request's transaction: whatever ends a request, its status and the stored rows agree.

use futures_util::future::join_all;
use lily::prelude::*;
use lily_tests::stores::Store;
use lily_tests::{Journal, Protocol, Served, journaled, ms};
use sea_orm::{ConnectionTrait, DatabaseConnection, TransactionTrait};
use sqlx::AssertSqlSafe;

use super::{GROUP, DIALECT, Db, Pool, Transaction, fixture, number};
use crate::common::never;

#[service(scoped, on_demand)]
struct Stock(Arc<Transaction>);

#[controller]
struct Units(Arc<Pool>, Arc<Journal>);

actions!(
impl Units {
    #[get("/end/{end}")]
    #[timeout("1500ms")]
    async fn work(
        &self,
        end: String,
        stock: Service<Stock>,
        own: Service<Transaction>,
        signal: ExecutionCancellation,
    ) -> Result<StatusCode> {
        let insert = |part: i64| sqlx::query(DIALECT.insert).bind(end.clone()).bind(part);
        let insert_text = |part: i64| format!("INSERT INTO units VALUES ('{end}', {part})");
        insert(1).execute(&*stock.0).await?;
        own.with_pool(async |pool| {
            let orm = DatabaseConnection::from(pool);
            let undone = orm.begin().await?;
            undone.execute_unprepared(&insert_text(3)).await?;
            undone.rollback().await?;
            let kept = orm.begin().await?;
            kept.execute_unprepared(&insert_text(2)).await?;
            Ok(kept.commit().await?)
        })
        .await?;
        let (journal, stored) = (Arc::clone(&self.1), format!("stored {end}"));
        own.after_commit(|| panic!("on purpose"))?;
        own.after_commit(move || journal.record(stored))?;
        self.1.record(&end);
        let run = |sql: &str| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&*own);
        match end.as_str() {
            "error" => return Err(Error::conflict("No.")),
            "status" => return Ok(StatusCode::NOT_FOUND),
            "panic" => panic!("on purpose"),
            "deadline" | "disconnect" | "shutdown" => _ = run(DIALECT.slow).await?,
            "stubborn" => std::future::pending().await,
            "too-late" => signal.cancelled().await,
            "dropped" => drop(tokio::time::timeout(ms(50), run(DIALECT.slow)).await),
            "own-commit" => _ = run("SELECT 1; commit").await?,
            "duplicate" => drop(insert(1).execute(&*own).await.unwrap_err()),
            "savepoint" => {
                run("SAVEPOINT mine").await?;
                insert(1).execute(&*own).await.unwrap_err();
                run("ROLLBACK TO SAVEPOINT mine").await?;
            }
            "lent-rollback" => {
                let go_on = async |pool: sqlx::Pool<Db>| {
                    sqlx::raw_sql("ROLLBACK").execute(&pool).await?;
                    Ok(insert(4).execute(&pool).await.is_ok())
                };
                drop(own.with_pool(go_on).await);
            }
            "schema" => _ = run("CREATE TABLE more (id int)").await?,
            "conflict" => {
                run(&insert_text(1).replace("INSERT", "INSERT OR ROLLBACK")).await.unwrap_err();
                drop(insert(4).execute(&*own).await);
            }
            "commit" => _ = run("INSERT INTO children VALUES (1)").await?,
            _ => _ = sqlx::query(DIALECT.echo).bind(1_i64).execute(self.0.executor(&signal)).await?,
        }
        Ok(StatusCode::OK)
    }
}
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the database"]
async fn the_status_and_the_rows_agree_however_a_request_ends() {
    let (fixture, _turn) = (fixture().await, super::SLOW_TURN.lock().await);
    let rows = async |name: &str| {
        number(&fixture.observer, &format!("SELECT count(*) FROM units WHERE name = '{name}'")).await
    };
    let mut endings = vec![
        ("ok", 200),
        ("error", 409),
        ("status", 404),
        ("panic", 500),
        ("deadline", 504),
        ("stubborn", 504),
        ("too-late", 504),
        ("dropped", 500),
        ("own-commit", 500),
        ("savepoint", 200),
        ("lent-rollback", 500),
        // Only PostgreSQL fails the whole transaction with a statement.
        ("duplicate", if DIALECT.store == Some(Store::Postgres) { 500 } else { 200 }),
        ("schema", if DIALECT.store == Some(Store::MySql) { 500 } else { 200 }),
    ];
    // MySQL defers no constraint. `servers.rs` has its failing commit.
    if DIALECT.store != Some(Store::MySql) {
        let create = "CREATE TABLE parents (id int PRIMARY KEY);
            CREATE TABLE children (parent int REFERENCES parents DEFERRABLE INITIALLY DEFERRED)";
        sqlx::raw_sql(create).execute(fixture.observer.executor(&never())).await.unwrap();
        endings.push(("commit", 500));
    }
    endings.extend(DIALECT.store.is_none().then_some(("conflict", 500)));
    endings.push(("again", 200));

    let (builder, journal) = journaled(GROUP);
    let builder = builder.only::<Units>().instance(Arc::new(fixture.sized(3)));
    let served = Served::start(Protocol::Http1, builder.settings(|it| it.shutdown.timeout = ms(2000))).await;
    for (end, expected) in endings {
        let (status, text) = served.fetch(&format!("GET /end/{end}")).await;
        assert_eq!((status, journal.count(end)), (expected, 1), "{end}: {text}");
        assert!(!text.contains("not known"), "{end}: {text}");
        assert_eq!(rows(end).await, if status == 200 { 2 } else { 0 }, "{end}");
        assert_eq!(journal.count(&format!("stored {end}")), usize::from(status == 200), "{end}");
    }

    // Each of these holds a transaction and also queries the pool.
    let lines: Vec<_> = (0..8).map(|number| format!("GET /end/crowd-{number}")).collect();
    let answers = join_all(lines.iter().map(|line| served.fetch(line))).await;
    assert!(answers.iter().all(|(status, _)| *status == 200), "{answers:?}");

    let leaving = served.begin("GET /end/disconnect").await;
    journal.expect("disconnect").await;
    drop(leaving);
    served.settled().await;
    let interrupted = served.begin("GET /end/shutdown").await;
    journal.expect("shutdown").await;
    let (status, report) = tokio::join!(interrupted, served.stop());
    assert_eq!((status, report.failures.len()), (503, 0));
    assert_eq!([rows("disconnect").await, rows("shutdown").await], [0; 2]);
}

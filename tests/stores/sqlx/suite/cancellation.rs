//! However a statement is abandoned, it stops, and its place in the pool comes back.

use std::time::Duration;

use futures_util::TryStreamExt;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, ms, until};
use sea_orm::{ConnectionTrait, DatabaseConnection};

use super::{GROUP, DIALECT, Pool, Transaction, fixture, number};
use crate::common::within;

#[controller]
struct Slow(Arc<Pool>);

actions!(
impl Slow {
    #[get("/slow/{way}")]
    #[timeout("400ms")]
    async fn slow(
        &self,
        way: String,
        transaction: Service<Transaction>,
        signal: ExecutionCancellation,
    ) -> Result<()> {
        let (query, executor) = (sqlx::query(DIALECT.slow), self.0.executor(&signal));
        let by_orm = async |pool| Ok(DatabaseConnection::from(pool).execute_unprepared(DIALECT.slow).await?);
        match way.as_str() {
            "row" => _ = query.fetch_one(executor).await?,
            "stream" => _ = query.fetch(executor).try_next().await?,
            "deaf" => _ = query.fetch_one(self.0.executor(&ExecutionCancellation::never())).await?,
            "dropped" => drop(tokio::time::timeout(ms(200), query.execute(executor)).await),
            "transaction" => _ = query.execute(&*transaction).await?,
            "orm" => _ = self.0.with_pool(&signal, by_orm).await?,
            "orm-dropped" => {
                let impatient = async |pool| Ok(tokio::time::timeout(ms(200), by_orm(pool)).await.is_err());
                assert!(self.0.with_pool(&signal, impatient).await?);
            }
            _ => _ = transaction.with_pool(by_orm).await?,
        }
        Ok(())
    }
}
);

/// The ids of SQLite's threads that are running. Nothing else shows that a statement still does.
fn busy_sqlite_threads() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let stats = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("stat")).ok());
    let is_busy = |stat: &String| stat.contains("(sqlx-sqlite") && stat.contains(") R ");
    stats.filter(is_busy).map(|stat| stat.split(' ').next().unwrap().to_owned()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the database"]
async fn a_slow_statement_is_gone_within_a_second_of_its_answer() {
    let (fixture, _turn) = (fixture().await, super::SLOW_TURN.lock().await);
    let builder = app(GROUP).only::<Slow>().instance(Arc::new(fixture.sized(1)));
    let served = Served::start(Protocol::Http1, builder).await;
    let pool = served.container().get::<Pool>().unwrap();
    for way in ["row", "stream", "deaf", "dropped", "transaction", "orm", "orm-dropped", "orm-transaction"] {
        let status = served.begin(&format!("GET /slow/{way}")).await;
        let mut threads = Vec::new();
        until("the statement to run", async || match DIALECT.running {
            Some(running) => number(&fixture.observer, running).await == 1,
            None => {
                // Other tests' threads come and go, and this one never rests.
                threads = busy_sqlite_threads();
                for _ in 0..5 {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    threads.retain(|it| busy_sqlite_threads().contains(it));
                }
                !threads.is_empty()
            }
        })
        .await;
        assert_eq!(status.await, if way.ends_with("dropped") { 204 } else { 504 }, "{way}");
        let is_gone = async || match DIALECT.running {
            Some(running) => number(&fixture.observer, running).await == 0,
            None => threads.iter().all(|it| !busy_sqlite_threads().contains(it)),
        };
        within(1, way, until("the statement to stop", is_gone)).await;
        assert_eq!(within(1, way, number(&pool, "SELECT count(*) FROM units")).await, 0);
    }
    assert!(served.stop().await.is_clean());
}

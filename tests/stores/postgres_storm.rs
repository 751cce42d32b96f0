//! 10,000 requests on a pool of two, cancelled at random points.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use lily::postgres::{Postgres, PostgresConfig};
use lily::prelude::*;
use lily_tests::stores::{Server, Store};
use lily_tests::{Protocol, Served, app, eventually, until};

use crate::common::cancel_at_random;

/// How each request's work ended: with success, or at its own signal. Anything else is a fault.
#[service(group = "storm")]
struct Outcomes {
    #[init]
    succeeded: Mutex<BTreeMap<i32, bool>>,
    #[init]
    faults: Mutex<Vec<String>>,
}

#[controller]
struct Storm {
    db: Arc<Postgres>,
    outcomes: Arc<Outcomes>,
}

#[controller(group = "storm")]
impl Storm {
    #[get("/{id}")]
    async fn serve(&self, id: i32, cancellation: ExecutionCancellation) {
        let result = self.work(id, &cancellation).await;
        if let Some(error) = result.as_ref().err().filter(|error| !error.is_cancelled()) {
            self.outcomes.faults.lock().unwrap().push(format!("{id}: {error}"));
        }
        self.outcomes.succeeded.lock().unwrap().insert(id, result.is_ok());
    }

    async fn work(&self, id: i32, signal: &ExecutionCancellation) -> Result<()> {
        // It gives 0 if an earlier borrower's mark is still there.
        let echo = "SELECT CASE WHEN current_setting('app.mark', true) <> '' THEN 0 ELSE $1 END,
            set_config('app.mark', 'x', false), pg_sleep(0.001)";
        let row = match id % 4 {
            0 => self.db.query(signal, echo, &[&id]).await?.remove(0),
            1 => self.db.run(signal, async |db| Ok(db.query_one(echo, &[&id]).await?)).await?,
            2 => {
                self.db.stream(signal, echo, &[&id]).await?.try_collect::<Vec<_>>().await?.remove(0)
            }
            _ => {
                self.db
                    .transaction(signal, async |db| {
                        db.execute("INSERT INTO halves VALUES ($1)", &[&id]).await?;
                        let row = db.query_one(echo, &[&id]).await?;
                        db.execute("INSERT INTO halves VALUES ($1)", &[&id]).await?;
                        Ok(row)
                    })
                    .await?
            }
        };
        if row.get::<_, i32>(0) == id { Ok(()) } else { Err(Error::internal("another's state")) }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn requests_cancelled_at_random_leave_the_pool_whole_and_each_other_alone() {
    let server = Server::any(Store::Postgres).await;
    storm(&server, &server.url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn the_same_holds_behind_a_pooler() {
    let server = Server::any(Store::Postgres).await;
    storm(&server, &server.pooler("transaction", 2).await.url).await;
}

async fn storm(server: &Server, url: &str) {
    let observer = server.observer().await;
    observer.batch_execute("CREATE TABLE halves (id int)").await.unwrap();
    let mut config = PostgresConfig::new(url);
    config.pool_size = 2.try_into().unwrap();
    let builder = app("storm")
        .instance(config.into())
        .settings(|settings| settings.request.cooperation = Duration::from_secs(10));
    let served = Served::start(Protocol::Http2, builder).await;

    cancel_at_random(&served, 10_000, 4).await;

    let outcomes: Arc<Outcomes> = served.container().get().unwrap();
    assert_eq!(*outcomes.faults.lock().unwrap(), [""; 0]);
    let succeeded = outcomes.succeeded.lock().unwrap().clone();
    let cancelled = succeeded.values().filter(|succeeded| !**succeeded).count();
    println!("{} requests reached the action, and {cancelled} were cancelled", succeeded.len());
    assert!(cancelled > 2000 && succeeded.len() - cancelled > 2000);

    let sessions = async |condition: &str| -> i64 {
        let sql = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
             AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND {condition}"
        );
        observer.query_one(&sql, &[]).await.unwrap().get(0)
    };
    until("no open transaction", async || sessions("state <> 'idle'").await == 0).await;
    let stored =
        observer.query("SELECT id, count(*) FROM halves GROUP BY id ORDER BY id", &[]).await;
    let stored: Vec<(i32, i64)> =
        stored.unwrap().iter().map(|row| (row.get(0), row.get(1))).collect();
    let committed = succeeded.iter().filter(|(id, succeeded)| *id % 4 == 3 && **succeeded);
    assert_eq!(stored, committed.map(|(id, _)| (*id, 2)).collect::<Vec<_>>());

    let (db, signal) =
        (served.container().get::<Postgres>().unwrap(), ExecutionCancellation::never());
    let both = join_all([0, 1].map(|_| db.stream(&signal, "SELECT 1", &[])));
    let both = eventually("both connections at once", both).await;
    until("only those two", async || sessions("true").await == 2).await;
    for rows in both {
        assert_eq!(rows.unwrap().count().await, 1);
    }
    assert!(served.close().await.unwrap().is_clean());
}

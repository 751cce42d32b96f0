//! 10,000 requests on a pool of two, cancelled at random points.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, eventually, until};

use super::{GROUP, DIALECT, Pool, fixture, number};
use crate::common::{cancel_at_random, never};

/// How each request's work ended: with success, or at its own signal. Anything else is a fault.
#[derive(Default)]
struct Outcomes {
    succeeded: Mutex<BTreeMap<i64, bool>>,
    faults: Mutex<Vec<String>>,
}

#[controller]
struct Storm(Arc<Pool>, Arc<Outcomes>);

actions!(
impl Storm {
    #[get("/{id}")]
    async fn serve(&self, id: i64, cancellation: ExecutionCancellation) {
        let result = self.work(id, &cancellation).await;
        match &result {
            Ok(echo) if *echo != id => self.1.faults.lock().unwrap().push(format!("{id} got {echo}")),
            Err(error) if !error.is_cancelled() => self.1.faults.lock().unwrap().push(format!("{id}: {error}")),
            _ => {}
        }
        self.1.succeeded.lock().unwrap().insert(id, result.is_ok());
    }

    async fn work(&self, id: i64, signal: &ExecutionCancellation) -> Result<i64> {
        let echo = sqlx::query_scalar(DIALECT.echo).bind(id);
        let insert = |part: &'static str| sqlx::query(DIALECT.insert).bind(part).bind(id);
        match id % 4 {
            0 => Ok(echo.fetch_one(self.0.executor(signal)).await?),
            1 => Ok(echo.fetch_all(self.0.executor(signal)).await?[0]),
            2 => self.0.with_pool(signal, async |pool| Ok(echo.fetch_one(&pool).await?)).await,
            _ => {
                self.0
                    .transaction(signal, async |transaction| {
                        insert("first").execute(transaction).await?;
                        let echo = echo.fetch_one(transaction).await?;
                        insert("second").execute(transaction).await?;
                        Ok(echo)
                    })
                    .await
            }
        }
    }
}
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the database"]
async fn requests_cancelled_at_random_leave_the_pool_whole_and_each_other_alone() {
    let (fixture, outcomes) = (fixture().await, Arc::new(Outcomes::default()));
    let builder = app(GROUP)
        .only::<Storm>()
        .instance(Arc::new(fixture.sized(2)))
        .instance(Arc::clone(&outcomes))
        .settings(|settings| settings.request.cooperation = Duration::from_secs(10));
    let served = Served::start(Protocol::Http2, builder).await;
    cancel_at_random(&served, 10_000, 4).await;

    assert_eq!(*outcomes.faults.lock().unwrap(), [""; 0]);
    let succeeded = outcomes.succeeded.lock().unwrap().clone();
    let cancelled = succeeded.values().filter(|succeeded| !**succeeded).count();
    println!("{} requests reached the action, and {cancelled} were cancelled", succeeded.len());
    assert!(cancelled > 2000 && succeeded.len() - cancelled > 2000);

    let stored = sqlx::query_as("SELECT part, count(*) FROM units GROUP BY part ORDER BY part");
    let stored: Vec<(i64, i64)> = stored.fetch_all(fixture.observer.executor(&never())).await.unwrap();
    let committed = succeeded.iter().filter(|(id, succeeded)| *id % 4 == 3 && **succeeded);
    assert_eq!(stored, committed.map(|(id, _)| (*id, 2)).collect::<Vec<_>>());

    // Each connection is there, and has no transaction in which it would keep a row to itself.
    let (pool, both, signal) = (served.container().get::<Pool>().unwrap(), tokio::sync::Barrier::new(2), never());
    let hold = |part: i64| {
        let both = &both;
        pool.with_pool(&signal, async move |pool| {
            both.wait().await;
            Ok(sqlx::query(DIALECT.insert).bind("last").bind(part).execute(&pool).await?)
        })
    };
    eventually("both connections at once", try_join(hold(1), hold(2))).await.unwrap();
    assert_eq!(number(&fixture.observer, "SELECT count(*) FROM units WHERE name = 'last'").await, 2);
    if let Some(sessions) = DIALECT.sessions {
        let count = async || number(&fixture.observer, sessions).await;
        until("only those two and the one that stops statements", async || count().await <= 3).await;
        assert!(served.stop().await.is_clean());
        until("none after shutdown", async || count().await == 0).await;
    }
}

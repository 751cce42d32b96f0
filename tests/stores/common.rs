//! Stores outside any app, and signals for them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lily::Settings;
use lily::postgres::{Postgres, PostgresConfig};
use lily::prelude::*;
use lily_tests::Served;

pub(crate) fn never() -> ExecutionCancellation {
    ExecutionCancellation::never()
}

pub(crate) async fn try_postgres(
    url: &str,
    configure: impl FnOnce(&mut PostgresConfig),
) -> Result<Postgres> {
    // Only for its log.
    drop(lily_tests::app(""));
    let mut config = PostgresConfig::new(url);
    config.readiness = true;
    configure(&mut config);
    Postgres::new(config.into(), Settings::default().into()).await
}

pub(crate) async fn postgres(url: &str, size: usize) -> Postgres {
    try_postgres(url, |config| config.pool_size = size.try_into().unwrap()).await.unwrap()
}

pub(crate) async fn text(db: &Postgres, expression: &str) -> String {
    db.query_one(&never(), &format!("SELECT ({expression})::text"), &[]).await.unwrap().get(0)
}

/// Ends once `size` transactions are open at the same time.
pub(crate) async fn fill_pool(db: &Postgres, size: usize) -> Result<()> {
    let (all_open, signal) = (tokio::sync::Barrier::new(size), never());
    let hold = |_| {
        db.transaction(&signal, async |db| {
            db.execute("SELECT 1", &[]).await?;
            all_open.wait().await;
            Ok(())
        })
    };
    futures_util::future::try_join_all((0..size).map(hold)).await.map(drop)
}

pub(crate) async fn within<T>(seconds: u64, what: &str, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let output = lily_tests::eventually(what, work).await;
    assert!(began.elapsed() < Duration::from_secs(seconds), "{what} took {:?}", began.elapsed());
    output
}

/// Sends `GET /1` and so on, and leaves each at a random moment.
pub(crate) async fn cancel_at_random(served: &Served, requests: i64, clients: i64) {
    // Each client's patience follows its success, so that cancels land all over a request's life.
    let client = async |first: i64| {
        let (mut client, mut random) =
            (served.client().await, fastrand::Rng::with_seed(first as u64));
        let mut patience = 20_000.0;
        for id in (first..=requests).step_by(clients as usize) {
            let reply = client.begin(&format!("GET /{id}")).await;
            let limit = Duration::from_micros((random.f64() * patience) as u64);
            match tokio::time::timeout(limit, reply).await {
                Ok(_) => patience *= 0.9,
                // Beyond what the server takes for an attack by resets, a new connection is needed.
                Err(_) => (client, patience) = (served.client().await, patience * 1.05),
            }
        }
    };
    join_all((1..=clients).map(client)).await;
    served.settled().await;
}

//! Stores outside any app, and signals for them.

use std::time::{Duration, Instant};

use lily::Settings;
use lily::postgres::{Postgres, PostgresConfig};
use lily::prelude::*;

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

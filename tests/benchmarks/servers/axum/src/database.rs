//! The `database` app. Equipped, the pool resets each connection between two borrowers, as Lily's does.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{BoxError, Json, Router};
use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, ManagerConfig, Pool, RecyclingMethod};
use workload::database::{Account, FIND, POOL_SIZE, SELL};
use workload::launch::Options;

pub fn router(options: &Options) -> Router {
    let recycling_method =
        if options.equipped { RecyclingMethod::Clean } else { RecyclingMethod::Fast };
    let manager = Manager::from_config(
        options.backend.parse().unwrap(),
        NoTls,
        ManagerConfig { recycling_method },
    );
    let pool = Pool::builder(manager).max_size(POOL_SIZE).build().unwrap();
    let answer =
        |result: Result<_, _>| result.map(Json).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let account = get(async move |State(pool), Path(id)| answer(find(pool, id).await))
        .post(async move |State(pool), Path(id)| answer(sell(pool, id).await));
    Router::new().route("/accounts/{id}", account).with_state(pool)
}

async fn find(pool: Pool, id: i32) -> Result<Account, BoxError> {
    let db = pool.get().await?;
    let row = db.query_one(&db.prepare_cached(FIND).await?, &[&id]).await?;
    Ok(Account { id: row.get(0), name: row.get(1) })
}

async fn sell(pool: Pool, id: i32) -> Result<Account, BoxError> {
    let mut connection = pool.get().await?;
    let db = connection.transaction().await?;
    let row = db.query_one(&db.prepare_cached(FIND).await?, &[&id]).await?;
    db.execute(&db.prepare_cached(SELL).await?, &[&id]).await?;
    db.commit().await?;
    Ok(Account { id: row.get(0), name: row.get(1) })
}

//! The `sqlx` app. Equipped, the pool pings a connection before it lends it, which is sqlx's default.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use workload::database::{Account, FIND, POOL_SIZE, SELL};
use workload::launch::Options;

pub fn pool(options: &Options) -> PgPool {
    let pool = PgPoolOptions::new()
        .max_connections(POOL_SIZE as u32)
        .test_before_acquire(options.equipped);
    pool.connect_lazy(&options.backend).unwrap()
}

pub fn router(options: &Options) -> Router {
    let answer =
        |result: Result<_, _>| result.map(Json).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let account = get(async move |State(pool), Path(id)| answer(find(pool, id).await))
        .post(async move |State(pool), Path(id)| answer(sell(pool, id).await));
    Router::new().route("/accounts/{id}", account).with_state(pool(options))
}

async fn find(pool: PgPool, id: i32) -> sqlx::Result<Account> {
    let (id, name) = sqlx::query_as(FIND).bind(id).fetch_one(&pool).await?;
    Ok(Account { id, name })
}

async fn sell(pool: PgPool, id: i32) -> sqlx::Result<Account> {
    let mut transaction = pool.begin().await?;
    let (id, name) = sqlx::query_as(FIND).bind(id).fetch_one(&mut *transaction).await?;
    sqlx::query(SELL).bind(id).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(Account { id, name })
}

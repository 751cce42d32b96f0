//! The `service` app.

use std::net::SocketAddr;
use std::time::Instant;

use axum::extract::{ConnectInfo, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use peer::Store;
use workload::launch::Options;
use workload::service::ROUTE;

use crate::features::SignedIn;

pub fn router(options: &Options) -> Router {
    peer::start_log();
    peer::start_metrics();
    let answer = |result: Result<_, u16>| {
        result.map(Json).map_err(|status| StatusCode::from_u16(status).unwrap())
    };
    let account =
        get(async move |_: SignedIn, State(store): State<Store>, Path(id), Query(view)| {
            answer(store.read(id, view).await)
        })
        .post(
            async move |_: SignedIn, State(store): State<Store>, Path(id), Json(sale)| {
                answer(store.write(id, sale).await)
            },
        );
    Router::new().route(ROUTE, account).layer(from_fn(record)).with_state(Store::new(options))
}

async fn record(
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    peer::record(began, method.as_str(), uri.path(), response.status().as_u16(), client.ip());
    response
}

//! The `bodies` app.

use std::convert::Infallible;
use std::path::Path;

use axum::body::Body;
use axum::extract::ws::WebSocket;
use axum::extract::{DefaultBodyLimit, Query, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use futures_util::{StreamExt, TryStreamExt};
use tower_http::services::ServeDir;
use workload::catalog::Item;
use workload::launch::{BODY_LIMIT, SLOW};
use workload::news;
use workload::search::Search;

pub fn router(folder: &Path) -> Router {
    let echo = post(async |items: Json<Vec<Item>>| items).layer(DefaultBodyLimit::max(BODY_LIMIT));
    let search = get(async |Query(search): Query<Search>| Json(search))
        .post(async |Form(search): Form<Search>| Json(search));
    Router::new()
        .route("/echo", echo)
        .route("/search", search)
        .route("/upload", post(upload))
        .route("/slow", get(async || tokio::time::sleep(SLOW).await))
        .route("/news", get(follow).post(async || news::publish()))
        .route("/socket", get(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo_messages)))
        .nest_service("/files", ServeDir::new(folder))
}

async fn upload(body: Body) -> Result<Json<usize>, StatusCode> {
    let length =
        body.into_data_stream().try_fold(0, async |length, chunk| Ok(length + chunk.len()));
    length.await.map(Json).map_err(|_| StatusCode::BAD_REQUEST)
}

async fn follow() -> impl IntoResponse {
    let events = news::subscribe().map(|text| Ok::<_, Infallible>(Event::default().data(text)));
    Sse::new(events).keep_alive(KeepAlive::default())
}

async fn echo_messages(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await
        && socket.send(message).await.is_ok()
    {}
}

//! The `json` app.

use axum::routing::get;
use axum::{Json, Router};
use workload::greeting::{GREETING, Greeting};

pub fn router() -> Router {
    Router::new().route("/json", get(greet))
}

async fn greet() -> Json<Greeting> {
    Json(GREETING)
}

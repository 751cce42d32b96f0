//! The `computing` and `limited` apps.

use axum::error_handling::HandleErrorLayer;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{BoxError, Router};
use tower::ServiceBuilder;
use tower::limit::GlobalConcurrencyLimitLayer;
use workload::computing::{CONCURRENCY_LIMIT, compute};

pub fn router(is_limited: bool) -> Router {
    let mut work =
        Router::new().route("/work/{milliseconds}", get(async |Path(time)| compute(time)));
    if is_limited {
        let refuse = HandleErrorLayer::new(async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE);
        let limit = GlobalConcurrencyLimitLayer::new(CONCURRENCY_LIMIT);
        work = work.layer(ServiceBuilder::new().layer(refuse).load_shed().layer(limit));
    }
    work.route("/health/live", get("live"))
}

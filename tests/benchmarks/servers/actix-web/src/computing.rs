//! The `computing` and `limited` apps.

use actix_web::Result;
use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorServiceUnavailable;
use actix_web::middleware::{Condition, Next, from_fn};
use actix_web::web::{Path, ServiceConfig, get, resource};
use tokio::sync::Semaphore;
use workload::computing::{CONCURRENCY_LIMIT, compute};

static PLACES: Semaphore = Semaphore::const_new(CONCURRENCY_LIMIT);

pub fn routes(config: &mut ServiceConfig, is_limited: bool) {
    let work = resource("/work/{milliseconds}").get(async |time: Path<u64>| compute(*time));
    config.service(work.wrap(Condition::new(is_limited, from_fn(limit))));
    config.route("/health/live", get().to(async || "live"));
}

async fn limit(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>> {
    let _place = PLACES.try_acquire().map_err(ErrorServiceUnavailable)?;
    next.call(request).await
}

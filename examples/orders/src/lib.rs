//! An orders service for several tenants. Each store stands behind a trait, so that tests can fake it.

pub mod audit;
pub mod auth;
mod database;
pub mod events;
pub mod orders;

use lily::openapi::OpenApi;
use lily::prelude::*;

/// The application. Every route needs a token, unless it says otherwise.
pub fn app() -> AppBuilder {
    let builder = AppBuilder::from_config().guard::<auth::SignedIn>().health();
    builder.schedule::<events::Outbox>(events::Outbox::schedule())
}

/// The same, with what only a deployment needs.
pub fn production() -> AppBuilder {
    app().guard_value(RateLimit::per_second(1000).by_user().in_redis("orders")).openapi(api())
}

/// The head of the OpenAPI document.
pub fn api() -> OpenApi {
    OpenApi::new("Orders", env!("CARGO_PKG_VERSION")).page("/docs").public()
}

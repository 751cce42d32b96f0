//! The `api` app.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Json, Router};
use tower::ServiceBuilder;
use tower_http::cors::CorsLayer;
use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING, Stamp};
use workload::pricing::{Order, PriceList, Quote, Terms};
use workload::tokens::{TokenTable, User};

pub fn router() -> Router {
    // A list, because a single origin would be sent back without being compared.
    let cors = CorsLayer::new()
        .allow_origin([HeaderValue::from_static(ALLOWED_ORIGIN)])
        .allow_methods([Method::POST])
        .allow_headers([AUTHORIZATION, CONTENT_TYPE]);
    let middleware = ServiceBuilder::new()
        .layer(cors)
        .layer(from_fn(|request, next| stamp(&NO_FRAMING, request, next)))
        .layer(from_fn(|request, next| stamp(&NO_SNIFFING, request, next)))
        .layer(from_fn(|request, next| stamp(&NO_REFERRER, request, next)))
        .layer(from_fn_with_state(Arc::default(), sign_in));
    Router::new()
        .route("/tenants/{tenant}/orders/{id}", post(quote))
        .layer(middleware)
        .with_state(Arc::default())
}

async fn quote(
    Path((tenant, id)): Path<(String, u64)>,
    Query(terms): Query<Terms>,
    Extension(user): Extension<User>,
    checkout: Checkout,
    Json(order): Json<Order>,
) -> Json<Quote> {
    Json(checkout.prices.quote(tenant, id, terms, order, &user))
}

/// The per-request service.
struct Checkout {
    prices: Arc<PriceList>,
}

impl FromRequestParts<Arc<PriceList>> for Checkout {
    type Rejection = Infallible;

    async fn from_request_parts(
        _: &mut Parts,
        prices: &Arc<PriceList>,
    ) -> Result<Self, Infallible> {
        Ok(Self { prices: Arc::clone(prices) })
    }
}

async fn sign_in(
    State(tokens): State<Arc<TokenTable>>,
    mut request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let user = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| tokens.user(value.as_bytes()))
        .ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

pub async fn stamp(stamp: &Stamp, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    response
        .headers_mut()
        .insert(HeaderName::from_static(stamp.name), HeaderValue::from_static(stamp.value));
    response
}

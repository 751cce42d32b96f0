//! The `api` app.

use std::future::{Ready, ready};

use actix_cors::Cors;
use actix_web::body::MessageBody;
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{self, Data, Json, Path, Query, ReqData, ServiceConfig};
use actix_web::{Error, FromRequest, HttpMessage, HttpRequest, HttpResponse, Result};
use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING, Stamp};
use workload::pricing::{Order, PriceList, Quote, Terms};
use workload::tokens::{TokenTable, User};

/// Made once, because each worker builds its own app.
#[derive(Clone, Default)]
pub struct Singletons {
    tokens: Data<TokenTable>,
    prices: Data<PriceList>,
}

pub fn routes(config: &mut ServiceConfig, singletons: &Singletons) {
    let cors = Cors::default()
        .allowed_origin(ALLOWED_ORIGIN)
        .allowed_methods([Method::POST])
        .allowed_headers([AUTHORIZATION, CONTENT_TYPE]);
    // The last wrapper is the outermost.
    let orders = web::resource("/tenants/{tenant}/orders/{id}")
        .post(quote)
        .wrap(from_fn(sign_in))
        .wrap(from_fn(|request, next| stamp(&NO_REFERRER, request, next)))
        .wrap(from_fn(|request, next| stamp(&NO_SNIFFING, request, next)))
        .wrap(from_fn(|request, next| stamp(&NO_FRAMING, request, next)))
        .wrap(cors);
    config.app_data(singletons.tokens.clone()).app_data(singletons.prices.clone()).service(orders);
}

async fn quote(
    path: Path<(String, u64)>,
    Query(terms): Query<Terms>,
    user: ReqData<User>,
    checkout: Checkout,
    Json(order): Json<Order>,
) -> Json<Quote> {
    let (tenant, id) = path.into_inner();
    Json(checkout.prices.quote(tenant, id, terms, order, &user))
}

/// The per-request service.
struct Checkout {
    prices: Data<PriceList>,
}

impl FromRequest for Checkout {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let prices = Data::extract(request).into_inner();
        ready(prices.map(|prices| Self { prices }))
    }
}

async fn sign_in(
    tokens: Data<TokenTable>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<impl MessageBody>> {
    let authorization = request.headers().get(AUTHORIZATION);
    let Some(user) = authorization.and_then(|value| tokens.user(value.as_bytes())) else {
        // A response and not an error, so that the outer middleware still add their headers.
        let refusal = request.into_response(HttpResponse::Unauthorized());
        return Ok(refusal.map_into_right_body());
    };
    request.extensions_mut().insert(user);
    Ok(next.call(request).await?.map_into_left_body())
}

pub async fn stamp<B>(
    stamp: &Stamp,
    request: ServiceRequest,
    next: Next<B>,
) -> Result<ServiceResponse<B>> {
    let mut response = next.call(request).await?;
    response
        .headers_mut()
        .insert(HeaderName::from_static(stamp.name), HeaderValue::from_static(stamp.value));
    Ok(response)
}

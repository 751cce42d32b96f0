//! The `api` app.

use std::sync::Arc;

use lily::http::header::{AUTHORIZATION, HeaderName, HeaderValue};
use lily::prelude::*;
use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING, Stamp};
use workload::pricing::{Order, PriceList, Quote, Terms};
use workload::tokens::{TokenTable, User};

pub fn configure(builder: AppBuilder) -> AppBuilder {
    builder
        .group("api")
        .cors(Cors::new().allow_origins([ALLOWED_ORIGIN]))
        .middleware::<NoFraming>()
        .middleware::<NoSniffing>()
        .middleware::<NoReferrer>()
}

#[controller(group = "api")]
struct Orders;

#[controller("/tenants/{tenant}/orders")]
#[guard(SignedIn)]
impl Orders {
    #[post("/{id}")]
    async fn quote(
        &self,
        tenant: String,
        id: u64,
        Query(terms): Query<Terms>,
        user: Local<User>,
        checkout: Service<Checkout>,
        Json(order): Json<Order>,
    ) -> Json<Quote> {
        Json(checkout.prices.list.quote(tenant, id, terms, order, &user))
    }
}

#[service]
struct Prices {
    #[init]
    list: PriceList,
}

#[service(scoped)]
struct Checkout {
    prices: Arc<Prices>,
}

#[guard(sets = User)]
struct SignedIn {
    #[init]
    tokens: TokenTable,
}

impl Guard for SignedIn {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let user = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| self.tokens.user(value.as_bytes()))
            .ok_or_else(|| Error::unauthorized("Sign in first."))?;
        request.local_mut().insert(user);
        Ok(())
    }
}

#[middleware]
pub struct NoFraming;

impl Middleware for NoFraming {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Ok(stamp(&NO_FRAMING, next.run(exchange).await))
    }
}

#[middleware]
struct NoSniffing;

impl Middleware for NoSniffing {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Ok(stamp(&NO_SNIFFING, next.run(exchange).await))
    }
}

#[middleware]
struct NoReferrer;

impl Middleware for NoReferrer {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Ok(stamp(&NO_REFERRER, next.run(exchange).await))
    }
}

fn stamp(stamp: &Stamp, mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(HeaderName::from_static(stamp.name), HeaderValue::from_static(stamp.value));
    response
}

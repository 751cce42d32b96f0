//! The `api` app. It makes every check that the frameworks make, each as a plain statement.

use std::convert::Infallible;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, ORIGIN, VARY,
};
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING, Stamp};
use workload::launch::BODY_LIMIT;
use workload::pricing::{PriceList, Quote};
use workload::tokens::TokenTable;

use crate::reply::{self, Reply};

#[derive(Default)]
pub struct Api {
    tokens: TokenTable,
    prices: PriceList,
}

/// The per-request service. With no container in the way, it is a borrow on the stack.
struct Checkout<'a> {
    prices: &'a PriceList,
}

impl Api {
    pub async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let origin = request.headers().get(ORIGIN);
        let origin_is_allowed = origin.is_some_and(|origin| origin == ALLOWED_ORIGIN);

        let mut reply = if request.method() == Method::OPTIONS {
            preflight()
        } else {
            let mut reply = match self.quote(request).await {
                Ok(quote) => reply::json(&quote),
                Err(status) => reply::empty(status),
            };
            add(&mut reply, const { header(NO_FRAMING) });
            add(&mut reply, const { header(NO_SNIFFING) });
            add(&mut reply, const { header(NO_REFERRER) });
            reply
        };

        let headers = reply.headers_mut();
        headers.insert(VARY, const { HeaderValue::from_static("origin") });
        if origin_is_allowed {
            let origin = const { HeaderValue::from_static(ALLOWED_ORIGIN) };
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        }
        Ok(reply)
    }

    async fn quote(&self, request: Request<Incoming>) -> Result<Quote, StatusCode> {
        let (tenant, id) = route(request.uri().path()).ok_or(StatusCode::NOT_FOUND)?;
        if request.method() != Method::POST {
            return Err(StatusCode::METHOD_NOT_ALLOWED);
        }
        let headers = request.headers();
        let user = headers
            .get(AUTHORIZATION)
            .and_then(|value| self.tokens.user(value.as_bytes()))
            .ok_or(StatusCode::UNAUTHORIZED)?;
        if !headers.get(CONTENT_TYPE).is_some_and(is_json) {
            return Err(StatusCode::UNSUPPORTED_MEDIA_TYPE);
        }

        let query = request.uri().query().unwrap_or_default();
        let terms = serde_urlencoded::from_str(query).map_err(bad_request)?;
        let body = Limited::new(request.into_body(), BODY_LIMIT);
        let body = body.collect().await.map_err(bad_request)?.to_bytes();
        let order = serde_json::from_slice(&body).map_err(bad_request)?;

        let checkout = Checkout { prices: &self.prices };
        Ok(checkout.prices.quote(tenant, id, terms, order, &user))
    }
}

/// Matches `/tenants/{tenant}/orders/{id}`.
fn route(path: &str) -> Option<(String, u64)> {
    let (tenant, rest) = path.strip_prefix("/tenants/")?.split_once('/')?;
    let id = rest.strip_prefix("orders/")?.parse().ok()?;
    let tenant = percent_decode_str(tenant).decode_utf8().ok()?;
    Some((tenant.into_owned(), id))
}

fn preflight() -> Reply {
    let mut reply = reply::empty(StatusCode::NO_CONTENT);
    let methods = HeaderValue::from_static("POST");
    let headers = HeaderValue::from_static("authorization, content-type");
    add(&mut reply, (ACCESS_CONTROL_ALLOW_METHODS, methods));
    add(&mut reply, (ACCESS_CONTROL_ALLOW_HEADERS, headers));
    reply
}

fn is_json(content_type: &HeaderValue) -> bool {
    let parameters = content_type.as_bytes().strip_prefix(b"application/json");
    matches!(parameters, Some([] | [b';', ..]))
}

pub fn bad_request<E>(_cause: E) -> StatusCode {
    StatusCode::BAD_REQUEST
}

const fn header(stamp: Stamp) -> (HeaderName, HeaderValue) {
    (HeaderName::from_static(stamp.name), HeaderValue::from_static(stamp.value))
}

fn add(reply: &mut Reply, (name, value): (HeaderName, HeaderValue)) {
    reply.headers_mut().insert(name, value);
}

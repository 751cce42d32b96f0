//! The `api` app. xitca-web has no CORS of its own, so that is written by hand, which is quicker than tower's.

use std::sync::Arc;

use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING};
use workload::pricing::{Order, PriceList, Quote, Terms};
use workload::tokens::{TokenTable, User};
use xitca_web::WebContext;
use xitca_web::bytes::Bytes;
use xitca_web::error::Error;
use xitca_web::handler::extension::ExtensionRef;
use xitca_web::handler::json::Json;
use xitca_web::handler::params::Params;
use xitca_web::handler::query::Query;
use xitca_web::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    AUTHORIZATION, ORIGIN, VARY,
};
use xitca_web::http::{HeaderName, HeaderValue, Method, StatusCode, WebResponse};
use xitca_web::service::Service;

pub type State = Arc<(TokenTable, PriceList)>;

macro_rules! app {
    () => {
        App::new()
            .at(
                "/tenants/{tenant}/orders/{id}",
                xitca_web::route::post(handler_service(api::quote)),
            )
            .with_state(api::State::default())
            .enclosed_fn(api::sign_in)
            .enclosed_fn(api::stamp::<_, 0>)
            .enclosed_fn(api::stamp::<_, 1>)
            .enclosed_fn(api::stamp::<_, 2>)
            .enclosed_fn(api::cors)
    };
}

pub(crate) use app;

pub async fn quote(
    context: &WebContext<'_, State>,
    Params((tenant, id)): Params<(String, u64)>,
    Query(terms): Query<Terms>,
    ExtensionRef(user): ExtensionRef<'_, User>,
    Json(order): Json<Order>,
) -> Json<Quote> {
    Json(context.state().1.quote(tenant, id, terms, order, user))
}

pub async fn sign_in<S>(next: &S, mut context: WebContext<'_, State>) -> Result<WebResponse, Error>
where
    S: for<'r> Service<WebContext<'r, State>, Response = WebResponse, Error: Into<Error>>,
{
    let authorization = context.req().headers().get(AUTHORIZATION);
    let Some(user) = authorization.and_then(|value| context.state().0.user(value.as_bytes()))
    else {
        let mut refusal = context.into_response(Bytes::new());
        *refusal.status_mut() = StatusCode::UNAUTHORIZED;
        return Ok(refusal);
    };
    context.req_mut().extensions_mut().insert(user);
    next.call(context).await.map_err(Into::into)
}

pub async fn stamp<S, const WHICH: usize>(
    next: &S,
    context: WebContext<'_, State>,
) -> Result<WebResponse, Error>
where
    S: for<'r> Service<WebContext<'r, State>, Response = WebResponse, Error = Error>,
{
    let (stamp, mut response) =
        (&[NO_REFERRER, NO_SNIFFING, NO_FRAMING][WHICH], next.call(context).await?);
    response
        .headers_mut()
        .insert(HeaderName::from_static(stamp.name), HeaderValue::from_static(stamp.value));
    Ok(response)
}

pub async fn cors<S>(next: &S, context: WebContext<'_, State>) -> Result<WebResponse, Error>
where
    S: for<'r> Service<WebContext<'r, State>, Response = WebResponse, Error = Error>,
{
    let is_allowed =
        context.req().headers().get(ORIGIN).is_some_and(|origin| origin == ALLOWED_ORIGIN);
    let mut response = if context.req().method() == Method::OPTIONS {
        let mut response = context.into_response(Bytes::new());
        response
            .headers_mut()
            .insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST"));
        response.headers_mut().insert(
            ACCESS_CONTROL_ALLOW_HEADERS,
            HeaderValue::from_static("authorization,content-type"),
        );
        response
    } else {
        next.call(context).await?
    };
    response.headers_mut().insert(VARY, HeaderValue::from_static("origin"));
    if is_allowed {
        response
            .headers_mut()
            .insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static(ALLOWED_ORIGIN));
    }
    Ok(response)
}

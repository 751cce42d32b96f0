//! The `service` app.

use std::time::Instant;

use peer::Store;
use workload::database::Account;
use workload::service::{Sale, View};
use xitca_web::WebContext;
use xitca_web::error::Error;
use xitca_web::handler::json::Json;
use xitca_web::handler::params::Params;
use xitca_web::handler::query::Query;
use xitca_web::http::{StatusCode, WebResponse};
use xitca_web::service::Service;

use crate::sign_in;

macro_rules! app {
    ($options:expr) => {{
        peer::start_log();
        peer::start_metrics();
        let options = $options;
        App::new()
            .at(
                workload::service::ROUTE,
                get(handler_service(service::read)).post(handler_service(service::write)),
            )
            .with_async_state(move || std::future::ready(Ok::<_, ()>(peer::Store::new(&options))))
            .enclosed_fn(service::record)
    }};
}

pub(crate) use app;

fn refusal(status: u16) -> Error {
    StatusCode::from_u16(status).unwrap().into()
}

pub async fn read(
    context: &WebContext<'_, Store>,
    Params(id): Params<i32>,
    Query(view): Query<View>,
) -> Result<Json<Account>, Error> {
    sign_in(context)?;
    context.state().read(id, view).await.map(Json).map_err(refusal)
}

pub async fn write(
    context: &WebContext<'_, Store>,
    Params(id): Params<i32>,
    Json(sale): Json<Sale>,
) -> Result<Json<Account>, Error> {
    sign_in(context)?;
    context.state().write(id, sale).await.map(Json).map_err(refusal)
}

pub async fn record<S>(next: &S, context: WebContext<'_, Store>) -> Result<WebResponse, Error>
where
    S: for<'r> Service<WebContext<'r, Store>, Response = WebResponse, Error: Into<Error>>,
{
    let (began, request) = (Instant::now(), context.req());
    let (method, uri, client) =
        (request.method().clone(), request.uri().clone(), request.body().socket_addr().ip());
    let response = next.call(context).await.map_err(Into::into)?;
    peer::record(began, method.as_str(), uri.path(), response.status().as_u16(), client);
    Ok(response)
}

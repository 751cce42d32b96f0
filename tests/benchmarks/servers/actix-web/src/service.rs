//! The `service` app.

use std::time::Instant;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::http::header::AUTHORIZATION;
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{self, Data, Json, Path, Query, ServiceConfig};
use actix_web::{Error, HttpRequest, Result};
use peer::Store;
use workload::database::Account;
use workload::launch::Options;
use workload::service::{ROUTE, Sale, View};
use workload::session;

pub fn routes(config: &mut ServiceConfig, options: &Options) {
    let account = web::resource(ROUTE).get(read).post(write).wrap(from_fn(record));
    config.app_data(Data::new(Store::new(options))).service(account);
}

fn refusal(status: u16) -> Error {
    InternalError::new("", StatusCode::from_u16(status).unwrap()).into()
}

fn sign_in(request: &HttpRequest) -> Result<session::Claims> {
    request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|it| session::verify(it.as_bytes()))
        .ok_or_else(|| refusal(401))
}

async fn read(
    request: HttpRequest,
    store: Data<Store>,
    id: Path<i32>,
    view: Query<View>,
) -> Result<Json<Account>> {
    sign_in(&request)?;
    store.read(*id, view.0).await.map(Json).map_err(refusal)
}

async fn write(
    request: HttpRequest,
    store: Data<Store>,
    id: Path<i32>,
    sale: Json<Sale>,
) -> Result<Json<Account>> {
    sign_in(&request)?;
    store.write(*id, sale.0).await.map(Json).map_err(refusal)
}

async fn record(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>> {
    let (began, response) = (Instant::now(), next.call(request).await?);
    let (request, status) = (response.request(), response.status().as_u16());
    peer::record(
        began,
        request.method().as_str(),
        request.path(),
        status,
        request.peer_addr().unwrap().ip(),
    );
    Ok(response)
}

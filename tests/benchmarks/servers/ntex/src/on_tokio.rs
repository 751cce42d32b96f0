//! The `service` app, on ntex with tokio.

#[macro_use]
mod serve;

use std::sync::LazyLock;
use std::time::Instant;

use ntex::http::StatusCode;
use ntex::web::error::InternalError;
use ntex::web::types::{Json, Path, Query};
use ntex::web::{self, App, HttpRequest};
use peer::Store;
use workload::database::Account;
use workload::launch::Options;
use workload::service::{ROUTE, Sale, View};

use crate::serve::Refusal;

static STORE: LazyLock<Store> = LazyLock::new(|| Store::new(&Options::from_command_line()));

#[ntex::main]
async fn main() -> std::io::Result<()> {
    peer::start_log();
    peer::start_metrics();
    let account = || web::resource(ROUTE).route(web::get().to(read)).route(web::post().to(write));
    serve!(Options::from_command_line(), |app| app
        .middleware(Record { service: () })
        .service(account()))
}

fn refusal(status: u16) -> Refusal {
    InternalError::default("", StatusCode::from_u16(status).unwrap())
}

async fn read(
    request: HttpRequest,
    id: Path<i32>,
    view: Query<View>,
) -> Result<Json<Account>, Refusal> {
    serve::sign_in(&request)?;
    STORE.read(*id, view.0).await.map(Json).map_err(refusal)
}

async fn write(
    request: HttpRequest,
    id: Path<i32>,
    sale: Json<Sale>,
) -> Result<Json<Account>, Refusal> {
    serve::sign_in(&request)?;
    STORE.write(*id, sale.0).await.map(Json).map_err(refusal)
}

middleware!(Record, |request, next| {
    let (began, response) = (Instant::now(), next(request).await?);
    let (request, status) = (response.request(), response.status().as_u16());
    peer::record(
        began,
        request.method().as_str(),
        request.path(),
        status,
        request.peer_addr().unwrap().ip(),
    );
    Ok(response)
});

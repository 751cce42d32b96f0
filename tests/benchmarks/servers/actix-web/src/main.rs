//! Each app on actix-web, bare or equipped.

mod api;
mod bodies;
mod computing;
mod features;
mod json;
mod service;

use std::io;
use std::net::TcpListener;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorGatewayTimeout;
use actix_web::middleware::{Next, from_fn};
use actix_web::rt::time::timeout;
use actix_web::web::ServiceConfig;
use actix_web::{App, HttpServer, Result};
use actix_web_lab::middleware::CatchPanic;
use workload::launch::{self, Options, REQUEST_TIMEOUT, announce};

#[actix_web::main]
async fn main() -> io::Result<()> {
    let options = Options::from_command_line();
    let singletons = api::Singletons::default();
    let (app, folder) = (options.app, options.folder.clone());
    let own = options.clone();
    if matches!(app, launch::App::ServiceSqlx | launch::App::ServiceDeadpool) {
        peer::start_log();
        peer::start_metrics();
    }
    let routes = move |config: &mut ServiceConfig| match app {
        launch::App::Json => json::routes(config),
        launch::App::Api => api::routes(config, &singletons),
        launch::App::Bodies => bodies::routes(config, &folder),
        launch::App::Middleware => features::middleware(config),
        launch::App::Scoped => features::scoped(config),
        launch::App::Routes => features::routes(config),
        launch::App::Compression => features::compression(config),
        launch::App::ServiceSqlx | launch::App::ServiceDeadpool => service::routes(config, &own),
        launch::App::Jwt | launch::App::Rs256 | launch::App::Es256 => features::jwt(config),
        launch::App::Computing => computing::routes(config, false),
        launch::App::Limited => computing::routes(config, true),
        _ => panic!("this app is not written on actix-web"),
    };

    let listener = TcpListener::bind(options.address())?;
    announce(listener.local_addr()?);
    macro_rules! serve {
        ($app:expr) => {{
            let server = HttpServer::new(move || $app).tcp_nodelay(true);
            match options.tls {
                true => server.listen_rustls_0_23(listener, options.tls_config())?.run().await,
                false => server.listen(listener)?.run().await,
            }
        }};
    }
    // Two servers rather than `Condition`, whose wrappers the bare one would pay for.
    if !options.equipped {
        return serve!(App::new().configure(&routes));
    }
    serve!(App::new().configure(&routes).wrap(from_fn(limit_time)).wrap(CatchPanic::default()))
}

/// actix-web's own timeouts stop at the request's head.
async fn limit_time(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>> {
    timeout(REQUEST_TIMEOUT, next.call(request)).await.map_err(ErrorGatewayTimeout)?
}

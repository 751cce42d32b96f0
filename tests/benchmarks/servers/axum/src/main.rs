//! Each app on axum, bare or equipped with tower-http.

mod api;
mod bodies;
mod computing;
mod database;
mod features;
mod json;
mod service;
mod telemetry;
mod with_sqlx;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::serve::{Listener, ListenerExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::TimeoutLayer;
use workload::launch::{App, Options, REQUEST_TIMEOUT, announce};

#[tokio::main]
async fn main() -> io::Result<()> {
    let options = Options::from_command_line();
    let mut router = match options.app {
        App::Json => json::router(),
        App::Api => api::router(),
        App::Bodies => bodies::router(&options.folder),
        App::Middleware => features::middleware(),
        App::Scoped => features::scoped(),
        App::Routes => features::routes(),
        App::Compression => features::compression(),
        App::Jwt | App::Rs256 | App::Es256 => features::jwt(),
        App::ServiceSqlx | App::ServiceDeadpool => service::router(&options),
        App::Scripts => features::scripts(&options.folder),
        App::Database => database::router(&options),
        App::Sqlx => with_sqlx::router(&options),
        App::Upstream | App::Reqwest => panic!("only Lily has this app"),
        App::Computing => computing::router(false),
        App::Limited => computing::router(true),
        App::Logged => telemetry::logged(),
        App::Traced => telemetry::traced(&options.backend),
    };
    if options.equipped {
        router = equip(router);
    }

    let listener = TcpListener::bind(options.address()).await?;
    announce(listener.local_addr()?);
    let listener = listener.tap_io(|stream| {
        stream.set_nodelay(true).expect("TCP_NODELAY was refused");
    });
    if options.tls {
        let acceptor = Arc::new(options.tls_config()).into();
        axum::serve(Secured(listener, acceptor), router).await
    } else if matches!(
        options.app,
        App::Logged | App::Traced | App::ServiceSqlx | App::ServiceDeadpool
    ) {
        axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).await
    } else {
        axum::serve(listener, router).await
    }
}

/// Handshakes take turns here, which would not do outside a benchmark.
struct Secured<L>(L, TlsAcceptor);

impl<L: Listener> Listener for Secured<L> {
    type Io = TlsStream<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, peer) = self.0.accept().await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

fn equip(router: Router) -> Router {
    let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, REQUEST_TIMEOUT);
    router.layer(ServiceBuilder::new().layer(CatchPanicLayer::new()).layer(timeout))
}

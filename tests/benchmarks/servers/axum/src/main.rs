//! Each app on axum, bare or equipped with tower-http.

mod api;
mod json;

use std::io;

use axum::Router;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;
use workload::launch::{App, Options, REQUEST_TIMEOUT, announce};

#[tokio::main]
async fn main() -> io::Result<()> {
    let options = Options::from_command_line();
    let mut router = match options.app {
        App::Json => json::router(),
        App::Api => api::router(),
    };
    if options.equipped {
        tracing_subscriber::fmt().init();
        router = equip(router);
    }

    let listener = TcpListener::bind(options.address()).await?;
    announce(listener.local_addr()?);
    let listener = listener.tap_io(|stream| {
        stream.set_nodelay(true).expect("TCP_NODELAY was refused");
    });
    axum::serve(listener, router).await
}

fn equip(router: Router) -> Router {
    let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, REQUEST_TIMEOUT);
    router.layer(
        ServiceBuilder::new()
            // Its default span is at DEBUG, so the INFO subscriber never records it.
            .layer(TraceLayer::new_for_http())
            .layer(CatchPanicLayer::new())
            .layer(timeout),
    )
}

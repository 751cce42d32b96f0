//! Sockets, TLS, HTTP/1.1 and HTTP/2: everything between the network and the pipeline.

mod connection;
mod http1;
mod http2;
mod idle_timer;
mod listener;
mod tcp;
mod tls;
#[cfg(unix)]
mod unix;
mod wire;

use std::sync::Arc;

pub(crate) use listener::Listener;
pub(crate) use tls::Certificate;

use crate::pipeline::Pipeline;
use crate::runtime::supervision::Gauge;
use crate::settings::Settings;

/// What all connections of an app share.
pub(crate) struct Server {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) settings: Settings,
    /// Counts the open connections, plus one for the listener while it may still accept.
    pub(crate) connections: Arc<Gauge>,
    pub(crate) tls: Option<Arc<Certificate>>,
}

impl Server {
    /// Waits until no connection is open and no request is in flight.
    pub(crate) async fn quiet(&self) {
        self.connections.empty().await;
        self.pipeline.load.in_flight.empty().await;
    }
}

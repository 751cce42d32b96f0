//! Drives a WebSocket and its handler, from the 101 response to the closing handshake.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use lily::integration::{Budget, Protocol, Upgraded};
use lily::{CancelReason, ExecutionCancellation, Request, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use super::WebSocket;
use super::connection::Connection;
use super::metered::Metered;
use crate::support::sync::{BoxFuture, lock};

#[derive(Debug)]
pub(super) struct Limits {
    budget: Budget,
    pub(super) message: usize,
    silence: Duration,
}

impl Limits {
    pub(super) fn of(request: &Request) -> Self {
        let settings = request.settings();
        let (message, silence) = (settings.request.message_limit, settings.server.idle_timeout);
        Self { budget: request.budget(), message, silence }
    }
}

type Handler = Box<dyn FnOnce(WebSocket) -> BoxFuture<'static, Result<()>> + Send>;

pub(super) struct Session {
    handler: Option<Handler>,
    limits: Limits,
    /// Kept here too, so that the socket can be closed whatever has become of the handler.
    open: Option<(Arc<Mutex<Connection>>, ExecutionCancellation)>,
}

impl Session {
    pub(super) fn new(handler: Handler, limits: Limits) -> Self {
        Self { handler: Some(handler), limits, open: None }
    }
}

impl Protocol for Session {
    const NAME: &str = "WebSocket";

    async fn run(&mut self, upgraded: Upgraded) -> Result<()> {
        let Some(handler) = self.handler.take() else { return Ok(()) };
        let (cancellation, disconnect) = (upgraded.cancellation().clone(), upgraded.disconnect());
        let (most, silence) = (Some(self.limits.message), self.limits.silence);
        // tungstenite's default read buffer would cost each idle socket 128 KiB.
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .max_message_size(most)
            .max_frame_size(most);
        let stream =
            WebSocketStream::from_raw_socket(Metered::new(upgraded), Role::Server, Some(config))
                .await;
        let connection = Connection::new(stream, self.limits.budget.clone(), silence, disconnect);
        let connection = Arc::new(Mutex::new(connection));
        self.open = Some((Arc::clone(&connection), cancellation.clone()));

        let mut handling =
            handler(WebSocket { connection: Arc::clone(&connection), cancellation, silence });
        let mut timer = pin!(sleep(silence / 2));
        poll_fn(|cx| {
            // Attend to the socket before the handler, which can use up tokio's scheduling budget if it keeps sending.
            lock(&connection).poll_background(cx, timer.as_mut());
            let handled = handling.as_mut().poll(cx);
            lock(&connection).account_buffers();
            handled
        })
        .await
    }

    async fn close(&mut self, has_failed: bool) {
        let Some((connection, cancellation)) = self.open.take() else { return };
        let code = match cancellation.reason() {
            _ if has_failed => CloseCode::Error,
            Some(CancelReason::Shutdown) => CloseCode::Away,
            _ => CloseCode::Normal,
        };
        let (stream, close) = {
            let mut connection = lock(&connection);
            (connection.stream.take(), connection.close.take())
        };
        let Some(mut stream) = stream else { return };
        let _ = stream.close(Some(close.unwrap_or(CloseFrame { code, reason: "".into() }))).await;
        while let Some(Ok(_)) = stream.next().await {}
        // Drain the socket: closing with unread bytes sends a TCP reset, which can make the client lose the close
        // frame.
        let _ = stream.get_mut().shutdown().await;
        let _ = tokio::io::copy(stream.get_mut(), &mut tokio::io::sink()).await;
    }
}

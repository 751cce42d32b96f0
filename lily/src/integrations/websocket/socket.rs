use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use super::connection::Connection;
use super::metered::Metered;
use crate::error::{CancelReason, Cancelled, Error, Result};
use crate::runtime::cancellation::{Countdown, ExecutionCancellation};
use crate::runtime::load::{Hold, Load};
use crate::runtime::supervision::{Outcome, supervise};
use crate::runtime::time::Alarm;
use crate::support::sync::lock;
use crate::web::request::{Endpoint, Upgraded};

pub(super) struct Limits {
    load: Arc<Load>,
    pub(super) message: usize,
    silence: Duration,
    closing: Duration,
}

impl Limits {
    pub(super) fn of(endpoint: &Endpoint) -> Self {
        let settings = &endpoint.settings;
        Self {
            load: Arc::clone(&endpoint.load),
            message: settings.request.message_limit,
            silence: settings.server.idle_timeout,
            closing: settings.request.cooperation,
        }
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limits").field("message", &self.message).finish_non_exhaustive()
    }
}

/// One message. Pings and the closing handshake are Lily's business.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Text.
    Text(String),
    /// Bytes.
    Binary(Bytes),
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Bytes> for Message {
    fn from(bytes: Bytes) -> Self {
        Self::Binary(bytes)
    }
}

/// An open WebSocket. See [`WebSocketUpgrade`](super::WebSocketUpgrade).
///
/// A client that is silent for half of `server.idle_timeout` is pinged. One that neither answers nor reads for
/// all of it counts as gone.
pub struct WebSocket {
    /// Shared with the request's owner, which closes the socket whatever became of the handler.
    connection: Arc<Mutex<Connection>>,
    cancellation: ExecutionCancellation,
    silence: Duration,
}

impl WebSocket {
    /// The next message, or `None` once the client has gone or broken a rule, or shutdown has begun. The
    /// request's signal has then fired, unless `#[on_disconnect(finish)]` lets the handler run on. Cancel safe.
    pub async fn recv(&mut self) -> Option<Message> {
        self.cancellation.run(poll_fn(|cx| lock(&self.connection).poll_recv(cx))).await.ok()?
    }

    /// Sends a message, waiting while the client does not read. It fails with [`Cancelled`] if the client has
    /// gone. If it is dropped, the message may still be sent.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), Cancelled> {
        let mut frame = Some(match message.into() {
            Message::Text(text) => Frame::text(text),
            Message::Binary(bytes) => Frame::Binary(bytes),
        });
        let mut has_waited = false;
        let written = poll_fn(|cx| {
            let mut connection = lock(&self.connection);
            let written = connection.poll_send(cx, &mut frame);
            if written.is_pending() {
                connection.mind_buffers();
            }
            // A client that makes room is reading, though a ping may be far back in its queue.
            if has_waited && written.is_ready() {
                connection.note_life();
            }
            has_waited = true;
            written
        });
        if timeout(self.silence, written).await == Ok(true) {
            return Ok(());
        }
        lock(&self.connection).give_up(CloseCode::Away);
        Err(Cancelled(CancelReason::ClientDisconnected))
    }

    /// Sets the code and the reason with which the socket closes when the handler returns. The reason is cut to
    /// the 123 bytes that fit. A code that the protocol reserves, such as 1006, is logged and sent as 1011.
    pub fn close_with(&mut self, code: u16, reason: &str) {
        let code = if matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999) {
            code.into()
        } else {
            tracing::warn!(code, "a WebSocket may not send this close code, so it sends 1011");
            CloseCode::Error
        };
        let reason = reason[..reason.floor_char_boundary(123)].into();
        lock(&self.connection).close = Some(CloseFrame { code, reason });
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}

/// Runs the handler to its end, and then closes the socket.
pub(super) async fn serve<F: Future<Output = Result<()>>>(
    upgraded: Upgraded,
    handler: impl FnOnce(WebSocket) -> F,
    limits: Limits,
    cancels_on_disconnect: bool,
    route: String,
    countdown: &mut Countdown,
    alarm: &mut Alarm,
) {
    let most = Some(limits.message);
    // The library's own buffer would cost each idle socket 128 KiB.
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_message_size(most)
        .max_frame_size(most);
    let stream =
        WebSocketStream::from_raw_socket(Metered::new(upgraded), Role::Server, Some(config)).await;
    let on_disconnect = cancels_on_disconnect.then(|| countdown.cancellation.clone());
    let connection = Arc::new(Mutex::new(Connection::new(
        stream,
        Hold::new(&limits.load),
        limits.silence,
        on_disconnect,
    )));
    let socket = WebSocket {
        connection: Arc::clone(&connection),
        cancellation: countdown.cancellation.clone(),
        silence: limits.silence,
    };
    let attended = async {
        let (mut handling, mut timer) = (pin!(handler(socket)), pin!(sleep(limits.silence / 2)));
        poll_fn(|cx| {
            // First, since a handler that sends without pause uses up tokio's budget.
            lock(&connection).attend(cx, timer.as_mut());
            let handled = handling.as_mut().poll(cx);
            lock(&connection).mind_buffers();
            handled
        })
        .await
    };
    // A helper that holds the socket raises the signal from another task.
    let cancellation = countdown.cancellation.clone();
    let mut raised = pin!(cancellation.cancelled().fuse());
    let is_over = |cx: &mut Context<'_>| {
        let _ = raised.poll_unpin(cx);
        countdown.poll_over(cx, alarm)
    };
    let failure = match supervise(attended, is_over).await {
        Outcome::Returned(result) => result.err().filter(|error| !error.is_cancelled()),
        Outcome::Panicked(panic) => Some(Error::internal(panic)),
        Outcome::Dropped => {
            tracing::warn!(route, "WebSocket handler dropped: it outlasted the cooperation window");
            None
        }
    };
    let code = if let Some(error) = failure {
        tracing::error!(route, error = error.to_string(), "WebSocket handler failed");
        countdown.cancellation.raise(CancelReason::RequestFailed);
        CloseCode::Error
    } else if countdown.cancellation.reason() == Some(CancelReason::Shutdown) {
        CloseCode::Away
    } else {
        CloseCode::Normal
    };
    let (stream, close) = {
        let mut connection = lock(&connection);
        (connection.stream.take(), connection.close.take())
    };
    let Some(mut stream) = stream else { return };
    let closing = async {
        let _ = stream.close(Some(close.unwrap_or(CloseFrame { code, reason: "".into() }))).await;
        while let Some(Ok(_)) = stream.next().await {}
        // Unread bytes would turn the close into a reset, which can destroy the closing frame.
        let _ = stream.get_mut().shutdown().await;
        let _ = tokio::io::copy(stream.get_mut(), &mut tokio::io::sink()).await;
    };
    let mut allowance = alarm.timeline().allow(limits.closing);
    supervise(closing, |cx| alarm.poll_spent(cx, &mut allowance)).await;
}

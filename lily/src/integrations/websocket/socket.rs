//! The socket and the message type that a WebSocket handler uses.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use lily::{CancelReason, Cancelled, ExecutionCancellation, Result};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::connection::Connection;
use crate::support::sync::lock;

/// One data message. Lily handles pings and the closing handshake itself.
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
/// A client that is silent for half of `server.idle_timeout` is pinged. A client that neither answers nor reads for the
/// whole timeout counts as disconnected.
pub struct WebSocket {
    /// Shared with the session, which closes the socket whatever became of the handler.
    pub(super) connection: Arc<Mutex<Connection>>,
    pub(super) cancellation: ExecutionCancellation,
    pub(super) silence: Duration,
}

impl WebSocket {
    /// The next message, or `None` once the client has disconnected or violated the protocol or the size limit, or
    /// shutdown has begun. The request's cancellation signal has then fired, unless `#[on_disconnect(finish)]` lets the
    /// handler run on.
    ///
    /// # Cancel safety
    /// Cancel safe: dropping the future loses no message.
    pub async fn recv(&mut self) -> Option<Message> {
        self.cancellation.run(poll_fn(|cx| lock(&self.connection).poll_recv(cx))).await.ok()?
    }

    /// Sends a message, waiting while the client does not read.
    ///
    /// # Errors
    /// [`Cancelled`] if the client has disconnected, or the write does not finish within `server.idle_timeout`. A
    /// failed write still returns `Ok` while a handler that uses `recv` has messages from before the close to receive.
    ///
    /// # Cancel safety
    /// If the future is dropped, the message may still be sent.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), Cancelled> {
        self.send_frame(match message.into() {
            Message::Text(text) => Frame::text(text),
            Message::Binary(bytes) => Frame::Binary(bytes),
        })
        .await
    }

    /// Sends text that other sockets send too, without a copy of its own.
    #[cfg(feature = "hub")]
    pub(crate) async fn send_shared_text(&mut self, text: Bytes) -> Result<(), Cancelled> {
        self.send_frame(Frame::Text(text.try_into().expect("a hub has only text"))).await
    }

    async fn send_frame(&mut self, frame: Frame) -> Result<(), Cancelled> {
        let mut frame = Some(frame);
        let mut has_waited = false;
        let written = poll_fn(|cx| {
            let mut connection = lock(&self.connection);
            let written = connection.poll_send(cx, &mut frame);
            if written.is_pending() {
                connection.account_buffers();
            }
            // A blocked write that completes shows that the client is reading, even if it has not yet reached our ping.
            if has_waited && written.is_ready() {
                connection.reset_idle_timer();
            }
            has_waited = true;
            written
        });
        if timeout(self.silence, written).await == Ok(true) {
            return Ok(());
        }
        lock(&self.connection).give_up(CloseCode::Away);
        Err(Cancelled::new(CancelReason::ClientDisconnected))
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

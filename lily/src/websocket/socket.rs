use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error as WireError, Message as Frame};

use crate::cancellation::{CancelReason, Cancelled, Countdown, ExecutionCancellation};
use crate::error::{Error, Result};
use crate::lifecycle::{Outcome, supervise};
use crate::request::{Io, Upgraded};
use crate::settings::Settings;
use crate::sync::lock;
use crate::time::Alarm;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) message: usize,
    silence: Duration,
    closing: Duration,
}

impl Limits {
    pub(super) fn of(settings: &Settings) -> Self {
        Self {
            message: settings.request.message_limit,
            silence: settings.server.idle_timeout,
            closing: settings.request.cooperation,
        }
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

/// Shared with the request's owner, which closes the socket whatever became of the handler.
struct Shared {
    /// `None` once the owner has taken it back.
    stream: Option<WebSocketStream<Box<dyn Io>>>,
    close: Option<CloseFrame>,
}

/// An open WebSocket. See [`WebSocketUpgrade`](super::WebSocketUpgrade).
///
/// A client that is silent for half of `server.idle_timeout` is pinged. One that neither answers nor reads for
/// all of it counts as gone.
pub struct WebSocket {
    shared: Arc<Mutex<Shared>>,
    cancellation: ExecutionCancellation,
    silence: Duration,
    /// When to ping next, or to give up if a ping is unanswered.
    next_check: Instant,
    is_pinged: bool,
    owes_pong: bool,
    cancels_on_disconnect: bool,
}

impl WebSocket {
    /// The next message, or `None` once the client has gone or broken a rule, or shutdown has begun. The
    /// request's signal has then fired, unless `#[on_disconnect(finish)]` lets the handler run on. Cancel safe.
    pub async fn recv(&mut self) -> Option<Message> {
        loop {
            let next = poll_fn(|cx| match &mut lock(&self.shared).stream {
                Some(stream) => {
                    // The library reads on while its pongs pile up unsent.
                    if self.owes_pong {
                        let _ = ready!(stream.poll_flush_unpin(cx));
                    }
                    stream.poll_next_unpin(cx)
                }
                None => None.into(),
            });
            let Ok(frame) = self.cancellation.run(timeout_at(self.next_check, next)).await.ok()?
            else {
                if std::mem::replace(&mut self.is_pinged, true) {
                    return self.give_up(CloseCode::Away);
                }
                self.next_check = Instant::now() + self.silence / 2;
                self.write(Frame::Ping(Bytes::new())).await.ok()?;
                continue;
            };
            (self.next_check, self.is_pinged) = (Instant::now() + self.silence / 2, false);
            self.owes_pong = matches!(frame, Some(Ok(Frame::Ping(_))));
            match frame {
                Some(Ok(Frame::Text(text))) => {
                    return Some(Message::Text(text.as_str().to_owned()));
                }
                Some(Ok(Frame::Binary(bytes))) => return Some(Message::Binary(bytes)),
                Some(Ok(Frame::Close(_))) | None => return self.give_up(CloseCode::Normal),
                Some(Ok(_)) => {}
                Some(Err(WireError::Capacity(_))) => return self.give_up(CloseCode::Size),
                Some(Err(WireError::Utf8(_))) => return self.give_up(CloseCode::Invalid),
                Some(Err(_)) => return self.give_up(CloseCode::Protocol),
            }
        }
    }

    /// Sends a message, waiting while the client does not read. It fails with [`Cancelled`] if the client has
    /// gone. If it is dropped, the message may still be sent.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), Cancelled> {
        self.write(match message.into() {
            Message::Text(text) => Frame::text(text),
            Message::Binary(bytes) => Frame::Binary(bytes),
        })
        .await
    }

    /// Sets the code and the reason with which the socket closes when the handler returns. The reason is cut to
    /// the 123 bytes that fit.
    pub fn close_with(&mut self, code: u16, reason: &str) {
        let reason = reason[..reason.floor_char_boundary(123)].into();
        lock(&self.shared).close = Some(CloseFrame { code: code.into(), reason });
    }

    async fn write(&mut self, frame: Frame) -> Result<(), Cancelled> {
        let mut frame = Some(frame);
        let written = poll_fn(|cx| {
            let Some(stream) = &mut lock(&self.shared).stream else {
                return Err(WireError::AlreadyClosed).into();
            };
            ready!(stream.poll_ready_unpin(cx))?;
            frame.take().map_or(Ok(()), |frame| stream.start_send_unpin(frame))?;
            stream.poll_flush_unpin(cx)
        });
        if let Ok(Ok(())) = timeout(self.silence, written).await {
            return Ok(());
        }
        self.give_up(CloseCode::Away);
        Err(Cancelled(CancelReason::ClientDisconnected))
    }

    fn give_up(&self, code: CloseCode) -> Option<Message> {
        lock(&self.shared).close.get_or_insert(CloseFrame { code, reason: "".into() });
        if self.cancels_on_disconnect {
            self.cancellation.raise(CancelReason::ClientDisconnected);
        }
        None
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}

/// Runs the handler to its end, and then closes the socket.
pub(super) async fn serve<F: Future<Output = Result<()>>>(
    (io, read): Upgraded,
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
        WebSocketStream::from_partially_read(io, read.into(), Role::Server, Some(config)).await;
    let shared = Arc::new(Mutex::new(Shared { stream: Some(stream), close: None }));
    let socket = WebSocket {
        shared: Arc::clone(&shared),
        cancellation: countdown.cancellation.clone(),
        silence: limits.silence,
        next_check: Instant::now() + limits.silence / 2,
        is_pinged: false,
        owes_pong: false,
        cancels_on_disconnect,
    };
    // A helper that holds the socket raises the signal from another task.
    let cancellation = countdown.cancellation.clone();
    let mut raised = pin!(cancellation.cancelled().fuse());
    let is_over = |cx: &mut Context<'_>| {
        let _ = raised.poll_unpin(cx);
        countdown.poll_over(cx, alarm)
    };
    let failure = match supervise(async { handler(socket).await }, is_over).await {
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
    let Shared { stream, close } =
        std::mem::replace(&mut *lock(&shared), Shared { stream: None, close: None });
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

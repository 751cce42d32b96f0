//! One connection, from its handshake to its close.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::idle_timer::IdleTimer;
use super::wire::{Socket, Wire};
use super::{Server, http1, http2};
use crate::pipeline::Peer;
use crate::runtime::load::{Held, Hold, Wait};
use crate::runtime::time::{Alarm, Stage};

/// How HTTP/2's preface starts, and no HTTP/1 request does.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// A lingering close ends once the client has sent nothing for this long.
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// How a connection is to be closed.
pub(super) enum CloseMode {
    Close,
    /// Read and discard input before closing, because the client may still be sending. A closed socket would answer
    /// that with a TCP reset, which can destroy a response that the client has not read yet.
    Linger,
    /// Like `Linger`, for a client that may be far behind in reading. The wait continues while shutdown drains.
    AwaitReader,
    Reset,
}

/// What the HTTP/1.1 and HTTP/2 drivers need to know about their connection.
pub(super) struct Connection<'a> {
    pub(super) server: &'a Server,
    pub(super) wire: &'a Wire,
    pub(super) peer: Peer,
}

pub(super) async fn serve(server: &Server, socket: Box<dyn Socket>, peer: Peer) {
    let mut alarm = Alarm::new(server.pipeline.timeline.clone());
    let hold = Hold::new(&server.pipeline.load);
    let Some((socket, agreed_http2)) =
        Box::pin(hold.idle(secure(server, socket, &mut alarm))).await
    else {
        return;
    };
    let (wire, opened) = (Wire::new(socket, hold), Instant::now());
    let sniff = poll_fn(|cx| wire.poll_starts_with(cx, HTTP2_PREFACE));
    let head_timeout = server.settings.server.head_timeout;
    let sniff = IdleTimer::for_new_client().wait(&mut alarm, head_timeout, sniff);
    let Some(Some(has_preface)) = Box::pin(wire.hold.idle(sniff)).await else { return };
    let connection = Connection { server, wire: &wire, peer };
    let close_mode = if agreed_http2.unwrap_or(has_preface) {
        Box::pin(http2::serve(connection, &mut alarm)).await
    } else {
        http1::serve(connection, &mut alarm, opened + head_timeout).await
    };
    wire.forget_buffers();
    wire.hold.moved();
    match close_mode {
        CloseMode::Close => {}
        CloseMode::Linger => linger(server, &wire, &mut alarm, Stage::Draining).await,
        CloseMode::AwaitReader => linger(server, &wire, &mut alarm, Stage::Cancelling).await,
        CloseMode::Reset => wire.reset_on_close(),
    }
}

/// Does the TLS handshake, if TLS is on. Returns the socket and, with TLS, whether ALPN chose HTTP/2. `None` if the
/// handshake fails or times out.
async fn secure(
    server: &Server,
    socket: Box<dyn Socket>,
    alarm: &mut Alarm,
) -> Option<(Box<dyn Socket>, Option<bool>)> {
    let Some(tls) = &server.tls else { return Some((socket, None)) };
    let handshake = IdleTimer::for_new_client().wait(
        alarm,
        server.settings.server.head_timeout,
        tls.acceptor().accept(socket),
    );
    let stream = handshake
        .await?
        .inspect_err(|error| tracing::debug!(%error, "TLS handshake failed"))
        .ok()?;
    let agreed_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Some((Box::new(stream), Some(agreed_http2)))
}

/// Discards input until the client closes or falls silent, for at most `request.timeout`. Once shutdown reaches the
/// stage `hurries_from`, at most `request.cooperation` remains.
async fn linger(server: &Server, wire: &Wire, alarm: &mut Alarm, hurries_from: Stage) {
    let mut idle_timer =
        IdleTimer::new(server.settings.request.cooperation).grace_from(hurries_from);
    let mut last_heard = Instant::now();
    let end = last_heard + server.settings.request.timeout;
    poll_fn(|cx| {
        while let Poll::Ready(has_more) = wire.poll_discard(cx) {
            if !has_more {
                return Poll::Ready(());
            }
            last_heard = Instant::now();
        }
        if wire.hold.poll_wait(cx, Wait::Untimed, Held::CONNECTION).is_ready() {
            return Poll::Ready(());
        }
        idle_timer.poll_over(cx, alarm, end.min(last_heard + LINGER_SILENCE))
    })
    .await;
}

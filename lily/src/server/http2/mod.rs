//! HTTP/2 over `h2`, the engine under hyper. Holding each stream's own handle lets Lily reset just
//! that stream at any moment, and know when its last byte has left.

mod head;
mod stream;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use tokio::time::Instant;

use self::stream::{Http2Stream, Streams};
use super::connection::{Connection, Parting};
use super::patience::{LAST_CALL, Patience};
use super::wire::Wire;
use crate::request::{Expectation, Incoming};
use crate::syntax::content_length;
use crate::time::{Alarm, Stage};

const MOST_STREAMS: u32 = 200;
const STREAM_WINDOW: u32 = 1024 * 1024;
/// Larger, so that one body that nobody reads yet does not hold up the others.
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
const SEND_BUFFER: usize = 256 * 1024;
/// How long a client has to acknowledge GOAWAY, which shows that no request is still on its way.
const GOAWAY_GRACE: Duration = Duration::from_millis(100);

pub(super) async fn serve(connection: Connection<'_>, alarm: &mut Alarm) -> Parting {
    let settings = &connection.server.settings;
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MOST_STREAMS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        .max_header_list_size(settings.server.head_limit.try_into().unwrap_or(u32::MAX))
        .handshake(connection.wire);
    let Some(Ok(h2)) =
        Patience::new(LAST_CALL).wait(alarm, settings.server.head_timeout, handshake).await
    else {
        return Parting::Close;
    };
    let mut http2 = Http2 {
        connection,
        h2,
        streams: Arc::default(),
        quiet: None,
        is_draining: false,
        has_given_way: false,
        last_deadline: Instant::now(),
    };
    if poll_fn(|cx| http2.poll_serve(cx, alarm)).await == Ending::GaveUp {
        http2.h2.abrupt_shutdown(Reason::NO_ERROR);
        let closed = poll_fn(|cx| http2.h2.poll_closed(cx));
        Patience::new(LAST_CALL).wait(alarm, LAST_CALL, closed).await;
    }
    // A client that is still reading sends window updates.
    let quiet_for = http2.quiet.map_or(Duration::ZERO, |quiet| quiet.since.elapsed());
    if http2.connection.wire.is_write_blocked() {
        Parting::Reset
    } else if http2.streams.sent_large.load(Ordering::Relaxed)
        && quiet_for < settings.server.head_timeout
    {
        Parting::AwaitReader
    } else if quiet_for < settings.request.cooperation {
        Parting::Linger
    } else {
        Parting::Close
    }
}

#[derive(PartialEq, Eq)]
enum Ending {
    Closed,
    GaveUp,
}

/// A time in which the connection has no request.
struct Quiet {
    since: Instant,
    patience: Patience,
}

struct Http2<'a> {
    connection: Connection<'a>,
    h2: h2::server::Connection<&'a Wire, Bytes>,
    streams: Arc<Streams>,
    quiet: Option<Quiet>,
    is_draining: bool,
    has_given_way: bool,
    /// The latest deadline among its requests.
    last_deadline: Instant,
}

impl Http2<'_> {
    fn poll_serve(&mut self, cx: &mut Context<'_>, alarm: &mut Alarm) -> Poll<Ending> {
        ready!(self.poll_give_way(cx));
        if !self.is_draining && alarm.watch_stage(cx) > Stage::Serving {
            self.is_draining = true;
            self.h2.graceful_shutdown();
        }
        while let Poll::Ready(next) = self.h2.poll_accept(cx) {
            match next {
                Some(Ok((request, respond))) => self.spawn(request, respond),
                Some(Err(error)) => {
                    tracing::debug!(%error, "HTTP/2 connection failed");
                    return Poll::Ready(Ending::Closed);
                }
                None => return Poll::Ready(Ending::Closed),
            }
        }
        ready!(self.streams.poll_none_running(cx));

        let settings = &self.connection.server.settings;
        let is_blocked = self.connection.wire.is_write_blocked();
        let quiet = self.quiet.get_or_insert_with(|| Quiet {
            since: Instant::now(),
            patience: Patience::new(GOAWAY_GRACE),
        });
        let mut limit = quiet.since + settings.server.idle_timeout;
        if is_blocked {
            // Behind a full socket not even a stream's reset gets out, and its response stays in memory.
            limit = limit.min(self.last_deadline.max(quiet.since) + settings.request.cooperation);
        }
        let over = if is_blocked && alarm.watch_stage(cx) < Stage::Cancelling {
            // The ends of finished responses are still going out, and the drain waits for them.
            alarm.poll_at(cx, limit)
        } else {
            quiet.patience.poll_over(cx, alarm, limit)
        };
        over.map(|()| Ending::GaveUp)
    }

    /// Lets the streams that can answer now go first, so that their responses leave in one write.
    /// Tokio would otherwise run this task straight after each one that wakes it.
    fn poll_give_way(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.has_given_way = !self.has_given_way && self.streams.is_any_running();
        if self.has_given_way {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn spawn(&mut self, request: http::Request<h2::RecvStream>, respond: SendResponse<Bytes>) {
        self.quiet = None;
        let Some(mut stream) = Http2Stream::open(&self.streams, respond) else { return };
        let pipeline = Arc::clone(&self.connection.server.pipeline);
        let (head, body) = request.into_parts();
        // `h2` checks that the body matches it.
        let mut body = Incoming::Http2(body, content_length(&head.headers));
        if Expectation::applies(&head, &body) {
            let (watched, expectation) = Expectation::watch(body);
            (body, stream.expectation) = (watched, Some(expectation));
        }
        let mut exchange = pipeline.vacant_exchange(self.connection.peer);
        pipeline.admit(&mut exchange, head, body);
        self.last_deadline = self
            .last_deadline
            .max(exchange.request().cancellation().deadline().unwrap_or(self.last_deadline));
        tokio::spawn(async move {
            let mut alarm = Alarm::new(Arc::clone(&pipeline.timeline));
            pipeline.serve(exchange, &mut stream, &mut alarm).await;
        });
    }
}

//! HTTP/2 directly over `h2`, the crate that hyper uses. Holding each stream's own handle lets Lily reset just that
//! stream at any moment, and know when its last byte has been written.
//!
//! The connection's task polls `h2`, and spawns one task for each request.

mod frame;
mod head;
mod paced;
mod sending;
mod stream;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use h2::Reason;
use h2::server::SendResponse;
use tokio::io::Join;
use tokio::time::Instant;

use self::frame::Frame;
use self::paced::Paced;
use self::stream::{Http2Stream, Streams};
use super::connection::{CloseMode, Connection};
use super::idle_timer::{IdleTimer, SHUTDOWN_GRACE};
use super::wire::Wire;
use crate::runtime::load::Held;
use crate::runtime::time::{Alarm, Stage};
use crate::support::syntax::content_length;
use crate::web::request::{CONNECTION_WINDOW, Expectation, Inbox, Incoming, Inflow};

const MOST_STREAMS: u32 = 200;
const STREAM_WINDOW: u32 = CONNECTION_WINDOW / 4;
/// The flood limit: how many streams a client may reset before Lily has accepted them, and how many requests it may
/// send while it reads nothing.
const MOST_IN_A_FLOOD: usize = 1000;
/// The memory that `h2` uses for each queued frame, however small the frame is.
const FRAME_OVERHEAD: usize = 256;
const MOST_SMALL_FRAMES: usize = 65_536;
const SEND_BUFFER: usize = 256 * 1024;
/// How long a client has to acknowledge GOAWAY, which shows that no request is still on its way.
const GOAWAY_GRACE: Duration = Duration::from_millis(100);

pub(super) async fn serve(connection: Connection<'_>, alarm: &mut Alarm) -> CloseMode {
    let settings = &connection.server.settings;
    let (wire, read) = (connection.wire, &AtomicUsize::new(0));
    let handshake = h2::server::Builder::new()
        .max_pending_accept_reset_streams(MOST_IN_A_FLOOD)
        .data_frame_budget(MOST_SMALL_FRAMES * FRAME_OVERHEAD)
        .max_concurrent_streams(MOST_STREAMS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        .max_header_list_size(settings.server.head_limit.try_into().unwrap_or(u32::MAX))
        .handshake(tokio::io::join(Paced { wire, read }, wire));
    let handshake =
        IdleTimer::for_new_client().wait(alarm, settings.server.head_timeout, handshake);
    let Some(Ok(h2)) = wire.hold.idle(handshake).await else { return CloseMode::Close };
    let load = &connection.server.pipeline.load;
    let mut http2 = Http2 {
        connection,
        h2,
        read,
        streams: Arc::new(Streams::new(load)),
        inflow: Arc::default(),
        requests_since_write: 0,
        quiet: None,
        is_draining: false,
        has_yielded: false,
        last_deadline: Instant::now(),
    };
    if poll_fn(|cx| http2.poll_serve(cx, alarm)).await == Ending::GaveUp {
        http2.h2.abrupt_shutdown(Reason::NO_ERROR);
        let closed = poll_fn(|cx| {
            read.store(0, Ordering::Relaxed);
            http2.h2.poll_closed(cx)
        });
        IdleTimer::new(SHUTDOWN_GRACE).wait(alarm, SHUTDOWN_GRACE, closed).await;
    }
    // A client that is still reading sends window updates. Linger, or a closed socket would answer them with a reset.
    let quiet_for = http2.quiet.map_or(Duration::ZERO, |quiet| quiet.since.elapsed());
    if http2.connection.wire.is_write_blocked() {
        CloseMode::Reset
    } else if http2.streams.sent_large.load(Ordering::Relaxed)
        && quiet_for < settings.server.head_timeout
    {
        CloseMode::AwaitReader
    } else if quiet_for < settings.request.cooperation {
        CloseMode::Linger
    } else {
        CloseMode::Close
    }
}

#[derive(PartialEq, Eq)]
enum Ending {
    Closed,
    GaveUp,
}

/// A period in which the connection has no running request.
struct Quiet {
    since: Instant,
    idle_timer: IdleTimer,
}

struct Http2<'a> {
    connection: Connection<'a>,
    h2: h2::server::Connection<Join<Paced<'a>, &'a Wire>, Frame>,
    read: &'a AtomicUsize,
    streams: Arc<Streams>,
    inflow: Arc<Inflow>,
    /// How many requests have arrived since the socket last accepted a write.
    requests_since_write: usize,
    quiet: Option<Quiet>,
    is_draining: bool,
    has_yielded: bool,
    /// The latest deadline among the connection's requests.
    last_deadline: Instant,
}

impl Http2<'_> {
    fn poll_serve(&mut self, cx: &mut Context<'_>, alarm: &mut Alarm) -> Poll<Ending> {
        ready!(self.poll_yield(cx));
        if !self.is_draining && alarm.watch_stage(cx) > Stage::Serving {
            self.is_draining = true;
            self.h2.graceful_shutdown();
        }
        self.read.store(0, Ordering::Relaxed);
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
        let is_quiet = self.streams.poll_none_running(cx).is_ready();
        if self.poll_cut(cx, is_quiet).is_ready() {
            return Poll::Ready(Ending::GaveUp);
        }
        if !is_quiet {
            return Poll::Pending;
        }

        let settings = &self.connection.server.settings;
        let is_blocked = self.connection.wire.is_write_blocked();
        let quiet = self.quiet.get_or_insert_with(|| Quiet {
            since: Instant::now(),
            idle_timer: IdleTimer::new(GOAWAY_GRACE),
        });
        let mut limit = quiet.since + settings.server.idle_timeout;
        if is_blocked {
            // While the socket is full, not even a stream's reset can be sent, and its response stays in memory. So
            // close one cooperation window after the last deadline, without waiting for the idle timeout.
            limit = limit.min(self.last_deadline.max(quiet.since) + settings.request.cooperation);
        }
        let over = if is_blocked && alarm.watch_stage(cx) < Stage::Cancelling {
            // The last bytes of finished responses are still being written, so the drain does not shorten this wait.
            alarm.poll_at(cx, limit)
        } else {
            quiet.idle_timer.poll_over(cx, alarm, limit)
        };
        over.map(|()| Ending::GaveUp)
    }

    /// Counts the memory that `h2` keeps for the client against the budget. Ready if the connection must close because
    /// it floods, has stalled or is evicted.
    fn poll_cut(&mut self, cx: &Context<'_>, is_quiet: bool) -> Poll<()> {
        let wire = self.connection.wire;
        let is_blocked = wire.is_write_blocked();
        self.streams.is_blocked.store(is_blocked, Ordering::Relaxed);
        if !is_blocked || wire.has_moved() {
            self.requests_since_write = 0;
        } else if self.requests_since_write > MOST_IN_A_FLOOD {
            // Until it can write again, `h2` keeps the state of every stream, even of one that was reset.
            return Poll::Ready(());
        }
        let frames = self.inflow.most_frames.load(Ordering::Relaxed);
        let queue = if frames > MOST_STREAMS as usize { frames * FRAME_OVERHEAD } else { 0 };
        let kept = queue + self.requests_since_write * 4 * FRAME_OVERHEAD;
        // Each `Frame` has already counted these bytes against the budget, so they are not part of `kept`.
        let memory = self.streams.queued.load(Ordering::Relaxed);
        let is_at_work = !is_blocked && !is_quiet;
        if is_at_work && (kept + memory == 0 || self.read.load(Ordering::Relaxed) > 0) {
            wire.end_wait();
        }
        let stake = match is_at_work {
            true if kept + memory == 0 => return Poll::Pending,
            true => Held::default(),
            false => Held::CONNECTION,
        };
        wire.poll_wait(cx, kept, Held { memory, ..stake }).map(drop)
    }

    /// Yields on every other poll while streams are running, so that the responses that are ready leave in one write.
    /// tokio would otherwise run this task straight after each stream's task that wakes it.
    fn poll_yield(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.has_yielded = !self.has_yielded && self.streams.is_any_running();
        if self.has_yielded {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn spawn(&mut self, request: http::Request<h2::RecvStream>, respond: SendResponse<Frame>) {
        let Connection { server, wire, peer } = self.connection;
        (self.quiet, self.requests_since_write) = (None, self.requests_since_write + 1);
        if !wire.is_write_blocked() {
            wire.end_wait();
        }
        if peer.is_surplus {
            self.h2.graceful_shutdown();
        }
        let pipeline = Arc::clone(&server.pipeline);
        let Some(mut stream) = Http2Stream::open(&self.streams, respond) else { return };
        let (head, body) = request.into_parts();
        let mut body = if body.is_end_stream() {
            Incoming::Empty
        } else {
            let (inbox, intake) = Inbox::new(body, content_length(&head.headers), &self.inflow);
            stream.intake = Some(intake);
            Incoming::Http2(inbox)
        };
        if Expectation::applies(&head, &body) {
            let (watched, expectation) = Expectation::watch(body);
            (body, stream.expectation) = (watched, Some(expectation));
        }
        let mut exchange = pipeline.vacant_exchange(peer);
        pipeline.admit(&mut exchange, head, body);
        if pipeline.cancels_on_disconnect(&exchange) && stream.was_reset_already() {
            return;
        }
        self.last_deadline = self
            .last_deadline
            .max(exchange.request().cancellation().deadline().unwrap_or(self.last_deadline));
        tokio::spawn(async move {
            let mut alarm = Alarm::new(Arc::clone(&pipeline.timeline));
            pipeline.serve(exchange, &mut stream, &mut alarm).await;
        });
    }
}

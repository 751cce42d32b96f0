//! One hyper connection: waits for each request, runs it through the pipeline, and acts as its `Transport`.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{StatusCode, Version};
use hyper::server::conn::http1 as hyper_http1;
use hyper_util::rt::TokioIo;
use tokio::task::coop;
use tokio::time::Instant;

use super::mailbox::{BodyProgress, Mailbox, MailboxService, TrackedBody};
use super::relay::HyperWaker;
use super::{History, Waiting};
use crate::pipeline::{Delivery, Exchange, Outgoing, RawConnection, Transport};
use crate::runtime::load::Held;
use crate::runtime::time::{Alarm, Stage};
use crate::server::connection::{CloseMode, Connection};
use crate::server::idle_timer::{IdleTimer, SHUTDOWN_GRACE};
use crate::server::wire::Wire;
use crate::support::sync::lock;
use crate::web::request::Interest;

/// hyper's default limit on its buffers. It is raised to `server.head_limit` if that is larger, so that a head fits.
const BUFFER_LIMIT: usize = 408 * 1024;
/// How much of a large body is copied at a time, when a session that copies bodies gets a large response.
const COPIED_PORTION: usize = 64 * 1024;
/// About what hyper keeps for a connection that waits for the rest of a head.
const HEAD_BUFFER: usize = 24 * 1024;
/// How long a connection idles before its session ends, which frees hyper's buffers.
const FREE_BUFFERS_AFTER: Duration = Duration::from_millis(500);

/// Why a session ended.
pub(super) enum SessionEnd {
    Close(CloseMode),
    /// Start a new session, to switch between copied and vectored writes.
    Renew,
    /// The connection is idle. It waits without a session for the next request, and closes at `until`.
    Rest {
        until: Instant,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Finish {
    Closed,
    Failed,
}

/// The life of one hyper connection.
pub(super) struct Session<'a> {
    /// `None` once a response was aborted, or the connection was upgraded.
    hyper: Option<hyper_http1::Connection<TokioIo<&'a Wire>, MailboxService<'a>>>,
    connection: &'a Connection<'a>,
    mailbox: &'a Mailbox<'a>,
    relay: &'a HyperWaker,
    history: &'a mut History,
    progress: Arc<BodyProgress>,
    is_copying: bool,
    /// hyper was polled at the end of the last response, in this same poll of the task.
    is_just_polled: bool,
    finished: Option<Finish>,
    version: Version,
    is_body_unread: bool,
    /// The length of the current response's body if that is in memory, and otherwise 0. The whole body stays allocated
    /// until its last byte is written.
    whole_length: usize,
}

impl<'a> Session<'a> {
    pub(super) async fn run(
        connection: &Connection<'_>,
        relay: &HyperWaker,
        history: &mut History,
        alarm: &mut Alarm,
    ) -> SessionEnd {
        let pipeline = &connection.server.pipeline;
        let mailbox = Mailbox {
            pipeline,
            peer: connection.peer,
            requests: Mutex::default(),
            response: Mutex::new(None),
        };
        let mut session = Session::new(connection, &mailbox, relay, history);
        loop {
            let mut idle_timer = IdleTimer::new(SHUTDOWN_GRACE);
            let exchange =
                match poll_fn(|cx| session.poll_request(cx, alarm, &mut idle_timer)).await {
                    Ok(exchange) => exchange,
                    Err(ending) => return session.end(ending),
                };
            connection.wire.end_wait();
            session.version = exchange.request().version();
            let vacant = pipeline.serve(exchange, &mut session, alarm).await;
            lock(&mailbox.requests).vacant = vacant;
            if session.hyper.is_none() {
                // HTTP/1.0 has no chunked encoding, so a normal close would look like the end of a complete body.
                let must_reset =
                    session.version == Version::HTTP_10 || connection.wire.is_write_blocked();
                return SessionEnd::Close(if must_reset {
                    CloseMode::Reset
                } else {
                    CloseMode::Close
                });
            }
            (session.history.waiting, session.is_just_polled) =
                (Waiting::Idle(Instant::now()), true);
        }
    }

    fn new(
        connection: &'a Connection<'a>,
        mailbox: &'a Mailbox<'a>,
        relay: &'a HyperWaker,
        history: &'a mut History,
    ) -> Self {
        let (head_limit, is_copying) =
            (connection.server.settings.server.head_limit, history.favours_copying());
        let hyper = hyper_http1::Builder::new()
            .half_close(true)
            .header_read_timeout(None)
            .max_header_size(head_limit)
            .max_buf_size(head_limit.max(BUFFER_LIMIT))
            .writev(!is_copying)
            .serve_connection(TokioIo::new(connection.wire), MailboxService(mailbox));
        let pipeline = mailbox.pipeline;
        let portion = if is_copying { COPIED_PORTION } else { usize::MAX };
        Self {
            hyper: Some(hyper),
            connection,
            mailbox,
            relay,
            history,
            progress: Arc::new(BodyProgress {
                end: Mutex::new(None),
                portion,
                unsent: 0.into(),
                most_unsent: pipeline.load.memory.portion().into(),
            }),
            is_copying,
            is_just_polled: false,
            finished: None,
            version: Version::HTTP_11,
            is_body_unread: false,
            whole_length: 0,
        }
    }

    #[inline]
    fn poll_request(
        &mut self,
        cx: &mut Context<'_>,
        alarm: &mut Alarm,
        idle_timer: &mut IdleTimer,
    ) -> Poll<Result<Box<Exchange>, SessionEnd>> {
        let was_just_polled = mem::take(&mut self.is_just_polled);
        if !was_just_polled {
            self.poll_hyper();
        }
        let admitted = &mut lock(&self.mailbox.requests).admitted;
        if was_just_polled && admitted.is_some() {
            // Pipelined requests may never return `Pending`. Use tokio's budget, so that they cannot monopolize the
            // worker.
            ready!(coop::poll_proceed(cx)).made_progress();
            // Their responses share packets, until the task next waits for anything.
            self.connection.wire.set_cork(true);
        }
        if let Some(exchange) = admitted.take() {
            return Poll::Ready(Ok(exchange));
        }
        if let Some(finish) = self.finished {
            // If hyper has rejected a request head, the client may still be sending the rest of that request.
            let is_client_sending = self.is_body_unread || finish == Finish::Failed;
            return Poll::Ready(Err(SessionEnd::Close(if is_client_sending {
                CloseMode::Linger
            } else {
                CloseMode::Close
            })));
        }
        let (wire, settings) = (self.connection.wire, &self.connection.server.settings.server);
        let is_between_requests = !self.is_body_unread && !wire.is_write_blocked();
        if is_between_requests && self.is_copying != self.history.favours_copying() {
            return Poll::Ready(Err(SessionEnd::Renew));
        }
        if matches!(self.history.waiting, Waiting::Idle(_)) && wire.has_read_since_write() {
            self.history.waiting = Waiting::Head(Instant::now() + settings.head_timeout);
        }
        let buffers =
            if matches!(self.history.waiting, Waiting::Head(_)) { HEAD_BUFFER } else { 0 };
        match self.history.waiting {
            Waiting::Idle(since)
                if is_between_requests && settings.idle_timeout > FREE_BUFFERS_AFTER =>
            {
                let rest = || SessionEnd::Rest { until: since + settings.idle_timeout };
                idle_timer.poll_over(cx, alarm, since + FREE_BUFFERS_AFTER).map(|()| Err(rest()))
            }
            _ if wire.poll_wait(cx, buffers, Held::CONNECTION).is_ready() => {
                Poll::Ready(Err(SessionEnd::Close(CloseMode::Close)))
            }
            waiting => {
                let limit = match waiting {
                    Waiting::Head(limit) => limit,
                    Waiting::Idle(since) => since + settings.idle_timeout,
                };
                idle_timer
                    .poll_over(cx, alarm, limit)
                    .map(|()| Err(SessionEnd::Close(CloseMode::Close)))
            }
        }
    }

    /// Puts the bytes that hyper has read but not parsed back into the `Wire`, for the next session.
    fn end(mut self, ending: SessionEnd) -> SessionEnd {
        if let Some(hyper) = self.hyper.take() {
            self.connection.wire.unread(&hyper.into_parts().read_buf);
        }
        ending
    }

    /// Sends `100 Continue` if the application holds the request's body and has not begun to read it. hyper sends it at
    /// the first read, but only before the response's head, and a response that streams the body back reads later.
    fn ask_for_held_body(&mut self) {
        let expectation = lock(&self.mailbox.requests).expectation.take();
        if expectation.is_some_and(|expectation| expectation.interest() == Interest::Held) {
            self.connection.wire.write_now(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
    }

    /// Checks for a disconnect, a stall or an eviction while hyper has not finished writing the response.
    #[inline(never)]
    fn poll_unfinished(&mut self, cx: &mut Context<'_>) -> Poll<Delivery> {
        let (wire, progress) = (self.connection.wire, &self.progress);
        wire.watch(cx);
        if wire.is_broken() || self.finished.is_some() {
            return Poll::Ready(Delivery::Broken);
        }
        if wire.is_write_blocked() {
            let unsent = HEAD_BUFFER + self.whole_length + progress.unsent.load(Relaxed);
            return wire.poll_wait(cx, unsent, Held::BOTH).map(Delivery::Cut);
        }
        wire.end_wait();
        if progress.is_full() {
            cx.waker().wake_by_ref();
        }
        progress.unsent.store(0, Relaxed);
        progress.most_unsent.store(self.mailbox.pipeline.load.memory.portion(), Relaxed);
        Poll::Pending
    }

    fn poll_hyper(&mut self) {
        let mut cx = self.relay.context();
        let Some(hyper) = self.hyper.as_mut().filter(|_| self.finished.is_none()) else { return };
        self.connection.wire.forget_reader();
        self.finished = match Pin::new(hyper).poll(&mut cx) {
            Poll::Pending => None,
            Poll::Ready(Ok(())) => Some(Finish::Closed),
            Poll::Ready(Err(error)) => {
                tracing::debug!(%error, "HTTP/1 connection failed");
                Some(Finish::Failed)
            }
        };
    }
}

impl Transport for Session<'_> {
    fn attend(&mut self, cx: &mut Context<'_>) {
        self.poll_hyper();
        self.connection.wire.watch(cx);
    }

    fn client_left(&self) -> bool {
        self.finished.is_some() || self.connection.wire.has_ended()
    }

    fn is_reset(&self) -> bool {
        self.connection.wire.is_broken()
    }

    #[inline]
    fn commit(&mut self, response: http::Response<Outgoing>, is_body_unread: bool) {
        self.is_body_unread = is_body_unread;
        if is_body_unread {
            self.ask_for_held_body();
        }
        let (length, timeline) = (response.body().length(), &self.mailbox.pipeline.timeline);
        self.history.note_response(length);
        self.whole_length = length.unwrap_or(0) as usize;
        // Send `Connection: close` already during the shutdown delay, so that the client does not send its next request
        // on a connection that the drain is closing.
        let is_leaving = timeline.is_delayed() | (timeline.stage() > Stage::Serving);
        if (is_leaving | self.connection.peer.is_surplus)
            && let Some(hyper) = self.hyper.as_mut().filter(|_| {
                response.status() != StatusCode::SWITCHING_PROTOCOLS
                    || timeline.stage() > Stage::Serving
            })
        {
            Pin::new(hyper).graceful_shutdown();
        }
        let progress = Arc::clone(&self.progress);
        *lock(&self.mailbox.response) = Some(response.map(|body| TrackedBody { body, progress }));
    }

    #[inline]
    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Delivery> {
        self.poll_hyper();
        let wire = self.connection.wire;
        // hyper tries to flush before its poll returns, so everything is written unless a write is blocked.
        let end =
            lock(&self.progress.end).take_if(|_| !wire.is_write_blocked() && !wire.is_broken());
        let Some(end) = end else { return self.poll_unfinished(cx) };
        wire.end_wait();
        self.progress.unsent.store(0, Relaxed);
        Poll::Ready(end.map_or_else(Delivery::Failed, |()| Delivery::Sent))
    }

    fn body_was_read(&mut self) {
        self.is_body_unread = false;
    }

    fn may_receive_body(&self) -> bool {
        self.hyper.is_some()
            && self.finished.is_none()
            && lock(&self.mailbox.requests).admitted.is_none()
    }

    fn upgrade(&mut self) -> Option<RawConnection> {
        self.connection.wire.unread(&self.hyper.take()?.into_parts().read_buf);
        Some(self.connection.wire.take())
    }

    fn cut(&mut self) {
        self.hyper = None;
        let unsent = lock(&self.mailbox.response).take();
        drop(unsent);
    }
}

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
use super::relay::Relay;
use super::{History, Waiting};
use crate::pipeline::{Delivery, Exchange, Outgoing, RawConnection, Transport};
use crate::runtime::load::Stake;
use crate::runtime::time::{Alarm, Stage};
use crate::server::connection::{CloseMode, Connection};
use crate::server::idle_timer::{IdleTimer, LAST_CALL};
use crate::server::wire::Wire;
use crate::support::sync::lock;
use crate::web::request::Interest;

/// hyper's default for its buffers, which a longer head would not fit into.
const BUFFER_LIMIT: usize = 408 * 1024;
/// How much of a large body is copied at a time, in the one response that surprises a copying session.
const COPIED_PORTION: usize = 64 * 1024;
/// About what hyper keeps for a connection that waits for the rest of a head.
const HEAD_BUFFER: usize = 24 * 1024;
/// How long a connection idles before it gives hyper's buffers back.
const REST_AFTER: Duration = Duration::from_millis(500);

/// Why a session ended.
pub(super) enum SessionEnd {
    Close(CloseMode),
    /// The next is to write in the other way.
    Renew,
    /// The connection idles, and may do so until then.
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
    /// `None` once a response was cut, or the connection was upgraded.
    hyper: Option<hyper_http1::Connection<TokioIo<&'a Wire>, MailboxService<'a>>>,
    connection: &'a Connection<'a>,
    mailbox: &'a Mailbox<'a>,
    relay: &'a Relay,
    history: &'a mut History,
    progress: Arc<BodyProgress>,
    is_copying: bool,
    /// hyper was polled at the end of the last response, in this same poll of the task.
    is_just_polled: bool,
    finished: Option<Finish>,
    version: Version,
    is_body_unread: bool,
    /// The current response's length if it is whole, all of which stays in memory until its end is written.
    whole_length: usize,
}

impl<'a> Session<'a> {
    pub(super) async fn run(
        connection: &Connection<'_>,
        relay: &Relay,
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
            let mut idle_timer = IdleTimer::new(LAST_CALL);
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
                // HTTP/1.0 has no chunks, so there a plain close would look like the body's end.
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
        relay: &'a Relay,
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
            // Pipelined requests need never wait for anything, and must not keep the worker.
            ready!(coop::poll_proceed(cx)).made_progress();
        }
        if let Some(exchange) = admitted.take() {
            return Poll::Ready(Ok(exchange));
        }
        if let Some(finish) = self.finished {
            // If hyper has refused a head, more of that may be coming too.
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
        if matches!(self.history.waiting, Waiting::Idle(_)) && wire.has_news() {
            self.history.waiting = Waiting::Head(Instant::now() + settings.head_timeout);
        }
        let buffers =
            if matches!(self.history.waiting, Waiting::Head(_)) { HEAD_BUFFER } else { 0 };
        match self.history.waiting {
            Waiting::Idle(since) if is_between_requests && settings.idle_timeout > REST_AFTER => {
                let rest = || SessionEnd::Rest { until: since + settings.idle_timeout };
                idle_timer.poll_over(cx, alarm, since + REST_AFTER).map(|()| Err(rest()))
            }
            _ if wire.poll_wait(cx, buffers, Stake::CONNECTION).is_ready() => {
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

    /// Returns to the wire what hyper has read of the next request.
    fn end(mut self, ending: SessionEnd) -> SessionEnd {
        if let Some(hyper) = self.hyper.take() {
            self.connection.wire.unread(&hyper.into_parts().read_buf);
        }
        ending
    }

    /// hyper sends `100 Continue` at the body's first read, but only before the response's head. A response that
    /// streams the body back reads it after that.
    fn ask_for_held_body(&mut self) {
        let expectation = lock(&self.mailbox.requests).expectation.take();
        if expectation.is_some_and(|expectation| expectation.interest() == Interest::Held) {
            self.connection.wire.write_now(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
    }

    /// Follows a response that hyper has not written yet.
    #[inline(never)]
    fn poll_unfinished(&mut self, cx: &mut Context<'_>) -> Poll<Delivery> {
        let (wire, progress) = (self.connection.wire, &self.progress);
        wire.watch(cx);
        if wire.is_broken() || self.finished.is_some() {
            return Poll::Ready(Delivery::Broken);
        }
        if wire.is_write_blocked() {
            let unsent = HEAD_BUFFER + self.whole_length + progress.unsent.load(Relaxed);
            return wire.poll_wait(cx, unsent, Stake::BOTH).map(Delivery::Cut);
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
        // Told so during the delay, a client does not send into a connection that the drain is closing.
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
        // hyper tries to flush before it returns, so if no write is waiting, everything is out.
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

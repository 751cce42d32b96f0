//! One HTTP/2 stream as a `Transport`, and the state that a connection shares with its streams' tasks.
//!
//! Only the connection's task increments `open` and `running`. Each stream decrements both exactly once, `open` first,
//! and the stream that brings `running` to zero wakes the connection's task.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker, ready};

use atomic_waker::AtomicWaker;
use h2::Reason;
use h2::server::SendResponse;
use tokio::sync::oneshot;

use super::frame::Frame;
use super::sending::Sending;
use super::{MOST_STREAMS, head};
use crate::pipeline::{Delivery, Outgoing, Transport};
use crate::runtime::load::{Held, Lane, Load};
use crate::web::request::{Expectation, Intake, Interest};

/// A response up to this size counts as sent once `h2` has it, which spares its task a wake-up.
const SMALL_RESPONSE: usize = 16 * 1024;

/// The state that a connection shares with its streams' tasks.
pub(super) struct Streams {
    pub(super) load: Arc<Load>,
    /// The response bytes that `h2` has yet to write.
    pub(super) queued: AtomicUsize,
    pub(super) is_blocked: AtomicBool,
    running: AtomicU32,
    /// The streams that count against `MOST_STREAMS`. `h2`'s own limit is not enough: it stops counting a stream that
    /// was reset, though the request may still be running.
    open: AtomicU32,
    /// A response was larger than `SMALL_RESPONSE`, so its last bytes may stay in the kernel's send buffer for long.
    pub(super) sent_large: AtomicBool,
    pub(super) connection: AtomicWaker,
}

impl Streams {
    pub(super) fn new(load: &Arc<Load>) -> Self {
        Self {
            load: Arc::clone(load),
            queued: 0.into(),
            is_blocked: false.into(),
            running: 0.into(),
            open: 0.into(),
            sent_large: false.into(),
            connection: AtomicWaker::new(),
        }
    }

    pub(super) fn is_any_running(&self) -> bool {
        self.running.load(Ordering::Acquire) > 0
    }

    pub(super) fn poll_none_running(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.connection.register(cx.waker());
        if self.is_any_running() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// One request's stream.
pub(super) struct Http2Stream {
    is_reset: bool,
    /// Set while the client waits for `100 Continue`.
    pub(super) expectation: Option<Expectation>,
    pub(super) intake: Option<Intake>,
    respond: SendResponse<Frame>,
    /// Kept until the response is sent or aborted, so that the cancellation signal fires before the body is dropped.
    body: Outgoing,
    progress: Progress,
    place: StreamSlot,
}

/// A guard that counts one stream in its connection's `open` and `running`.
struct StreamSlot {
    streams: Arc<Streams>,
    is_open: bool,
}

impl StreamSlot {
    /// Stops counting against `MOST_STREAMS`. This must happen before the client can see the stream end, or the
    /// client's next stream could be refused.
    fn vacate(&mut self) {
        if mem::take(&mut self.is_open) {
            self.streams.open.fetch_sub(1, Ordering::AcqRel);
        }
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.vacate();
        if self.streams.running.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.streams.connection.wake();
        }
    }
}

enum Progress {
    Executing,
    Sending(Sending),
    /// The last frame is queued, and the channel closes when `h2` has written it.
    Flushing(Sending, oneshot::Receiver<()>, Delivery),
    Ended(Delivery),
}

impl Progress {
    fn finish(
        mut sending: Sending,
        mut frame: Frame,
        delivery: Delivery,
        body: &mut Outgoing,
    ) -> Self {
        let is_complete = matches!(delivery, Delivery::Sent);
        // A failed body also waits for the write: the reset that follows would discard the queued frames, status
        // included.
        let written = (!is_complete || sending.sent > SMALL_RESPONSE).then(|| {
            let (released, written) = oneshot::channel();
            frame.released = Some(released);
            written
        });
        let stream = &mut sending.stream;
        let queued = match body.take_trailers().filter(|_| is_complete) {
            None => stream.send_data(frame, is_complete),
            // A stream's last frame is empty, and would only tell when the others are written.
            Some(trailers) if written.is_none() => stream.send_trailers(trailers),
            Some(trailers) => {
                stream.send_data(frame, false).and_then(|()| stream.send_trailers(trailers))
            }
        };
        match (queued, written) {
            (Ok(()), Some(written)) => Self::Flushing(sending, written, delivery),
            (Ok(()), None) => Self::Ended(delivery),
            (Err(_), _) => Self::Ended(Delivery::Broken),
        }
    }
}

impl Http2Stream {
    /// Counts the stream, or refuses it if its connection is at the limit.
    pub(super) fn open(streams: &Arc<Streams>, mut respond: SendResponse<Frame>) -> Option<Self> {
        // Only the connection's task increments `open`, so it cannot rise between this check and the increment.
        if streams.open.load(Ordering::Acquire) >= MOST_STREAMS {
            respond.send_reset(Reason::REFUSED_STREAM);
            return None;
        }
        streams.open.fetch_add(1, Ordering::AcqRel);
        streams.running.fetch_add(1, Ordering::AcqRel);
        let place = StreamSlot { streams: Arc::clone(streams), is_open: true };
        Some(Self {
            is_reset: false,
            expectation: None,
            intake: None,
            respond,
            body: Outgoing::EMPTY,
            progress: Progress::Executing,
            place,
        })
    }

    pub(super) fn was_reset_already(&mut self) -> bool {
        self.respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn take_in(&self, cx: &mut Context<'_>) {
        if let Some(intake) = &self.intake {
            intake.attend(cx, &self.place.streams.load);
        }
    }

    fn ask_for_body(&mut self, interest: Interest) {
        self.expectation = None;
        if interest != Interest::Dropped {
            let mut response = http::Response::new(());
            *response.status_mut() = http::StatusCode::CONTINUE;
            // Sending fails only on a stream that was reset, which `attend` detects.
            let _ = self.respond.send_informational(response);
        }
    }
}

impl Transport for Http2Stream {
    fn attend(&mut self, cx: &mut Context<'_>) {
        if let Some(Poll::Ready(interest)) =
            self.expectation.as_mut().map(|waiting| waiting.poll_interest(cx))
        {
            self.ask_for_body(interest);
        }
        self.take_in(cx);
        self.is_reset = self.is_reset || self.respond.poll_reset(cx).is_ready();
    }

    fn client_left(&self) -> bool {
        self.is_reset
    }

    fn is_reset(&self) -> bool {
        self.is_reset
    }

    fn lane(&self) -> Lane {
        if self.place.streams.open.load(Ordering::Acquire) > 1 {
            Lane::Parallel
        } else {
            Lane::Single
        }
    }

    fn commit(&mut self, response: http::Response<Outgoing>, _is_body_unread: bool) {
        if let Some(expectation) = self.expectation.take() {
            self.ask_for_body(expectation.interest());
        }
        let (mut head, body) = response.into_parts();
        head::complete(&mut head.headers, body.length());
        let is_empty = body.length() == Some(0);
        if is_empty {
            self.place.vacate();
        }
        self.body = body;
        self.progress =
            match self.respond.send_response(http::Response::from_parts(head, ()), is_empty) {
                Ok(_) if is_empty => Progress::Ended(Delivery::Sent),
                Ok(stream) => Progress::Sending(Sending::new(stream)),
                Err(_) => Progress::Ended(Delivery::Broken),
            };
    }

    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Delivery> {
        self.take_in(cx);
        if let Progress::Sending(sending) = &mut self.progress {
            let last = ready!(sending.poll_last_frame(cx, &mut self.body, &self.place.streams));
            self.place.vacate();
            let (frame, delivery) = match last {
                Ok((bytes, delivery)) => (Frame::new(bytes, &self.place.streams), delivery),
                Err(ending) => return Poll::Ready(ending),
            };
            if sending.sent > SMALL_RESPONSE {
                self.place.streams.sent_large.store(true, Ordering::Relaxed);
            }
            if let Progress::Sending(sending) =
                mem::replace(&mut self.progress, Progress::Executing)
            {
                self.progress = Progress::finish(sending, frame, delivery, &mut self.body);
            }
        }
        if let Progress::Flushing(sending, written, _) = &mut self.progress
            && Pin::new(written).poll(cx).is_pending()
        {
            return sending.poll_wait(cx, Held::REQUEST, &self.place.streams);
        }
        match mem::replace(&mut self.progress, Progress::Executing) {
            Progress::Flushing(_, _, delivery) | Progress::Ended(delivery) => {
                if let Delivery::Sent = delivery {
                    self.body = Outgoing::EMPTY;
                }
                Poll::Ready(delivery)
            }
            Progress::Executing | Progress::Sending(_) => {
                unreachable!("delivery follows the commit, once")
            }
        }
    }

    fn may_receive_body(&self) -> bool {
        !self.is_reset
    }

    fn cut(&mut self) {
        self.place.vacate();
        self.is_reset = true;
        self.respond.send_reset(Reason::INTERNAL_ERROR);
        (self.body, self.progress) = (Outgoing::EMPTY, Progress::Executing);
    }
}

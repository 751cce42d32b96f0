use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::{Context, Poll, ready};

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use tokio::sync::oneshot;

use super::{MOST_STREAMS, SEND_BUFFER, head};
use crate::pipeline::{Delivery, Outgoing, Transport};
use crate::request::{Expectation, Interest};

/// A response up to this size counts as sent once `h2` has it, which spares its task a wake-up.
const SMALL_RESPONSE: usize = 16 * 1024;

/// What a connection knows of its streams' tasks.
#[derive(Default)]
pub(super) struct Streams {
    running: AtomicU32,
    /// Those that count against the limit. `h2` forgets a stream at its reset, though its request
    /// may run on.
    open: AtomicU32,
    /// A response was larger than a client reads at once, so its end may sit in the kernel for long.
    pub(super) sent_large: AtomicBool,
    connection: AtomicWaker,
}

impl Streams {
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
    /// Set while the client waits to be asked for its body.
    pub(super) expectation: Option<Expectation>,
    respond: SendResponse<Bytes>,
    /// Kept until the response is sent or cut, so that it sees the signal before it is dropped.
    body: Outgoing,
    progress: Progress,
    place: Place,
}

/// One stream in its connection's counts.
struct Place {
    streams: Arc<Streams>,
    is_open: bool,
}

impl Place {
    /// Stops counting against the limit, before the client can see the stream end and open the next.
    fn vacate(&mut self) {
        if mem::take(&mut self.is_open) {
            self.streams.open.fetch_sub(1, Ordering::AcqRel);
        }
    }
}

impl Drop for Place {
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
    Flushing(oneshot::Receiver<()>, Delivery),
    Ended(Delivery),
}

struct Sending {
    stream: SendStream<Bytes>,
    /// What is left of the body's current chunk.
    chunk: Bytes,
    sent: usize,
}

/// Bytes that tell when `h2` lets go of them.
struct Tracked {
    bytes: Bytes,
    _released: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Sending {
    /// Queues as much as the client's window allows. Ready with the frame that ends the response.
    fn poll_last_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Outgoing,
    ) -> Poll<(Bytes, Delivery)> {
        let broken = Poll::Ready((Bytes::new(), Delivery::Broken));
        loop {
            if self.chunk.is_empty() {
                if self.stream.poll_reset(cx).is_ready() {
                    return broken;
                }
                match ready!(body.poll_chunk(cx, usize::MAX)) {
                    Ok(Some(chunk)) => self.chunk = chunk,
                    Ok(None) => return Poll::Ready((Bytes::new(), Delivery::Sent)),
                    Err(error) => return Poll::Ready((Bytes::new(), Delivery::Failed(error))),
                }
                continue;
            }
            self.stream.reserve_capacity(self.chunk.len().min(SEND_BUFFER));
            let capacity = self.stream.capacity().min(self.chunk.len());
            if capacity == 0 {
                match ready!(self.stream.poll_capacity(cx)) {
                    Some(Ok(_)) => continue,
                    _ => return broken,
                }
            }
            let frame = self.chunk.split_to(capacity);
            self.sent = self.sent.saturating_add(capacity);
            if self.chunk.is_empty() && body.length() == Some(0) {
                return Poll::Ready((frame, Delivery::Sent));
            }
            if self.stream.send_data(frame, false).is_err() {
                return broken;
            }
        }
    }

    fn finish(&mut self, frame: Bytes, delivery: Delivery) -> Progress {
        let is_complete = matches!(delivery, Delivery::Sent);
        let (frame, progress) = match delivery {
            Delivery::Sent if self.sent <= SMALL_RESPONSE => (frame, Progress::Ended(delivery)),
            // A reset discards what is queued, so a failed body also waits: its status must get out.
            _ => {
                let (_released, written) = oneshot::channel();
                (
                    Bytes::from_owner(Tracked { bytes: frame, _released }),
                    Progress::Flushing(written, delivery),
                )
            }
        };
        self.stream
            .send_data(frame, is_complete)
            .map_or(Progress::Ended(Delivery::Broken), |()| progress)
    }
}

impl Http2Stream {
    /// Counts the stream, or refuses it if its connection is at the limit.
    pub(super) fn open(streams: &Arc<Streams>, mut respond: SendResponse<Bytes>) -> Option<Self> {
        // Only the connection's task adds, so the count cannot rise in between.
        if streams.open.load(Ordering::Acquire) >= MOST_STREAMS {
            respond.send_reset(Reason::REFUSED_STREAM);
            return None;
        }
        streams.open.fetch_add(1, Ordering::AcqRel);
        streams.running.fetch_add(1, Ordering::AcqRel);
        let place = Place { streams: Arc::clone(streams), is_open: true };
        Some(Self {
            is_reset: false,
            expectation: None,
            respond,
            body: Outgoing::EMPTY,
            progress: Progress::Executing,
            place,
        })
    }

    fn ask_for_body(&mut self, interest: Interest) {
        self.expectation = None;
        if interest != Interest::Dropped {
            let mut response = http::Response::new(());
            *response.status_mut() = http::StatusCode::CONTINUE;
            // It fails only on a stream that was reset, which `attend` sees.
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
        self.is_reset = self.is_reset || self.respond.poll_reset(cx).is_ready();
    }

    fn client_left(&self) -> bool {
        self.is_reset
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
                Ok(stream) => Progress::Sending(Sending { stream, chunk: Bytes::new(), sent: 0 }),
                Err(_) => Progress::Ended(Delivery::Broken),
            };
    }

    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Delivery> {
        if let Progress::Sending(sending) = &mut self.progress {
            let (frame, delivery) = ready!(sending.poll_last_frame(cx, &mut self.body));
            self.place.vacate();
            if let Delivery::Broken = delivery {
                return Poll::Ready(delivery);
            }
            if sending.sent > SMALL_RESPONSE {
                self.place.streams.sent_large.store(true, Ordering::Relaxed);
            }
            self.progress = sending.finish(frame, delivery);
        }
        if let Progress::Flushing(written, _) = &mut self.progress {
            let _ = ready!(Pin::new(written).poll(cx));
        }
        match mem::replace(&mut self.progress, Progress::Executing) {
            Progress::Flushing(_, delivery) | Progress::Ended(delivery) => {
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

//! Server-sent events: the `Sse` response, its channel and its heartbeat.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{error, fmt};

use bytes::Bytes;
use futures_core::Stream;
use http::HeaderValue;
use http::header::CACHE_CONTROL;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep_until};

use super::body::Chunks;
use super::{Body, EncodedEvent, Event, IntoResponse, Response, with_content_type};
use crate::error::Result;
use crate::support::FOREVER;
use crate::support::sync::BoxStream;

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(15);

/// A stream of server-sent [`Event`]s.
///
/// The stream ends cleanly, between two events, when the request's cancellation signal fires: at the deadline, when the
/// client goes away, or as soon as shutdown's drain begins. Events that a channel has accepted are sent first. A
/// browser then reconnects with the last id. Give the route a `#[timeout]` to let one connection last longer than
/// `request.timeout`.
///
/// ```
/// use lily::prelude::*;
///
/// async fn countdown(tasks: Tasks) -> Sse {
///     let (sender, events) = Sse::channel(16);
///     tasks.spawn(async move {
///         for number in (1..=3).rev() {
///             sender.send(Event::data(number.to_string())).await?;
///         }
///         Ok::<(), Error>(())
///     });
///     events
/// }
/// ```
#[must_use]
pub struct Sse {
    events: Events,
    heartbeat: Duration,
}

enum Events {
    Stream(BoxStream<Event>),
    Encoded(BoxStream<EncodedEvent>),
    Channel(mpsc::Receiver<Event>),
}

impl Sse {
    /// Sends the events of this stream.
    pub fn new(events: impl Stream<Item = Event> + Send + 'static) -> Self {
        Self { events: Events::Stream(Box::pin(events)), heartbeat: DEFAULT_HEARTBEAT }
    }

    /// Sends events that are already encoded.
    pub fn encoded(events: impl Stream<Item = EncodedEvent> + Send + 'static) -> Self {
        Self { events: Events::Encoded(Box::pin(events)), heartbeat: DEFAULT_HEARTBEAT }
    }

    /// Makes a response that sends what the sender is given, and ends when every sender is gone.
    /// Senders wait while `capacity` events (at least one) are unsent.
    pub fn channel(capacity: usize) -> (SseSender, Self) {
        let (sender, receiver) =
            mpsc::channel(capacity.clamp(1, tokio::sync::Semaphore::MAX_PERMITS));
        (
            SseSender(sender),
            Self { events: Events::Channel(receiver), heartbeat: DEFAULT_HEARTBEAT },
        )
    }

    /// Sets after how much silence a comment is sent, to keep proxies from closing the connection.
    /// The default is 15 seconds, and zero sends none. It does not move the deadline.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.heartbeat = interval;
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Sse {
    fn into_response(self) -> Result<Response> {
        let encoded = Encoded { sse: self, last_sent: Instant::now(), timer: None };
        let body = Body::streamed(Box::pin(encoded), true);
        let mut response = with_content_type(HeaderValue::from_static("text/event-stream"), body);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        // Without this header, nginx buffers the response and delays the events.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        Ok(response)
    }
}

impl fmt::Debug for Sse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sse").field("heartbeat", &self.heartbeat).finish_non_exhaustive()
    }
}

struct Encoded {
    sse: Sse,
    last_sent: Instant,
    /// The heartbeat timer. It is reset only when it fires, so that sending an event costs no timer update.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Encoded {
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.sse.heartbeat.is_zero() {
            return Poll::Pending;
        }
        let due = || self.last_sent + self.sse.heartbeat.min(FOREVER);
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due())));
        loop {
            ready!(timer.as_mut().poll(cx));
            if timer.deadline() >= due() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(due());
        }
    }
}

impl Chunks for Encoded {
    fn poll_item(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let encode = |event: Option<Event>| event.map(|event| event.encode());
        let event = match &mut self.sse.events {
            Events::Stream(events) => events.as_mut().poll_next(cx).map(encode),
            Events::Encoded(events) => events.as_mut().poll_next(cx),
            Events::Channel(events) => events.poll_recv(cx).map(encode),
        };
        let chunk = match event {
            Poll::Ready(event) => event.map(|event| event.0),
            Poll::Pending => {
                ready!(self.poll_silence(cx));
                Some(Bytes::from_static(b":\n\n"))
            }
        };
        self.last_sent = Instant::now();
        Poll::Ready(chunk.map(Ok))
    }

    fn next_accepted(mut self: Pin<&mut Self>) -> Option<Bytes> {
        let Events::Channel(events) = &mut self.sse.events else { return None };
        events.close();
        events.try_recv().ok().map(|event| event.encode().0)
    }
}

/// The sending half of [`Sse::channel`].
#[derive(Clone, Debug)]
pub struct SseSender(mpsc::Sender<Event>);

impl SseSender {
    /// Queues an event, waiting while the channel is full.
    ///
    /// # Errors
    ///
    /// [`SseClosed`] if the response has ended, or is ending because the request was cancelled.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the event is dropped too, and nothing was queued.
    pub async fn send(&self, event: Event) -> Result<(), SseClosed> {
        self.0.send(event).await.map_err(|_| SseClosed)
    }

    /// Waits until the response has ended.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Dropping the future has no effect on the channel.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

/// The response behind an [`SseSender`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SseClosed;

impl fmt::Display for SseClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the event stream has ended")
    }
}

impl error::Error for SseClosed {}

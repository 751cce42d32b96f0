//! The service and the response body that hyper is given. They only pass requests and responses between hyper and the
//! session.
//!
//! Only the connection's task uses these types, so their mutexes are never contended and `Relaxed` ordering is enough.
//! hyper's calls take the mutexes, so the session must not hold one while it polls hyper.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::error::Result;
use crate::pipeline::{Exchange, Outgoing, Peer, Pipeline};
use crate::support::sync::lock;
use crate::web::request::{Expectation, Incoming};

/// The slots in which hyper stores a request for the session, and the session stores the response for hyper.
pub(super) struct Mailbox<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) peer: Peer,
    pub(super) requests: Mutex<Requests>,
    pub(super) response: Mutex<Option<http::Response<TrackedBody>>>,
}

#[derive(Default)]
pub(super) struct Requests {
    pub(super) admitted: Option<Box<Exchange>>,
    /// The exchange of an earlier request, kept so that the next request reuses its allocations.
    pub(super) vacant: Option<Box<Exchange>>,
    /// Set while the current request's client waits for `100 Continue`.
    pub(super) expectation: Option<Expectation>,
}

/// hyper's service, and also that service's future. The future registers no waker, because the session polls hyper
/// right after it stores a response.
pub(super) struct MailboxService<'a>(pub(super) &'a Mailbox<'a>);

impl hyper::service::Service<http::Request<hyper::body::Incoming>> for MailboxService<'_> {
    type Response = http::Response<TrackedBody>;
    type Error = Infallible;
    type Future = Self;

    #[inline]
    fn call(&self, request: http::Request<hyper::body::Incoming>) -> Self {
        let (head, body) = request.into_parts();
        let mut requests = lock(&self.0.requests);
        let mut exchange =
            requests.vacant.take().unwrap_or_else(|| self.0.pipeline.vacant_exchange(self.0.peer));
        let mut body = Incoming::Http1(body);
        requests.expectation = None;
        if Expectation::applies(&head, &body) {
            let (watched, expectation) = Expectation::watch(body);
            (body, requests.expectation) = (watched, Some(expectation));
        }
        self.0.pipeline.admit(&mut exchange, head, body);
        requests.admitted = Some(exchange);
        Self(self.0)
    }
}

impl Future for MailboxService<'_> {
    type Output = Result<http::Response<TrackedBody>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = lock(&self.0.response);
        if response.is_none() {
            return Poll::Pending;
        }
        response.take().map_or(Poll::Pending, |response| Poll::Ready(Ok(response)))
    }
}

/// The state that a session shares with the response bodies that it gives to hyper.
pub(super) struct BodyProgress {
    /// How the current body ended, once hyper will get no more from it.
    pub(super) end: Mutex<Option<Result<()>>>,
    /// The largest chunk of an in-memory body to give to hyper at once.
    pub(super) portion: usize,
    /// The bytes of a streamed body that hyper has taken since its write buffer was last empty.
    pub(super) unsent: AtomicUsize,
    /// The backpressure limit: hyper gets no further chunk of a stream while `unsent` is at least this.
    pub(super) most_unsent: AtomicUsize,
}

impl BodyProgress {
    pub(super) fn is_full(&self) -> bool {
        self.unsent.load(Relaxed) >= self.most_unsent.load(Relaxed)
    }
}

pub(super) struct TrackedBody {
    pub(super) body: Outgoing,
    pub(super) progress: Arc<BodyProgress>,
}

impl http_body::Body for TrackedBody {
    type Data = Bytes;
    type Error = Infallible;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Self { body, progress } = &mut *self;
        let is_stream = body.length().is_none();
        // No waker is needed: the session polls hyper again once the unsent bytes are written.
        if is_stream && progress.is_full() {
            return Poll::Pending;
        }
        match ready!(body.poll_chunk(cx, progress.portion)) {
            Ok(None) => Poll::Ready(body.take_trailers().map(Frame::trailers).map(Ok)),
            Ok(Some(chunk)) => {
                if is_stream {
                    progress.unsent.store(progress.unsent.load(Relaxed) + chunk.len(), Relaxed);
                }
                Poll::Ready(Some(Ok(Frame::data(chunk))))
            }
            Err(error) => {
                *lock(&self.progress.end) = Some(Err(error));
                // Hide the error from hyper, which would close the connection without flushing even the status line.
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.length() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.length().map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for TrackedBody {
    fn drop(&mut self) {
        lock(&self.progress.end).get_or_insert(Ok(()));
    }
}

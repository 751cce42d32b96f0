//! HTTP/1.1 over hyper, turned inside out.
//!
//! hyper drops a handler's future whenever it gives up on a connection, and stops polling a body when
//! the client stops reading. So it owns neither here: it leaves each request in a mailbox, and the
//! request's owner polls hyper, in the same task.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;
use http_body::{Frame, SizeHint};
use hyper::server::conn::http1 as hyper_http1;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::connection::{Connection, Parting};
use super::patience::{LAST_CALL, Patience};
use super::wire::Wire;
use crate::error::Result;
use crate::pipeline::{Delivery, Outgoing, Transport};
use crate::request::Incoming;
use crate::sync::lock;
use crate::time::{Alarm, Stage, Timeline};

/// hyper's default for its buffers, which a longer head would not fit into.
const BUFFER_LIMIT: usize = 408 * 1024;

pub(super) async fn serve(
    connection: Connection<'_>,
    alarm: &mut Alarm,
    first_head_by: Instant,
) -> Parting {
    let Connection { server, wire, peer } = connection;
    let (settings, mailbox) = (&server.settings.server, Mailbox::default());
    let hyper = hyper_http1::Builder::new()
        .half_close(true)
        .header_read_timeout(None)
        .max_header_size(settings.head_limit)
        .max_buf_size(settings.head_limit.max(BUFFER_LIMIT))
        .serve_connection(TokioIo::new(wire), Reply(&mailbox));
    let mut http1 = Http1 {
        hyper: Some(hyper),
        wire,
        mailbox: &mailbox,
        timeline: &server.pipeline.timeline,
        body_end: Arc::default(),
        finished: None,
        version: Version::HTTP_11,
        parting: Parting::Close,
    };
    let (mut head_by, mut is_idle) = (first_head_by, false);
    let mut is_just_polled = false;
    loop {
        let mut patience = Patience::new(LAST_CALL);
        let next_request = poll_fn(|cx| {
            if !std::mem::take(&mut is_just_polled) {
                http1.poll_hyper(cx);
            }
            let request = lock(&mailbox.request).take();
            if request.is_some() || http1.finished.is_some() {
                return Poll::Ready(request);
            }
            if is_idle && wire.state().has_news {
                (head_by, is_idle) = (Instant::now() + settings.head_timeout, false);
            }
            patience.poll_over(cx, alarm, head_by).map(|()| None)
        });
        let Some(request) = next_request.await else { break };
        (http1.version, http1.parting) = (request.version(), Parting::Close);
        server.pipeline.serve(request.map(Incoming::Http1), peer, &mut http1, alarm).await;
        if http1.hyper.is_none() {
            break;
        }
        (head_by, is_idle, is_just_polled) = (Instant::now() + settings.idle_timeout, true, true);
    }
    match (http1.finished, http1.parting) {
        (_, Parting::Reset) => Parting::Reset,
        // hyper has refused a head, of which more may be coming.
        (Some(Finish::Failed), _) => Parting::Linger,
        (Some(Finish::Closed), parting) => parting,
        (None, _) => Parting::Close,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Finish {
    Closed,
    Failed,
}

struct Http1<'a> {
    /// `None` once a response was cut.
    hyper: Option<hyper_http1::Connection<TokioIo<&'a Wire>, Reply<'a>>>,
    wire: &'a Wire,
    mailbox: &'a Mailbox,
    timeline: &'a Timeline,
    body_end: BodyEnd,
    finished: Option<Finish>,
    version: Version,
    parting: Parting,
}

impl Http1<'_> {
    fn poll_hyper(&mut self, cx: &mut Context<'_>) {
        let Some(hyper) = self.hyper.as_mut().filter(|_| self.finished.is_none()) else { return };
        self.finished = match Pin::new(hyper).poll(cx) {
            Poll::Pending => None,
            Poll::Ready(Ok(())) => Some(Finish::Closed),
            Poll::Ready(Err(error)) => {
                tracing::debug!(%error, "HTTP/1 connection failed");
                Some(Finish::Failed)
            }
        };
    }
}

impl Transport for Http1<'_> {
    fn attend(&mut self, cx: &mut Context<'_>) {
        self.poll_hyper(cx);
        self.wire.state().watch(cx);
    }

    fn client_left(&self) -> bool {
        self.finished.is_some() || self.wire.state().has_ended
    }

    fn commit(&mut self, response: http::Response<Outgoing>, is_body_unread: bool) {
        if is_body_unread {
            self.parting = Parting::Linger;
        }
        if let Some(hyper) = self.hyper.as_mut().filter(|_| self.timeline.stage() > Stage::Serving)
        {
            Pin::new(hyper).graceful_shutdown();
        }
        let end = Arc::clone(&self.body_end);
        *lock(&self.mailbox.response) =
            Some(response.map(|body| LentBody { body, end, has_failed: false }));
    }

    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Delivery> {
        self.poll_hyper(cx);
        let mut wire = self.wire.state();
        // hyper tries to flush before it returns, so if no write is waiting, everything is out.
        let end = lock(&self.body_end).take_if(|_| !wire.is_write_blocked && !wire.is_broken);
        match end {
            Some(Ok(())) => return Poll::Ready(Delivery::Sent),
            Some(Err(error)) => return Poll::Ready(Delivery::Failed(error)),
            None => wire.watch(cx),
        }
        if wire.is_broken || self.finished.is_some() {
            Poll::Ready(Delivery::Broken)
        } else {
            Poll::Pending
        }
    }

    fn cut(&mut self) {
        // HTTP/1.0 has no chunks, so there a plain close would look like the body's end.
        if self.version == Version::HTTP_10 || self.wire.state().is_write_blocked {
            self.parting = Parting::Reset;
        }
        self.hyper = None;
        let unsent = lock(&self.mailbox.response).take();
        drop(unsent);
    }
}

#[derive(Default)]
struct Mailbox {
    request: Mutex<Option<http::Request<hyper::body::Incoming>>>,
    response: Mutex<Option<http::Response<LentBody>>>,
}

/// hyper's service, and also that service's future. It needs no waker, since whoever fills the
/// mailbox polls hyper next.
struct Reply<'a>(&'a Mailbox);

impl<'a> hyper::service::Service<http::Request<hyper::body::Incoming>> for Reply<'a> {
    type Response = http::Response<LentBody>;
    type Error = Infallible;
    type Future = Self;

    fn call(&self, request: http::Request<hyper::body::Incoming>) -> Self {
        *lock(&self.0.request) = Some(request);
        Self(self.0)
    }
}

impl Future for Reply<'_> {
    type Output = Result<http::Response<LentBody>, Infallible>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        lock(&self.0.response).take().map_or(Poll::Pending, |response| Poll::Ready(Ok(response)))
    }
}

/// How the current response's body ended, once hyper will get no more from it.
type BodyEnd = Arc<Mutex<Option<Result<()>>>>;

struct LentBody {
    body: Outgoing,
    end: BodyEnd,
    has_failed: bool,
}

impl http_body::Body for LentBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if !self.has_failed {
            match ready!(self.body.poll_chunk(cx)) {
                Ok(chunk) => return Poll::Ready(chunk.map(Frame::data).map(Ok)),
                Err(error) => *lock(&self.end) = Some(Err(error)),
            }
            self.has_failed = true;
        }
        // Told of an error, hyper would close without flushing even the status.
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.body.length() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.length().map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for LentBody {
    fn drop(&mut self) {
        lock(&self.end).get_or_insert(Ok(()));
    }
}

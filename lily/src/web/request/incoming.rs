//! One type for the sources of a request's body: HTTP/1.1, HTTP/2, and a middleware's replacement.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Body as _;
use tokio::sync::oneshot;

use super::Inbox;
use crate::error::{BoxError, Error, Result};
use crate::support::sync::BoxStream;

/// A request's body, as its protocol delivers it.
pub(crate) enum Incoming {
    Http1(hyper::body::Incoming),
    Http2(Inbox),
    /// An HTTP/2 request that ended with its head.
    Empty,
    /// A stream given to `Request::replace_body`. The mutex is never locked: it only keeps the request `Sync`.
    Replaced(Box<Mutex<BoxStream<Result<Bytes>>>>),
    /// The first chunk, which was read to see whether the body is empty, and the rest of the body.
    Peeked(Box<(Bytes, Self)>),
    /// A body whose client waits for `100 Continue`. The first read notifies its [`Expectation`](super::Expectation).
    Expected(Box<(Option<oneshot::Sender<()>>, Self)>),
}

impl Incoming {
    /// The length that the client announced, before any of it is read.
    pub(super) fn declared_length(&self) -> Option<u64> {
        match self {
            Self::Http1(body) => body.size_hint().exact(),
            Self::Http2(inbox) => inbox.declared_length,
            Self::Empty => Some(0),
            Self::Replaced(_) | Self::Peeked(_) => None,
            Self::Expected(expected) => expected.1.declared_length(),
        }
    }

    /// Whether the body is known to be complete, without another poll.
    #[inline(always)]
    pub(super) fn has_ended(&self) -> bool {
        if let Self::Http1(body) = self { body.is_end_stream() } else { self.has_any_ended() }
    }

    #[inline(never)]
    fn has_any_ended(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(inbox) => inbox.has_ended(),
            Self::Empty => true,
            Self::Replaced(_) => false,
            Self::Peeked(peeked) => peeked.0.is_empty() && peeked.1.has_ended(),
            Self::Expected(expected) => expected.1.has_ended(),
        }
    }

    /// Whether the client cannot send more, because the HTTP/2 connection's flow-control window is used up.
    pub(super) fn is_held_back(&self) -> bool {
        match self {
            Self::Http1(_) | Self::Empty | Self::Replaced(_) => false,
            Self::Http2(inbox) => inbox.is_held_back(),
            Self::Peeked(peeked) => peeked.1.is_held_back(),
            Self::Expected(expected) => expected.1.is_held_back(),
        }
    }

    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        // hyper may never report the end by itself, if the response was sent before the body's last byte arrived.
        if self.has_ended() {
            return Poll::Ready(Ok(None));
        }
        let chunk = match self {
            // Trailers come last, so they end the body.
            Self::Http1(body) => match ready!(Pin::new(body).poll_frame(cx)) {
                Some(frame) => frame.map_err(broken)?.into_data().ok(),
                None => None,
            },
            Self::Http2(inbox) => return inbox.poll_chunk(cx),
            Self::Empty => None,
            Self::Replaced(chunks) => {
                // Use tokio's budget, because a stream such as a decompressor may stay ready for a long time.
                let budget = ready!(tokio::task::coop::poll_proceed(cx));
                let chunk = ready!(
                    chunks.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_next(cx)
                );
                budget.made_progress();
                chunk.transpose()?
            }
            Self::Peeked(peeked) if peeked.0.is_empty() => return peeked.1.poll_chunk(cx),
            Self::Peeked(peeked) => Some(std::mem::take(&mut peeked.0)),
            Self::Expected(expected) => {
                let _ = expected.0.take().map(|asks| asks.send(()));
                return expected.1.poll_chunk(cx);
            }
        };
        Poll::Ready(Ok(chunk))
    }
}

pub(super) fn broken(cause: impl Into<BoxError>) -> Error {
    Error::bad_request("The request's body is incomplete or malformed.").with_cause(cause)
}

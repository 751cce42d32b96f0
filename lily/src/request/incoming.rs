use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Body as _;

use crate::error::{BoxError, Error, Result};

/// A request's body, as its protocol delivers it.
pub(crate) enum Incoming {
    Http1(hyper::body::Incoming),
    /// With the length that its head declares.
    Http2(h2::RecvStream, Option<u64>),
}

impl Incoming {
    /// The length that the client announced, before any of it is read.
    pub(super) fn declared_length(&self) -> Option<u64> {
        match self {
            Self::Http1(body) => body.size_hint().exact(),
            Self::Http2(_, length) => *length,
        }
    }

    /// Whether it is known to be complete, without another poll.
    pub(super) fn has_ended(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(stream, _) => stream.is_end_stream(),
        }
    }

    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        // hyper may not say so by itself, if the response went out before the body's last byte came in.
        if self.has_ended() {
            return Poll::Ready(Ok(None));
        }
        let chunk = match self {
            // Trailers come last, so they end the body.
            Self::Http1(body) => match ready!(Pin::new(body).poll_frame(cx)) {
                Some(frame) => frame.map_err(broken)?.into_data().ok(),
                None => None,
            },
            Self::Http2(stream, _) => {
                let chunk = ready!(stream.poll_data(cx)).transpose().map_err(broken)?;
                let length = chunk.as_ref().map_or(0, Bytes::len);
                stream.flow_control().release_capacity(length).map_err(broken)?;
                chunk
            }
        };
        Poll::Ready(Ok(chunk))
    }
}

fn broken(cause: impl Into<BoxError>) -> Error {
    Error::bad_request("The request's body is incomplete or malformed.").with_cause(cause)
}

//! The response body: bytes in memory, a stream, or a placeholder for a response that depends on the request.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::Bytes;
use futures_core::Stream;
use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE};
use http::{HeaderMap, StatusCode};
use http_body::{Frame, SizeHint};

use super::Response;
use crate::error::{BoxError, Error, Result};
use crate::support::sync::BoxFuture;
use crate::web::request::Request;

/// The body of a [`Response`]: bytes in memory, or a stream of them.
///
/// It implements `http_body::Body` and `Stream`, and converts from text and bytes.
pub struct Body(Kind);

enum Kind {
    Whole(Bytes),
    /// A placeholder from `Body::deferred`. The pipeline replaces it with the real response before any middleware sees
    /// it.
    Deferred(Box<Mutex<Deferred>>),
    Stream {
        /// The mutex is never locked. It only makes `Body` `Sync`, so that middleware can hold a `&Response` across an
        /// await.
        chunks: Box<Mutex<Pin<Box<dyn Chunks>>>>,
        is_events: bool,
    },
}

/// Makes the real response from the request and the headers of the placeholder response.
type Deferred =
    Box<dyn for<'a> FnOnce(&'a mut Request, &HeaderMap) -> BoxFuture<'a, Result<Response>> + Send>;

pub(super) trait Chunks: Send {
    fn poll_item(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>>;

    /// Closes the source to new items, and returns the next item that is already queued.
    fn next_accepted(self: Pin<&mut Self>) -> Option<Bytes> {
        None
    }
}

impl<S: Stream<Item = Result<Bytes, E>> + Send, E: Into<Error>> Chunks for S {
    fn poll_item(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        self.poll_next(cx).map_err(Into::into)
    }
}

impl Body {
    /// A body with no bytes.
    pub const fn empty() -> Self {
        Self(Kind::Whole(Bytes::new()))
    }

    /// A body that is sent as it is produced. An error closes the connection, or resets the HTTP/2 stream, so that the
    /// client can tell that the body is incomplete.
    pub fn from_stream<E: Into<Error>>(
        stream: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self {
        Self::streamed(Box::pin(stream), false)
    }

    /// The bytes, unless the body is a stream.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes),
            Kind::Stream { .. } | Kind::Deferred(_) => None,
        }
    }

    pub(crate) fn into_bytes(self) -> Result<Bytes, Self> {
        match self.0 {
            Kind::Whole(bytes) => Ok(bytes),
            stream => Err(Self(stream)),
        }
    }

    /// The body of a response that depends on its request, as a file does on `Range` and `If-None-Match`.
    ///
    /// An [`IntoResponse`](super::IntoResponse) cannot see the request, so it returns a placeholder response with this
    /// body. Before any middleware sees the placeholder, Lily calls `make` with the request and the placeholder's
    /// headers, and copies those headers to the result. An error from `make` becomes the response.
    ///
    /// If the placeholder's status is not 200, Lily first removes `Range` and the conditional headers from the request,
    /// and that status replaces a 200 in the result.
    pub fn deferred(
        make: impl for<'a> FnOnce(&'a mut Request, &HeaderMap) -> BoxFuture<'a, Result<Response>>
        + Send
        + 'static,
    ) -> Self {
        Self(Kind::Deferred(Box::new(Mutex::new(Box::new(make)))))
    }

    #[inline]
    pub(crate) fn is_deferred(&self) -> bool {
        matches!(self.0, Kind::Deferred(_))
    }

    /// Makes the real response for the placeholder `stand_in`, whose headers override those of the result.
    pub(crate) async fn complete(stand_in: Response, request: &mut Request) -> Result<Response> {
        let (mut head, Self(Kind::Deferred(make))) = stand_in.into_parts() else {
            unreachable!("the caller has checked")
        };
        if head.status != StatusCode::OK {
            // The application chose its own status, so a partial response or a 304 would be wrong.
            for condition in
                [RANGE, IF_MATCH, IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_UNMODIFIED_SINCE]
            {
                request.headers_mut().remove(condition);
            }
        }
        let mut response =
            make.into_inner().unwrap_or_else(PoisonError::into_inner)(request, &head.headers)
                .await?;
        response.headers_mut().extend(head.headers);
        for (name, value) in super::RequiredHeaders::take(&mut head.extensions) {
            super::require_header(&mut response, name, value);
        }
        response.extensions_mut().extend(head.extensions);
        if response.status() == StatusCode::OK {
            *response.status_mut() = head.status;
        }
        Ok(response)
    }

    /// Like [`from_stream`](Self::from_stream), for an endless stream whose chunks are whole events. The body ends
    /// cleanly between two events when the request's cancellation signal fires, or when shutdown begins.
    pub fn from_events(stream: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
        Self::streamed(Box::pin(stream), true)
    }

    pub(super) fn streamed(chunks: Pin<Box<dyn Chunks>>, is_events: bool) -> Self {
        Self(Kind::Stream { chunks: Box::new(Mutex::new(chunks)), is_events })
    }

    /// Whether the body is an event stream, which is not expected to end by itself.
    pub(crate) fn is_events(&self) -> bool {
        matches!(self.0, Kind::Stream { is_events: true, .. })
    }

    /// For an event stream that is ending: the next event for which `SseSender::send` has already returned `Ok`.
    pub(crate) fn next_accepted(&mut self) -> Option<Bytes> {
        let Kind::Stream { chunks, .. } = &mut self.0 else { return None };
        chunks.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().next_accepted()
    }

    pub(crate) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        match &mut self.0 {
            Kind::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(mem::take(bytes)))),
            Kind::Deferred(_) => Poll::Ready(Some(Err(Error::internal(
                "only an action or a middleware can return this response",
            )))),
            Kind::Stream { chunks, .. } => {
                chunks.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_item(cx)
            }
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.get_mut().poll_chunk(cx).map_ok(Frame::data).map_err(Error::into_std)
    }

    fn is_end_stream(&self) -> bool {
        self.as_bytes().is_some_and(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        self.as_bytes().map_or_else(SizeHint::new, |bytes| SizeHint::with_exact(bytes.len() as u64))
    }
}

impl Stream for Body {
    type Item = Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        self.get_mut().poll_chunk(cx)
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

macro_rules! from_whole {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(whole: $source) -> Self {
                Self(Kind::Whole(whole.into()))
            }
        }
    )*};
}

from_whole!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_bytes() {
            Some(bytes) => write!(f, "Body({} bytes)", bytes.len()),
            None => f.write_str("Body(stream)"),
        }
    }
}

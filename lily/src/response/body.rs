use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::Bytes;
use futures_core::Stream;
use http_body::{Frame, SizeHint};

use crate::error::{BoxError, Error, Result};

/// The body of a [`Response`](super::Response): bytes that are all there, or a stream of them.
///
/// It implements `http_body::Body`, and converts from text and bytes.
pub struct Body(Kind);

enum Kind {
    Whole(Bytes),
    Stream {
        /// Never locked: it only lets middleware hold a `&Response` across an await.
        chunks: Box<Mutex<Pin<Box<dyn Chunks>>>>,
        is_events: bool,
    },
}

trait Chunks: Send {
    fn poll_chunk(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>>;
}

impl<S: Stream<Item = Result<Bytes, E>> + Send, E: Into<Error>> Chunks for S {
    fn poll_chunk(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        self.poll_next(cx).map_err(Into::into)
    }
}

impl Body {
    /// A body with no bytes.
    pub const fn empty() -> Self {
        Self(Kind::Whole(Bytes::new()))
    }

    /// A body that is sent as it is produced. An error ends the transport, so that the client can
    /// tell that the body is incomplete.
    pub fn from_stream<E: Into<Error>>(
        stream: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self {
        Self::streamed(Box::pin(stream), false)
    }

    /// The bytes, unless the body is a stream.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes),
            Kind::Stream { .. } => None,
        }
    }

    pub(crate) fn into_bytes(self) -> Result<Bytes, Self> {
        match self.0 {
            Kind::Whole(bytes) => Ok(bytes),
            stream => Err(Self(stream)),
        }
    }

    pub(super) fn from_events(stream: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
        Self::streamed(Box::pin(stream), true)
    }

    fn streamed(chunks: Pin<Box<dyn Chunks>>, is_events: bool) -> Self {
        Self(Kind::Stream { chunks: Box::new(Mutex::new(chunks)), is_events })
    }

    /// Whether it is an event stream, which has no end of its own to wait for.
    pub(crate) fn is_events(&self) -> bool {
        matches!(self.0, Kind::Stream { is_events: true, .. })
    }

    pub(crate) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        match &mut self.0 {
            Kind::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(mem::take(bytes)))),
            Kind::Stream { chunks, .. } => {
                chunks.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_chunk(cx)
            }
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.poll_chunk(cx).map_ok(Frame::data).map_err(Error::into_std)
    }

    fn is_end_stream(&self) -> bool {
        self.as_bytes().is_some_and(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        self.as_bytes().map_or_else(SizeHint::new, |bytes| SizeHint::with_exact(bytes.len() as u64))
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

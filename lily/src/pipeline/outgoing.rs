//! Prepares a response for the transport: sets its framing headers, and contains a body stream's panics and wrong
//! lengths.

use std::mem;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode, Version};

use crate::error::{Error, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::catch_panic;
use crate::support::syntax::content_length;
use crate::web::request::Request;
use crate::web::response::{Body, RequiredHeaders, Response, Trailers};

/// A response body as a transport gets it. A stream that panics, or that does not match its `Content-Length`, yields an
/// error.
pub(crate) enum Outgoing {
    Whole(Bytes),
    Stream(Box<GuardedStream>),
}

pub(crate) struct GuardedStream {
    body: Body,
    /// The bytes still expected, if the application set `Content-Length`.
    due: Option<u64>,
    /// The cancellation signal at which an event stream ends. `None` for other streams.
    ends_at: Option<ExecutionCancellation>,
    trailers: Option<Trailers>,
    has_failed: bool,
}

impl Outgoing {
    pub(crate) const EMPTY: Self = Self::Whole(Bytes::new());

    /// Makes the framing headers agree with the body. Drops the body of a 204, a 304 or a response to HEAD.
    #[inline]
    pub(super) fn frame(response: Response, request: &Request) -> http::Response<Self> {
        let (mut head, body) = response.into_parts();
        // hyper answers in the request's version anyway, but panics on some versions that a copied head may carry.
        head.version = Version::HTTP_11;
        let is_framing = |name| matches!(name, &CONTENT_LENGTH | &TRANSFER_ENCODING);
        let mut declared: Option<u64> = None;
        if head.headers.keys().any(is_framing) {
            head.headers.remove(TRANSFER_ENCODING);
            declared = content_length(&head.headers);
            head.headers.remove(CONTENT_LENGTH);
        }
        let mut trailers = None;
        if !head.extensions.is_empty() {
            trailers = head.extensions.remove();
            for (name, value) in RequiredHeaders::take(&mut head.extensions) {
                head.headers.append(name, value);
            }
            let _ = catch_panic(|| head.extensions.clear());
        }
        let mut body = match body.into_bytes() {
            Ok(whole) => Self::Whole(whole),
            Err(body) => {
                let ends_at = body.is_events().then(|| request.cancellation.clone());
                Self::Stream(Box::new(GuardedStream {
                    body,
                    due: declared,
                    ends_at,
                    trailers,
                    has_failed: false,
                }))
            }
        };
        let length = if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            body = Self::EMPTY;
            None
        } else if request.method() == Method::HEAD {
            // A HEAD action has no body to measure, so it may state the length itself.
            match mem::replace(&mut body, Self::EMPTY).length() {
                Some(0) | None => declared,
                measured => measured,
            }
        } else {
            declared.filter(|_| body.length().is_none())
        };
        if let Some(length) = length {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
        http::Response::from_parts(head, body)
    }

    /// The number of bytes left, or `None` for a stream.
    pub(crate) fn length(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Stream(_) => None,
        }
    }

    /// Whether producing the next chunk can wait until the client has room for it. It cannot for an event stream, which
    /// must notice cancellation, or for a stream that has reached its `Content-Length` and has only to end.
    pub(crate) fn produces_on_demand(&self) -> bool {
        matches!(self, Self::Stream(stream) if stream.ends_at.is_none() && stream.due != Some(0))
    }

    /// The trailers of a stream that has ended.
    pub(crate) fn take_trailers(&mut self) -> Option<HeaderMap> {
        let Self::Stream(stream) = self else { return None };
        stream.trailers.take()?.take()
    }

    pub(super) fn is_events(&self) -> bool {
        matches!(self, Self::Stream(stream) if stream.ends_at.is_some())
    }

    /// The next chunk. An in-memory body is split into chunks of at most `portion` bytes. After an error, every further
    /// poll is `Pending`.
    #[inline]
    pub(crate) fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        portion: usize,
    ) -> Poll<Result<Option<Bytes>>> {
        match self {
            Self::Whole(bytes) if bytes.len() > portion => {
                Poll::Ready(Ok(Some(bytes.split_to(portion))))
            }
            Self::Whole(bytes) => Poll::Ready(Ok((!bytes.is_empty()).then(|| mem::take(bytes)))),
            Self::Stream(stream) if stream.has_failed => Poll::Pending,
            Self::Stream(stream) => {
                stream.poll_chunk(cx).map(|chunk| chunk.inspect_err(|_| stream.has_failed = true))
            }
        }
    }
}

impl GuardedStream {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        if self.ends_at.as_ref().is_some_and(|signal| signal.raised().is_some()) {
            return Poll::Ready(Ok(self.body.next_accepted()));
        }
        // Use tokio's budget, so that a stream that is always ready still yields and its deadline gets checked.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let chunk = ready!(catch_panic(|| self.body.poll_chunk(cx))?).transpose()?;
        budget.made_progress();
        if let Some(due) = &mut self.due {
            let mismatch = || Error::internal("the stream's length is not its `Content-Length`");
            *due = match &chunk {
                Some(chunk) => due.checked_sub(chunk.len() as u64).ok_or_else(mismatch)?,
                None if *due > 0 => return Poll::Ready(Err(mismatch())),
                None => 0,
            };
        }
        Poll::Ready(Ok(chunk))
    }
}

impl Drop for GuardedStream {
    fn drop(&mut self) {
        if let Err(panic) = catch_panic(|| self.body = Body::empty()) {
            tracing::error!(
                error = panic.to_string(),
                "the destructor of a response stream failed"
            );
        }
    }
}

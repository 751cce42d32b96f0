use std::mem;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, StatusCode, Version};

use crate::error::{Error, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::contain;
use crate::support::syntax::content_length;
use crate::web::request::Request;
use crate::web::response::{Body, Response};

/// A response's body as a transport gets it: it never panics, and its length never lies.
pub(crate) enum Outgoing {
    Whole(Bytes),
    Stream(Box<GuardedStream>),
}

/// An extension of a response: a header line that is added after all middleware, so that none replaces it.
#[derive(Clone, Debug)]
pub struct RequiredHeader(pub http::HeaderName, pub http::HeaderValue);

pub(crate) struct GuardedStream {
    body: Body,
    /// The bytes still due, if the application set `Content-Length`.
    due: Option<u64>,
    /// The signal that ends an event stream.
    ends_at: Option<ExecutionCancellation>,
    has_failed: bool,
}

impl Outgoing {
    pub(crate) const EMPTY: Self = Self::Whole(Bytes::new());

    /// Makes the head agree with the body, and drops a body that may not be sent.
    #[inline]
    pub(super) fn frame(response: Response, request: &Request) -> http::Response<Self> {
        let (mut head, body) = response.into_parts();
        // hyper answers in the version that was asked in, but panics at some that a copied head has.
        head.version = Version::HTTP_11;
        let is_framing = |name| matches!(name, &CONTENT_LENGTH | &TRANSFER_ENCODING);
        let mut declared: Option<u64> = None;
        if head.headers.keys().any(is_framing) {
            head.headers.remove(TRANSFER_ENCODING);
            declared = content_length(&head.headers);
            head.headers.remove(CONTENT_LENGTH);
        }
        if !head.extensions.is_empty() {
            if let Some(RequiredHeader(name, value)) = head.extensions.remove() {
                head.headers.append(name, value);
            }
            let _ = contain(|| head.extensions.clear());
        }
        let mut body = match body.into_bytes() {
            Ok(whole) => Self::Whole(whole),
            Err(body) => {
                let ends_at = body.is_events().then(|| request.cancellation.clone());
                Self::Stream(Box::new(GuardedStream {
                    body,
                    due: declared,
                    ends_at,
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

    /// The bytes still to come, unless it is a stream.
    pub(crate) fn length(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Stream(_) => None,
        }
    }

    /// Whether its next chunk has yet to be made, which can wait until the client has room.
    pub(crate) fn produces_on_demand(&self) -> bool {
        matches!(self, Self::Stream(stream) if stream.ends_at.is_none() && stream.due != Some(0))
    }

    pub(super) fn is_events(&self) -> bool {
        matches!(self, Self::Stream(stream) if stream.ends_at.is_some())
    }

    /// The next chunk, which of a whole body is at most `portion`. After an error it stays pending.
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
        // A stream that is always ready must still let its owner look at the clock.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let chunk = ready!(contain(|| self.body.poll_chunk(cx))?).transpose()?;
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
        if let Err(panic) = contain(|| self.body = Body::empty()) {
            tracing::error!(
                error = panic.to_string(),
                "the destructor of a response stream failed"
            );
        }
    }
}

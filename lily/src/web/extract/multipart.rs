//! The `Multipart` extractor, which streams a `multipart/form-data` body part by part.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_core::Stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};

use super::parsing::unsupported;
use super::{FromRequest, OptionalFromRequest};
use crate::error::{BoxError, Error, Result};
use crate::support::syntax::shorten;
use crate::web::request::{BodyStream, Buffered, Request};

/// A `multipart/form-data` body, part by part, in constant memory.
///
/// It fails with 413 past `request.upload_limit` or `request.max_fields`, and with 400 if it is cut short.
///
/// ```
/// use lily::prelude::*;
///
/// async fn upload(mut form: Multipart) -> Result<String> {
///     let mut total = 0;
///     while let Some(mut part) = form.next_part().await? {
///         while let Some(chunk) = part.chunk().await? {
///             total += chunk.len();
///         }
///     }
///     Ok(format!("{total} bytes"))
/// }
/// ```
pub struct Multipart {
    parser: multra::Multipart<'static>,
    is_starved: Arc<AtomicBool>,
    /// The parts that were read whole, which share `request.body_limit`.
    buffered: Buffered,
}

/// The parser's input. The parser pulls a chunk each time that it is asked for a part, whether it needs one or not, and
/// so would buffer most of a body of many small parts. This stream yields a chunk only while `is_starved` says that the
/// parser's buffer was not enough.
struct OnDemand {
    body: BodyStream,
    is_starved: Arc<AtomicBool>,
}

impl Stream for OnDemand {
    type Item = Result<Bytes, BoxError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if !self.is_starved.load(Ordering::Relaxed) {
            return Poll::Pending;
        }
        let chunk = ready!(Pin::new(&mut self.body).poll_next(cx));
        self.is_starved.store(false, Ordering::Relaxed);
        // The parser may need another chunk, and then no waker would be registered to poll it again.
        cx.waker().wake_by_ref();
        Poll::Ready(chunk.map(|chunk| chunk.map_err(Error::into_std)))
    }
}

/// Polls the parser on its buffered data first, and lets it read more of the body only if that poll is pending.
fn feed<T>(is_starved: &AtomicBool, mut poll: impl FnMut() -> Poll<T>) -> Poll<T> {
    is_starved.store(false, Ordering::Relaxed);
    if let ready @ Poll::Ready(_) = poll() {
        return ready;
    }
    is_starved.store(true, Ordering::Relaxed);
    poll()
}

#[diagnostic::do_not_recommend]
impl FromRequest for Multipart {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        let content_type =
            request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = multra::parse_boundary(content_type.unwrap_or_default())
            .map_err(|_| unsupported("a multipart form", "multipart/form-data with a boundary"))?;
        let limits = multra::Constraints::new().max_fields(request.settings().request.max_fields);
        let is_starved = Arc::default();
        let body = OnDemand { body: request.body_stream()?, is_starved: Arc::clone(&is_starved) };
        let parser = multra::Multipart::with_constraints(body, boundary, limits);
        Ok(Self { parser, is_starved, buffered: Buffered::new(request) })
    }
}

impl OptionalFromRequest for Multipart {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

impl Multipart {
    /// The next part, or `None` after the last. The unread rest of the previous part is skipped.
    ///
    /// # Errors
    ///
    /// 413 past `request.max_fields` or `request.upload_limit`, 400 if the body is malformed or incomplete, and
    /// otherwise as [`BodyStream::chunk`] fails.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. If the future is dropped, the next call returns the part that this one would have.
    pub async fn next_part(&mut self) -> Result<Option<Part<'_>>> {
        let field = poll_fn(|cx| {
            let read = feed(&self.is_starved, || self.parser.poll_next_field(cx));
            self.buffered.watch(cx, read.map_err(refusal))
        });
        Ok(field.await?.map(|field| Part { field, form: self }))
    }
}

/// One field or file of a [`Multipart`] body. It is also a stream of its chunks.
pub struct Part<'a> {
    field: multra::Field<'static>,
    form: &'a mut Multipart,
}

impl Part<'_> {
    /// The field's name in the form.
    pub fn name(&self) -> Option<&str> {
        self.field.name()
    }

    /// The file's name, without any folders. The client chose it, so make your own name for storing the file.
    pub fn file_name(&self) -> Option<&str> {
        self.field
            .file_name()?
            .rsplit(['/', '\\'])
            .next()
            .filter(|name| !matches!(*name, "" | "." | ".."))
    }

    /// The media type that the client claims.
    pub fn content_type(&self) -> Option<&str> {
        self.field.content_type().map(AsRef::as_ref)
    }

    /// The part's own headers.
    pub fn headers(&self) -> &HeaderMap {
        self.field.headers()
    }

    /// The next chunk, or `None` at the part's end.
    ///
    /// # Errors
    ///
    /// 400 if the body is malformed or incomplete, and otherwise as [`BodyStream::chunk`] fails.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. If the future is dropped, no chunk is lost.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await.transpose()
    }

    /// The whole part. All parts that are read whole must together fit into `request.body_limit`.
    ///
    /// # Errors
    ///
    /// 413 over that limit, 503 if the server has no memory for the part, and otherwise as [`chunk`](Self::chunk)
    /// fails.
    ///
    /// # Cancel safety
    ///
    /// Not cancel safe. If the future is dropped, this part is lost. The later parts can still be read.
    pub async fn bytes(mut self) -> Result<Bytes> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            self.form.buffered.add(chunk.len()).await?;
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }

    /// The whole part as text, which must be UTF-8.
    ///
    /// # Errors
    ///
    /// 400 if the part is not UTF-8, and otherwise as [`bytes`](Self::bytes) fails.
    ///
    /// # Cancel safety
    ///
    /// Not cancel safe. If the future is dropped, this part is lost. The later parts can still be read.
    pub async fn text(self) -> Result<String> {
        let name = shorten(self.name().unwrap_or_default());
        String::from_utf8(self.bytes().await?.into())
            .map_err(|_| Error::bad_request("The form is wrong.").with_field(name, "is not UTF-8"))
    }
}

/// The parser yields no next part while this one is alive. The empty destructor extends the borrow of the `Multipart`
/// until the part is dropped, so that the compiler enforces this.
impl Drop for Part<'_> {
    fn drop(&mut self) {}
}

impl Stream for Part<'_> {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { field, form } = &mut *self;
        let read = feed(&form.is_starved, || Pin::new(&mut *field).poll_next(cx)).map_err(refusal);
        form.buffered.watch(cx, read.map(Option::transpose)).map(Result::transpose)
    }
}

fn refusal(error: multra::Error) -> Error {
    match error {
        multra::Error::StreamReadFailed(cause) => cause.into(),
        error @ multra::Error::LockFailure => Error::internal(error),
        multra::Error::FieldCountExceeded { limit } => Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The form has more than {limit} parts."),
        ),
        error => Error::bad_request(format!(
            "The multipart body is malformed or cut short: {}.",
            shorten(&error.to_string())
        )),
    }
}

impl fmt::Debug for Multipart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multipart").finish_non_exhaustive()
    }
}

impl fmt::Debug for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part").field("name", &self.name()).finish_non_exhaustive()
    }
}

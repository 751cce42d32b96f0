//! The `Multipart` extractor, which streams a `multipart/form-data` body part by part.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_core::Stream;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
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
    parser: multra::Multipart<Input>,
    /// The parts that were read whole, which share `request.body_limit`.
    buffered: Buffered,
}

/// The body, with errors of the type that the parser takes. The mutex is never locked: it only keeps a form `Sync`.
struct Input(Mutex<BodyStream>);

impl Stream for Input {
    type Item = Result<Bytes, BoxError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let body = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        Pin::new(body).poll_next(cx).map_err(Error::into_std)
    }
}

#[diagnostic::do_not_recommend]
impl FromRequest for Multipart {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        let content_type =
            request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let no_boundary =
            |_| unsupported("a multipart form", "multipart/form-data with a boundary");
        let boundary =
            multra::parse_boundary(content_type.unwrap_or_default()).map_err(no_boundary)?;
        // The stream enforces `request.upload_limit`. The parser still bounds a part's head and the preamble.
        let limits = multra::Constraints::new()
            .size_limit(multra::SizeLimit::unbounded())
            .max_fields(request.settings().request.max_fields);
        let body = Input(Mutex::new(request.body_stream()?));
        let parser =
            multra::Multipart::with_constraints(body, boundary, limits).map_err(no_boundary)?;
        Ok(Self { parser, buffered: Buffered::new(request) })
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
        let Self { parser, buffered } = self;
        let mut next = pin!(parser.next_field());
        let field = poll_fn(|cx| {
            let read = next.as_mut().poll(cx);
            buffered.watch(cx, read.map_err(refusal))
        });
        Ok(field.await?.map(|field| Part { field, buffered, failure: None }))
    }
}

/// One field or file of a [`Multipart`] body. It is also a stream of its chunks.
pub struct Part<'a> {
    field: multra::Field<'a, Input>,
    buffered: &'a mut Buffered,
    /// The status of a read that failed. The parser reports an error once, and then a clean end.
    failure: Option<StatusCode>,
}

impl Part<'_> {
    /// The field's name in the form.
    pub fn name(&self) -> Option<&str> {
        self.field.name()
    }

    /// The file's name, without any folders. The client chose it, so make your own name for storing the file.
    pub fn file_name(&self) -> Option<&str> {
        self.end_of_windows_path()
            .or(self.field.file_name())?
            .rsplit(['/', '\\'])
            .next()
            .filter(|name| !matches!(*name, "" | "." | ".."))
    }

    /// The parser takes each backslash for an escape. Browsers escape none, so a path would lose its separators.
    fn end_of_windows_path(&self) -> Option<&str> {
        let disposition =
            str::from_utf8(self.headers().get(CONTENT_DISPOSITION)?.as_bytes()).ok()?;
        let (path, _) = disposition.split_once("filename=\"")?.1.split_once('"')?;
        let (_, name) = path.rsplit_once('\\')?;
        (!name.is_empty() && !self.field.has_extended_file_name()).then_some(name)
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
        if let Some(status) = self.failure {
            return Err(Error::new(status, "The part was not read to its end."));
        }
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
            self.buffered.add(chunk.len()).await?;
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

impl Stream for Part<'_> {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let read = Pin::new(&mut self.field).poll_next(cx).map_err(refusal);
        let read = ready!(self.buffered.watch(cx, read.map(Option::transpose)));
        Poll::Ready(read.inspect_err(|error| self.failure = Some(error.status())).transpose())
    }
}

fn refusal(error: multra::Error) -> Error {
    match error {
        multra::Error::StreamReadFailed(cause) => cause.into(),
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

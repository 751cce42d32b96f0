//! `Streaming`, a response whose body is a stream of chunks.

use std::borrow::Cow;

use bytes::Bytes;
use futures_core::Stream;

use super::{Body, IntoResponse, OCTETS, Response, with_content_type};
use crate::error::{Error, Result};

/// A response that is sent as it is produced, as fast as the client reads.
///
/// The stream shares the request's deadline, so a long one needs a `#[timeout]`. If it fails or times out, the status
/// cannot change any more. Lily closes the connection, or resets the HTTP/2 stream, so that the client can tell.
///
/// ```
/// use lily::prelude::*;
///
/// async fn echo(body: BodyStream) -> Streaming {
///     Streaming::new(body).content_type("text/plain")
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Streaming {
    body: Body,
    content_type: Option<Cow<'static, str>>,
}

impl Streaming {
    /// Streams these chunks, as `application/octet-stream`.
    pub fn new<E: Into<Error>>(
        stream: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self {
        Self { body: Body::from_stream(stream), content_type: None }
    }

    /// Sets the `Content-Type`.
    pub fn content_type(mut self, content_type: impl Into<Cow<'static, str>>) -> Self {
        self.content_type = Some(content_type.into());
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Streaming {
    fn into_response(self) -> Result<Response> {
        let content_type = self.content_type.map_or(Ok(OCTETS), |text| text.parse())?;
        Ok(with_content_type(content_type, self.body))
    }
}

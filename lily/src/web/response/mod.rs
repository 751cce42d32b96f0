//! What an action can return.

mod body;
mod event;
mod json;
mod problem;
mod redirect;
mod required;
mod sse;
mod streaming;
mod trailers;
mod typed;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};

pub use body::Body;
pub use event::{EncodedEvent, Event};
pub use json::Created;
pub(crate) use problem::{Reshape, render};
pub use redirect::Redirect;
pub(crate) use required::RequiredHeaders;
pub use required::require_header;
pub use sse::{Sse, SseClosed, SseSender};
pub use streaming::Streaming;
pub use trailers::Trailers;
pub use typed::{Html, Status, WithHeaders};

use crate::error::{Error, Result};
use crate::support::probe::Probe;
use crate::web::request::spare_headers;

/// A response, as middleware sees it.
pub type Response = http::Response<Body>;

const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");
const OCTETS: HeaderValue = HeaderValue::from_static("application/octet-stream");

/// A type that an action can return.
///
/// ```
/// use lily::prelude::*;
///
/// struct Csv(String);
///
/// impl IntoResponse for Csv {
///     fn into_response(self) -> Result<Response> {
///         let response = lily::http::Response::builder().header("content-type", "text/csv");
///         Ok(response.body(self.0.into())?)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a response",
    label = "an action cannot return this",
    note = "wrap data in `Json(..)`, or return `()`, text, `Bytes`, `StatusCode`, `Created<T>`, `Redirect`, `Streaming`, `Sse` or `Response`",
    note = "a `Result` or `Option` of those will do, if its error converts into `lily::Error`; so will a type that implements `IntoResponse`",
    note = "the `T` of `Json<T>` and `Created<T>` needs `#[derive(serde::Serialize)]`"
)]
pub trait IntoResponse {
    /// Whether the response sends a file, so that its route gets `request.file_timeout`.
    const IS_FILE: bool = false;

    /// Makes the response.
    ///
    /// # Errors
    ///
    /// An error is rendered as an RFC 9457 problem response instead.
    fn into_response(self) -> Result<Response>;

    /// Adds a header, in place of any of that name that the response has itself. An error's response does not get it.
    /// A name or a value that no header can have, such as one with a line break, gives a 500.
    ///
    /// ```
    /// use lily::prelude::*;
    ///
    /// async fn page() -> WithHeaders<Json<[u8; 2]>> {
    ///     Json([1, 2]).with_header("x-total", 7).with_header("cache-control", "no-store")
    /// }
    /// ```
    fn with_header(
        self,
        name: impl TryInto<http::HeaderName, Error: Into<http::Error>>,
        value: impl TryInto<HeaderValue, Error: Into<http::Error>>,
    ) -> WithHeaders<Self>
    where
        Self: Sized,
    {
        WithHeaders::new(self).with_header(name, value)
    }
}

impl<T: IntoResponse> Probe<T> {
    /// `T::IS_FILE`, for a `T` that is a response.
    pub const IS_FILE: bool = T::IS_FILE;
}

/// The fallback item of [`Probe`] for a type that is not a response. The compile error for that comes from elsewhere.
pub trait NotAResponse {
    /// A type that is not a response sends no file.
    const IS_FILE: bool = false;
}

impl<T> NotAResponse for Probe<T> {}

#[inline]
fn with_content_type(content_type: HeaderValue, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    spare_headers::swap_with_spare(response.headers_mut());
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Response {
    fn into_response(self) -> Result<Response> {
        Ok(self)
    }
}

/// 204.
#[diagnostic::do_not_recommend]
impl IntoResponse for () {
    fn into_response(self) -> Result<Response> {
        StatusCode::NO_CONTENT.into_response()
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for StatusCode {
    fn into_response(self) -> Result<Response> {
        (self, Response::default()).into_response()
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoResponse> IntoResponse for (StatusCode, T) {
    const IS_FILE: bool = T::IS_FILE;

    fn into_response(self) -> Result<Response> {
        let mut response = self.1.into_response()?;
        *response.status_mut() = self.0;
        Ok(response)
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for String {
    fn into_response(self) -> Result<Response> {
        Ok(with_content_type(TEXT, self))
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for &'static str {
    fn into_response(self) -> Result<Response> {
        Ok(with_content_type(TEXT, self))
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Bytes {
    fn into_response(self) -> Result<Response> {
        Ok(with_content_type(OCTETS, self))
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Vec<u8> {
    fn into_response(self) -> Result<Response> {
        Ok(with_content_type(OCTETS, self))
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoResponse, E: Into<Error>> IntoResponse for Result<T, E> {
    const IS_FILE: bool = T::IS_FILE;

    fn into_response(self) -> Result<Response> {
        self.map_err(Into::into)?.into_response()
    }
}

/// `None` is a 404.
#[diagnostic::do_not_recommend]
impl<T: IntoResponse> IntoResponse for Option<T> {
    const IS_FILE: bool = T::IS_FILE;

    fn into_response(self) -> Result<Response> {
        self.ok_or_else(|| Error::from_status(StatusCode::NOT_FOUND))?.into_response()
    }
}

//! Responses that change a status or add headers, and still show their body's type to OpenAPI.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{Body, IntoResponse, Response, with_content_type};
use crate::error::Result;

const HTML: HeaderValue = HeaderValue::from_static("text/html; charset=utf-8");

/// The response `T` with the status `CODE`, which must be from 200 to 599. An error in `T` keeps its own status.
///
/// ```
/// use lily::prelude::*;
///
/// async fn enqueue() -> Status<202, Json<u64>> {
///     Status(Json(7))
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status<const CODE: u16, T = ()>(pub T);

#[diagnostic::do_not_recommend]
impl<const CODE: u16, T: IntoResponse> IntoResponse for Status<CODE, T> {
    const IS_FILE: bool = T::IS_FILE;

    fn into_response(self) -> Result<Response> {
        const { assert!(200 <= CODE && CODE <= 599, "a response's status is from 200 to 599") };
        (StatusCode::from_u16(CODE)?, self.0).into_response()
    }
}

/// The response `T` with more headers, from [`IntoResponse::with_header`].
#[derive(Debug)]
#[must_use]
pub struct WithHeaders<T> {
    inner: T,
    headers: http::Result<HeaderMap>,
}

impl<T> WithHeaders<T> {
    pub(super) fn new(inner: T) -> Self {
        Self { inner, headers: Ok(HeaderMap::new()) }
    }

    /// Adds another header. A name that is given twice is sent twice.
    pub fn with_header(
        mut self,
        name: impl TryInto<HeaderName, Error: Into<http::Error>>,
        value: impl TryInto<HeaderValue, Error: Into<http::Error>>,
    ) -> Self {
        self.headers = self.headers.and_then(|mut headers| {
            headers.try_append(
                name.try_into().map_err(Into::into)?,
                value.try_into().map_err(Into::into)?,
            )?;
            Ok(headers)
        });
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoResponse> IntoResponse for WithHeaders<T> {
    const IS_FILE: bool = T::IS_FILE;

    fn into_response(self) -> Result<Response> {
        let mut response = self.inner.into_response()?;
        response.headers_mut().extend(self.headers?);
        Ok(response)
    }
}

/// A page, sent as `text/html`. `T` is sent as it is, so make it with a template engine that escapes users' text.
///
/// ```
/// use lily::prelude::*;
///
/// async fn help() -> Html<&'static str> {
///     Html("<h1>Help</h1>")
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Html<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: Into<Body>> IntoResponse for Html<T> {
    fn into_response(self) -> Result<Response> {
        Ok(with_content_type(HTML, self.0))
    }
}

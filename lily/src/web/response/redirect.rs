//! Redirect responses, and the encoding of the `Location` header.

use http::header::LOCATION;
use http::{HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{IntoResponse, Response};
use crate::error::Result;

/// The characters to percent-encode. Browsers read a backslash as a slash, which could turn a path into another host.
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');

pub(super) fn location(target: &str) -> Result<HeaderValue> {
    Ok(utf8_percent_encode(target, NOT_IN_URLS).to_string().try_into()?)
}

/// Sends the client to another address. Characters that a URL cannot hold are percent-encoded.
///
/// ```
/// use lily::prelude::*;
///
/// async fn sign_out() -> Redirect {
///     Redirect::to("/")
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Redirect {
    status: StatusCode,
    target: String,
}

impl Redirect {
    /// 303: fetch `target` with GET, as after a form.
    pub fn to(target: impl Into<String>) -> Self {
        Self { status: StatusCode::SEE_OTHER, target: target.into() }
    }

    /// 307: repeat this request at `target`, this once.
    pub fn temporary(target: impl Into<String>) -> Self {
        Self { status: StatusCode::TEMPORARY_REDIRECT, target: target.into() }
    }

    /// 308: repeat this request at `target`, now and in future.
    pub fn permanent(target: impl Into<String>) -> Self {
        Self { status: StatusCode::PERMANENT_REDIRECT, target: target.into() }
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Redirect {
    fn into_response(self) -> Result<Response> {
        let mut response = self.status.into_response()?;
        response.headers_mut().insert(LOCATION, location(&self.target)?);
        Ok(response)
    }
}

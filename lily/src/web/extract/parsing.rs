//! What the extractors that parse a client's text have in common.

use http::StatusCode;
use http::header::CONTENT_ENCODING;

use crate::error::{Error, Result};
use crate::web::request::Request;

#[cold]
pub(super) fn unsupported(what: &str, expected: &str) -> Error {
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("The request's body must be {what}."))
        .with_field("Content-Type", format!("expected {expected}"))
}

/// The body as text, without the byte-order mark that Windows tools put first.
#[inline]
pub(super) fn as_text<'a>(body: &'a [u8], request: &Request) -> Result<&'a str> {
    match simdutf8::compat::from_utf8(body) {
        Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text)),
        Err(_) if request.headers().contains_key(CONTENT_ENCODING) => {
            let refusal = Error::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "The request's body must not be compressed.",
            );
            Err(refusal.with_field("Content-Encoding", "is not supported"))
        }
        Err(error) => {
            Err(Error::bad_request(format!("The request's body must be UTF-8: {error}.")))
        }
    }
}

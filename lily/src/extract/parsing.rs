//! What the extractors that parse a client's text have in common.

use http::StatusCode;
use http::header::CONTENT_ENCODING;

use crate::error::{Error, Result};
use crate::request::Request;

#[cold]
pub(super) fn unsupported(what: &str, expected: &str) -> Error {
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("The request's body must be {what}."))
        .with_field("Content-Type", format!("expected {expected}"))
}

/// The body as text, without the byte-order mark that Windows tools put first.
#[inline]
pub(super) fn as_text<'a>(body: &'a [u8], request: &Request) -> Result<&'a str> {
    match str::from_utf8(body) {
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

/// Names the field that serde stumbled on, if it was inside one.
pub(super) fn at_field(error: Error, path: &serde_path_to_error::Path, detail: &str) -> Error {
    let missing = missing_field(detail);
    let parent = path.iter().next().map(|_| path.to_string());
    let field = match (parent, missing) {
        (Some(parent), Some(name)) => format!("{parent}.{name}"),
        (None, Some(name)) => name.to_owned(),
        (Some(field), None) => field,
        (None, None) => String::new(),
    };
    error.with_field(shorten(&field), shorten(detail))
}

/// serde reports a missing field at its parent, and names it only in the text.
pub(super) fn missing_field(detail: &str) -> Option<&str> {
    detail.strip_prefix("missing field `")?.split('`').next()
}

/// serde quotes the input, which may be megabytes long. What it expected comes last.
pub(super) fn shorten(text: &str) -> String {
    const KEPT: usize = 120;
    if text.len() <= 2 * KEPT {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(KEPT), text.ceil_char_boundary(text.len() - KEPT));
    format!("{}…{}", &text[..head], &text[tail..])
}

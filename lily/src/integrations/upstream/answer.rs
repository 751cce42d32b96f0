//! What an upstream has answered, or why it has not.

use std::{error, fmt};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method, StatusCode};
use lily::{BoxError, Error, Result};
use serde::de::DeserializeOwned;

use super::Upstream;

/// A call as messages name it: with its path's template, and none of its values.
#[derive(Clone)]
pub(super) struct Label<'a> {
    pub(super) upstream: &'a Upstream,
    pub(super) method: Method,
    pub(super) path: &'static str,
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} at {}", self.method, self.path, self.upstream.name)
    }
}

impl Label<'_> {
    /// A 502, or with `is_timeout` a 504.
    pub(super) fn error(
        &self,
        what: impl fmt::Display,
        is_timeout: bool,
        status: Option<StatusCode>,
        source: Option<BoxError>,
    ) -> Error {
        let error = match is_timeout {
            true => {
                Error::new(StatusCode::GATEWAY_TIMEOUT, "Another service did not answer in time.")
            }
            false => Error::new(StatusCode::BAD_GATEWAY, "Another service has failed."),
        };
        error.with_cause(UpstreamError { text: format!("{self} {what}"), status, source })
    }
}

/// An upstream's whole answer.
pub struct Answer<'a> {
    pub(super) label: Label<'a>,
    pub(super) response: http::Response<Bytes>,
}

impl Answer<'_> {
    /// Its status: a success, or one that the call [accepts](super::Call::accept).
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Its headers.
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Its body.
    pub fn bytes(&self) -> &Bytes {
        self.response.body()
    }

    /// Its body as text.
    ///
    /// # Errors
    /// 502 if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        let text = str::from_utf8(self.bytes()).map_err(|_| {
            let is_encoded = self.headers().contains_key(CONTENT_ENCODING);
            self.unreadable(if is_encoded { "has a `Content-Encoding`" } else { "is not UTF-8" })
        })?;
        Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
    }

    /// Its body as JSON.
    ///
    /// # Errors
    /// 502 if it is not a `T`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.text()?).map_err(|error| {
            // A missing field's name is the program's own. Any other quote is the upstream's data.
            let (text, line, column) = (error.to_string(), error.line(), error.column());
            let marks: &[char] =
                if text.starts_with("missing field") { &[] } else { &['"', '`', '\''] };
            let text = text
                .split(marks)
                .next()
                .unwrap_or_default()
                .split(" at line ")
                .next()
                .unwrap_or_default()
                .trim();
            self.unreadable(format_args!(
                "is not the JSON that was expected, at line {line} and column {column}: {text}"
            ))
        })
    }

    fn unreadable(&self, why: impl fmt::Display) -> Error {
        self.label.error(format_args!("gave a body that {why}"), false, Some(self.status()), None)
    }
}

impl fmt::Debug for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("status", &self.status()).finish_non_exhaustive()
    }
}

/// The cause of a call's 502 or 504. Find it with `error.downcast_ref()`.
#[derive(Debug)]
pub struct UpstreamError {
    text: String,
    status: Option<StatusCode>,
    source: Option<BoxError>,
}

impl UpstreamError {
    /// The upstream's own status, if it has answered. If not, the call may still have had its effect.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }
}

impl fmt::Display for UpstreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl error::Error for UpstreamError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

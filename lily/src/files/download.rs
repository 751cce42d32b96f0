use std::path::{Path, PathBuf};

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::send::off_the_workers;
use crate::error::Result;
use crate::response::{Body, IntoResponse, Response};

const NOT_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// One file as a response, with ranges and conditional requests. One that is absent is a 404.
///
/// An action whose return type names it gets `request.file_timeout`. The path is sent as it is given, so
/// never build it from a client's text; a [`Folder`](super::Folder) does that safely.
///
/// ```
/// use lily::prelude::*;
///
/// async fn invoice(id: u64) -> Download {
///     Download::new(format!("invoices/{id}.pdf")).save_as(format!("Invoice {id}.pdf"))
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Download {
    path: PathBuf,
    name: Option<String>,
}

impl Download {
    /// Sends this file for the browser to show, with the media type that its extension suggests.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), name: None }
    }

    /// Makes the browser save it under this name, which then also decides its media type.
    pub fn save_as(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Download {
    const IS_FILE: bool = true;

    fn into_response(self) -> Result<Response> {
        let disposition = self.name.as_deref().map(attachment).transpose()?;
        let mut response = Response::new(Body::deferred(move |request| {
            Box::pin(off_the_workers(request, move |asked| {
                asked.send(&self.path, self.name.as_ref().map_or(&self.path, Path::new))
            }))
        }));
        let headers = response.headers_mut();
        headers.extend(disposition.map(|value| (CONTENT_DISPOSITION, value)));
        // It came through an action, so it may be one user's.
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
        Ok(response)
    }
}

/// The name twice: exactly, and in plain ASCII for clients that know no better.
fn attachment(name: &str) -> Result<HeaderValue> {
    let plain = name.replace(|c: char| !(c.is_ascii_alphanumeric() || " .-_()".contains(c)), "_");
    Ok(format!(
        "attachment; filename=\"{plain}\"; filename*=UTF-8''{}",
        utf8_percent_encode(name, NOT_IN_NAMES)
    )
    .try_into()?)
}

#[cfg(feature = "openapi")]
impl crate::openapi::Output for Download {
    fn describe(operation: &mut crate::openapi::Operation<'_>) {
        crate::response::Streaming::describe(operation);
        operation
            .response(206, "The range that was asked for.", Some(("*/*", serde_json::json!({}))))
            .response(304, "The client's copy is current.", None);
    }
}

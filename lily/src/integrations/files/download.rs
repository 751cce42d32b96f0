//! A response that sends one file which an action has chosen.

use std::path::{Component, Path, PathBuf};

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use lily::integration::require_header;
use lily::{Body, IntoResponse, Response, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::send::{no_such_file, run_blocking};

const NOT_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// One file as a response, with ranges and conditional requests. A missing file gives 404.
///
/// A browser shows the file in a sandbox, where no script runs, unless it is a PDF, a raster image, audio or video. A
/// path with `..` after a name, such as `invoices/../../secret`, gives 404. But the path may be absolute or start with
/// `..`, so it must not begin with text from a client.
///
/// An action whose return type names `Download` has `request.file_timeout` as its timeout.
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
    allows_scripts: bool,
}

impl Download {
    /// Sends this file for the browser to show, with the media type that its extension suggests.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), name: None, allows_scripts: false }
    }

    /// Makes the browser save it under this name, which then also decides its media type.
    pub fn save_as(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Omits the `Content-Security-Policy: sandbox` header. Use this only for the application's own pages.
    pub fn allow_scripts(mut self) -> Self {
        self.allows_scripts = true;
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoResponse for Download {
    const IS_FILE: bool = true;

    fn into_response(self) -> Result<Response> {
        let disposition = self.name.as_deref().map(attachment).transpose()?;
        if climbs_back(&self.path) {
            return Err(no_such_file().with_cause("the path of a download has `..` after a name"));
        }
        let mut response = Response::new(Body::deferred(move |request, own_headers| {
            let own_type = own_headers.get(CONTENT_TYPE).cloned();
            Box::pin(run_blocking(request, move |asked| {
                let name = self.name.as_ref().map_or(&*self.path, Path::new);
                let mut response = asked.send(&self.path, name)?;
                let media_type = own_type.as_ref().or(response.headers().get(CONTENT_TYPE));
                if !self.allows_scripts && !media_type.is_some_and(is_passive) {
                    // Browsers enforce it together with any policy of the app's.
                    let sandbox = HeaderValue::from_static("sandbox");
                    require_header(&mut response, CONTENT_SECURITY_POLICY, sandbox);
                }
                Ok(response)
            }))
        }));
        let headers = response.headers_mut();
        headers.extend(disposition.map(|value| (CONTENT_DISPOSITION, value)));
        // `private`, because a file that an action chose may belong to one user.
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
        Ok(response)
    }
}

fn climbs_back(path: &Path) -> bool {
    let mut below = path.components().skip_while(|part| !matches!(part, Component::Normal(_)));
    below.any(|part| part == Component::ParentDir)
}

/// Whether a browser shows this type in a viewer of its own, which runs no script under the app's origin,
/// and which a sandbox can break.
fn is_passive(media_type: &HeaderValue) -> bool {
    let media_type = media_type.to_str().unwrap_or_default().to_ascii_lowercase();
    let essence = media_type.split(';').next().unwrap_or_default().trim();
    let is_media = ["image/", "audio/", "video/"].iter().any(|top| essence.starts_with(top));
    // Of a list of types, a browser takes the last.
    !media_type.contains(',')
        && (essence == "application/pdf" || is_media && !essence.contains("xml"))
}

/// A `Content-Disposition` with the name twice: percent-encoded, and in plain ASCII for clients without `filename*`.
fn attachment(name: &str) -> Result<HeaderValue> {
    let plain = name.replace(|c: char| !(c.is_ascii_alphanumeric() || " .-_()".contains(c)), "_");
    Ok(format!(
        "attachment; filename=\"{plain}\"; filename*=UTF-8''{}",
        utf8_percent_encode(name, NOT_IN_NAMES)
    )
    .try_into()?)
}

impl lily::openapi::Output for Download {
    fn describe(operation: &mut lily::openapi::Operation<'_>) {
        operation
            .response(200, "Success.", Some(("*/*", serde_json::json!({}))))
            .response(206, "The range that was asked for.", Some(("*/*", serde_json::json!({}))))
            .response(304, "The client's copy is current.", None);
    }
}

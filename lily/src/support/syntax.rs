//! Small parsers for HTTP headers, request targets and route templates that several layers use.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Uri};

/// The media type without its parameters, in the sender's letter case. It is empty if there is none.
pub(crate) fn media_type(headers: &HeaderMap) -> &str {
    let header = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let essence = header.split(|byte| *byte == b';').next().unwrap_or_default();
    str::from_utf8(essence.trim_ascii()).unwrap_or_default()
}

/// Whether `Content-Type` is exactly `media_type`. This is the common case, and needs no parsing.
#[inline]
pub(crate) fn content_type_equals(headers: &HeaderMap, media_type: &str) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value == media_type)
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// The items of a comma-separated header, over all of its lines.
pub(crate) fn items(headers: &HeaderMap, name: http::HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().map(|line| line.to_str().unwrap_or("?"));
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// The names of a route's parameters, from the left.
pub(crate) fn parameter_names(template: &str) -> impl Iterator<Item = &str> {
    let parameters =
        template.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    parameters.map(|name| name.trim_start_matches('*'))
}

/// `uri` with its path replaced and its query kept. `None` if the result is too long for a `Uri`.
#[cold]
pub(crate) fn with_path(uri: &Uri, path: &str) -> Option<Uri> {
    let target = uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.try_into().ok()?);
    Uri::from_parts(parts).ok()
}

/// Cuts the middle out of a message that quotes a client's text, which may be megabytes long.
pub(crate) fn shorten(text: &str) -> String {
    const KEPT: usize = 120;
    if text.len() <= 2 * KEPT {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(KEPT), text.ceil_char_boundary(text.len() - KEPT));
    format!("{}…{}", &text[..head], &text[tail..])
}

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
    template.split('/').filter_map(split_parameter).map(|(name, _)| name.trim_start_matches('*'))
}

/// What stands in the braces of a template's segment, and the literal after them.
pub(crate) fn split_parameter(segment: &str) -> Option<(&str, &str)> {
    segment.strip_prefix('{')?.split_once('}')
}

/// Whether `path` has only literal segments that need no escapes.
pub(crate) fn is_plain_path(path: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    path.starts_with('/')
        && path.chars().all(is_allowed)
        && !path.contains("//")
        && !has_dot_segment(path)
}

/// Whether decoded text has a `.` or `..` between slashes of either kind.
pub(crate) fn has_dot_segment(text: &str) -> bool {
    text.split(['/', '\\']).any(|segment| matches!(segment, "." | ".."))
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

/// Whether an `X-Request-Id` is short and has only safe characters.
pub(crate) fn is_request_id(id: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=/+|".contains(byte);
    (1..=128).contains(&id.len()) && id.iter().all(is_plain)
}

/// A whole number that has nothing but digits, not even a sign.
pub(crate) fn digits(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

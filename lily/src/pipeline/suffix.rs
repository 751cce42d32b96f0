//! The checks for a route in which a literal follows a parameter, such as `/{id}.json`.

use percent_encoding::percent_decode_str;

use super::path::encode_template;
use crate::error::{Error, Result};
use crate::support::syntax::{has_dot_segment, split_parameter};
use crate::web::request::Parameters;

/// Each such literal of `template`, with the index of its segment.
pub(super) fn suffixes(template: &str) -> impl Iterator<Item = (usize, &str)> {
    let segments = template.split('/').enumerate();
    let suffixes =
        segments.filter_map(|(index, segment)| Some((index, split_parameter(segment)?.1)));
    suffixes.filter(|(_, suffix)| !suffix.is_empty())
}

/// How specific each segment of `template` is. A literal beats a longer suffix, which beats a shorter one, a plain
/// parameter, and last a `{*rest}`.
pub(super) fn ranks(template: &str) -> impl Iterator<Item = usize> {
    template.split('/').map(|segment| match split_parameter(segment) {
        None => usize::MAX,
        Some((name, _)) if name.starts_with('*') => 0,
        Some((_, suffix)) => 1 + suffix.len(),
    })
}

/// Checks a request that has matched `template`. Its path was `sent`, and is `normalized` to match.
#[cold]
pub(super) fn check(
    template: &str,
    sent: &str,
    normalized: &str,
    parameters: &Parameters,
) -> Result<()> {
    // `/...json` has no dot segment, but under `/{id}.json` its parameter is one.
    let mut values =
        parameters.iter().map(|place| &normalized[place.start as usize..place.end as usize]);
    if values.any(|value| has_dot_segment(&percent_decode_str(value).decode_utf8_lossy())) {
        return Err(Error::bad_request("The path has a `.` or `..` segment."));
    }
    // A client escapes the `:` of the id `7:cancel` to say that it is data, so that must not cancel order 7.
    let is_literal = |(index, suffix): (usize, &str)| {
        let segment = encode_template(sent.split('/').nth(index).unwrap_or_default());
        segment.to_ascii_uppercase().ends_with(&encode_template(suffix).to_ascii_uppercase())
    };
    if sent == normalized || suffixes(template).all(is_literal) {
        return Ok(());
    }
    Err(Error::bad_request("The path is ambiguous: the literal after a parameter is escaped."))
}

//! Headers that a response keeps whatever its middleware sets.

use http::{Extensions, HeaderName, HeaderValue};

use super::Response;

/// Gives `response` a header that Lily appends after all middleware has run, so that a middleware which sets the same
/// header does not overwrite it. It travels in the response's extensions.
pub fn require_header(response: &mut Response, name: HeaderName, value: HeaderValue) {
    response.extensions_mut().get_or_insert_default::<RequiredHeaders>().0.push((name, value));
}

#[derive(Clone, Default)]
pub(crate) struct RequiredHeaders(Vec<(HeaderName, HeaderValue)>);

impl RequiredHeaders {
    pub(crate) fn take(extensions: &mut Extensions) -> Vec<(HeaderName, HeaderValue)> {
        extensions.remove::<Self>().unwrap_or_default().0
    }
}

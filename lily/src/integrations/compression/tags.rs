//! The entity tags of compressed responses.
//!
//! A strong tag stands for exact bytes, so `"v1"` is sent as `"v1~gzip"`. A weak tag would be simpler, but
//! never passes `If-Match`. The application sees only its own tags.

use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue};
use lily::{Request, Result};

use super::CODINGS;

/// The client's `If-None-Match` as it was sent: the tags of the copies that it holds.
pub(super) struct Held(String);

impl Held {
    /// Whether the copy that a 304 confirms is in this coding, or `None` if the client did not name it.
    pub(super) fn is_in(&self, coding: &str, response: &HeaderMap) -> Option<bool> {
        let plain = response.get(ETAG)?.to_str().ok()?;
        let is_marked = self.0.contains(&marked(plain, coding)?);
        (is_marked || self.0.contains(plain)).then_some(is_marked)
    }
}

/// Adds the coding to a response's tag, if that is strong.
pub(super) fn mark(response: &mut HeaderMap, coding: &str) -> Result<()> {
    if let Some(tag) = response.get(ETAG).and_then(|tag| marked(tag.to_str().ok()?, coding)) {
        response.insert(ETAG, tag.try_into()?);
    }
    Ok(())
}

fn marked(tag: &str, coding: &str) -> Option<String> {
    let opaque = tag.strip_prefix('"')?.strip_suffix('"')?;
    Some(format!("\"{opaque}~{coding}\""))
}

/// Turns the tags in a request's conditions back into the application's. `coding` is that of its response.
pub(super) fn restore(request: &mut Request, coding: Option<&str>) -> Result<Held> {
    // A copy in another coding is of no use to this request, so it must not lead to a 304.
    let usable = if request.method().is_safe() { coding.as_slice() } else { &CODINGS };
    let mut held = String::new();
    for (name, codings) in [(IF_MATCH, &CODINGS[..]), (IF_NONE_MATCH, usable)] {
        let lines = request.headers().get_all(&name).iter().map(HeaderValue::to_str);
        let Ok(lines) = lines.collect::<Result<Vec<_>, _>>() else { continue };
        let sent = lines.join(", ");
        if sent.contains('~') {
            let unmark = |tags: String, coding| tags.replace(&format!("~{coding}\""), "\"");
            let restored = codings.iter().fold(sent.clone(), unmark);
            request.headers_mut().insert(&name, restored.try_into()?);
        }
        if name == IF_NONE_MATCH {
            held = sent;
        }
    }
    Ok(Held(held))
}

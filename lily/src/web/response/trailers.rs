//! The headers that follow a streamed body.

use std::sync::{Arc, Mutex};

use http::HeaderMap;

use super::Response;
use crate::support::sync::lock;

/// A handle through which a response's stream sets its trailers, before it ends.
///
/// They are sent on HTTP/2. On HTTP/1.1 only those are that the response's `Trailer` header names, and only to a client
/// that has sent `TE: trailers`. A body that is not a stream has none.
///
/// ```
/// use lily::http::HeaderMap;
/// use lily::integration::Trailers;
///
/// let mut response = lily::Response::default();
/// let trailers = Trailers::of(&mut response);
/// trailers.set(HeaderMap::new());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Trailers(Arc<Mutex<Option<HeaderMap>>>);

impl Trailers {
    /// The trailers of `response`. They are one of its extensions, so they stay if a middleware wraps its body.
    pub fn of(response: &mut Response) -> Self {
        response.extensions_mut().get_or_insert_default::<Self>().clone()
    }

    /// Adds these trailers, in place of any with the same names.
    pub fn set(&self, trailers: HeaderMap) {
        lock(&self.0).get_or_insert_default().extend(trailers);
    }

    /// Removes the trailers that were set, and gives them.
    pub fn take(&self) -> Option<HeaderMap> {
        lock(&self.0).take()
    }
}

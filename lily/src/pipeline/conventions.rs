//! What a protocol on top of HTTP, such as gRPC, may change about a request's deadline and its response.

use std::time::Duration;

use http::{HeaderMap, HeaderName};

use crate::support::syntax::digits;
use crate::web::request::Request;
use crate::web::response::Response;

/// The header in which a caller says how many milliseconds it will wait. See `request.accept_deadline`.
pub const TIMEOUT_HEADER: HeaderName = HeaderName::from_static("x-request-timeout-ms");

/// The rules of a protocol that a [`Handler`](super::Handler) speaks on top of HTTP. They also hold for a request that
/// never reaches the handler, because a guard or a limit refuses it.
///
/// The methods run outside the request's supervision, so they must neither block nor panic.
#[allow(unused_variables)]
pub trait Conventions: Sync {
    /// How long the caller will wait. It shortens the request's deadline, and never lengthens it.
    fn timeout(&self, request: &Request) -> Option<Duration> {
        None
    }

    /// Whether the client's leaving cancels this request, whatever its method.
    fn cancels_on_disconnect(&self, request: &Request) -> bool {
        false
    }

    /// Rewrites the response as it leaves. Middleware, the log and observers see it as it was before.
    fn finish(&self, request: &Request, response: &mut Response) {}
}

/// A value that is no whole number is ignored, which leaves the app's own deadline.
pub(super) fn callers_timeout(headers: &HeaderMap) -> Option<Duration> {
    digits(headers.get(TIMEOUT_HEADER)?.as_bytes()).map(Duration::from_millis)
}

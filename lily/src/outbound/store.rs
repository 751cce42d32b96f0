//! What the three stores have in common.

use crate::error::{BoxError, Error, Result};
use crate::settings::Secret;

pub(crate) const fn readiness() -> bool {
    true
}

/// Refuses a URL whose password a parser would split, and then quote as a host or an option.
pub(crate) fn unambiguous<'a>(key: &str, url: &'a Secret) -> Result<&'a str> {
    let url = url.expose().trim();
    let Some((_, rest)) = url.split_once("://") else {
        return Err(Error::internal(format!("`{key}` is not a URL")));
    };
    match rest.rsplit_once('@') {
        Some((credentials, _)) if credentials.contains(['@', '/', '?', '#']) => {
            Err(Error::internal(format!(
                "`{key}` is ambiguous: in a password write `@` as %40, `/` as %2F, `?` as %3F and `#` as %23"
            )))
        }
        _ => Ok(url),
    }
}

/// 503, with a private cause that names the server.
pub(crate) fn unreachable(server: &str, cause: impl Into<BoxError>) -> Error {
    let cause = format!("cannot connect to {server}: {}", Error::internal(cause));
    Error::from_status(http::StatusCode::SERVICE_UNAVAILABLE).with_cause(cause)
}

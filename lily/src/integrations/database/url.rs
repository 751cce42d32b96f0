//! A server's URL, and the failure to reach it.

use lily::{BoxError, Error, Result, Secret};

/// The text of the setting `key`, which is a URL.
///
/// # Errors
/// If a parser would split its password, and then quote the rest as a host or an option.
pub fn unambiguous<'a>(key: &str, url: &'a Secret) -> Result<&'a str> {
    let url = url.expose().trim();
    let Some((_, rest)) = url.split_once("://") else {
        return Err(Error::internal(format!("`{key}` is not a URL")));
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let hosts = authority.split_once('@').map_or(authority, |(_, hosts)| hosts);
    // An `@` may stand in an option's value, unless what follows it looks like the real host and path.
    let is_in_value = |option: &str| {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let after = value.split_once('@').map_or("", |(_, after)| after);
        !(name.contains('@') || path.is_empty() && hosts.contains(':') && after.contains('/'))
    };
    let has_ports =
        hosts.split(',').all(|host| split_port(host).1.bytes().all(|b| b.is_ascii_digit()));
    if hosts.contains('@')
        || path.contains('@')
        || query.contains('@') && !(has_ports && query.split('&').all(is_in_value))
    {
        return Err(Error::internal(format!(
            "`{key}` is ambiguous: in a password write `@` as %40, `/` as %2F, `?` as %3F and `#` as %23"
        )));
    }
    Ok(url)
}

/// Splits `host:port` or `[address]:port`. The port is empty if there is none.
pub fn split_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|address| address.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

/// 503, with a private cause that names the server.
pub fn unreachable(server: &str, cause: impl Into<BoxError>) -> Error {
    let cause = format!("cannot connect to {server}: {}", Error::internal(cause));
    Error::from_status(http::StatusCode::SERVICE_UNAVAILABLE).with_cause(cause)
}

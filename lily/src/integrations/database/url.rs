//! Checks and splits a server's URL, and builds the error for a server that cannot be reached.

use lily::{BoxError, Error, Result, Secret};

/// Returns the trimmed text of `url`, after checking that it parses in only one way. Errors name the setting `key`.
///
/// # Errors
/// If the text has no `://`, or its password seems to hold an unescaped `@`, `/`, `?` or `#`. A parser would split such
/// a password, and could quote the rest in an error as a host or an option.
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
        None if address.parse::<std::net::Ipv6Addr>().is_ok() => (address, ""),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

/// A 503 error. Its cause names the server, and is not shown to the client.
pub fn unreachable(server: &str, cause: impl Into<BoxError>) -> Error {
    let cause = format!("cannot connect to {server}: {}", Error::internal(cause));
    Error::from_status(http::StatusCode::SERVICE_UNAVAILABLE).with_cause(cause)
}

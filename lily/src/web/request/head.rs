//! Normalizes the request head, so that it looks the same to the application on HTTP/1.1 and HTTP/2.

use http::header::{COOKIE, HOST};
use http::{HeaderMap, HeaderValue, Uri, Version};

use super::Request;
use crate::support::address::{Origin, split_authority};

/// The last valid `Host` value on a connection. Nearly every request repeats it, and then needs no validation.
pub(crate) type CheckedHost = smallvec::SmallVec<[u8; 32]>;

impl Request {
    /// Leaves the host in one valid `Host` header, only the path and query in the target, and all cookies in one
    /// header. The error says what is wrong with the host.
    #[inline]
    pub(crate) fn normalize_head(&mut self, checked: &mut CheckedHost) -> Result<(), &'static str> {
        if self.uri.authority().is_some() {
            self.move_authority()?;
        }
        if self.version == Version::HTTP_2 {
            join_cookies(&mut self.headers);
        }
        match hosts(&self.headers) {
            (Some(host), None) if !host.is_empty() && host.as_bytes() == &checked[..] => Ok(()),
            (Some(host), None) if split_authority(host.as_bytes()).is_some() => {
                *checked = CheckedHost::from_slice(host.as_bytes());
                Ok(())
            }
            (Some(_), None) => Err("is malformed"),
            (Some(_), Some(_)) => Err("is given twice"),
            (None, _) if self.version == Version::HTTP_10 => Ok(()),
            (None, _) => Err("is missing"),
        }
    }

    fn move_authority(&mut self) -> Result<(), &'static str> {
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        let scheme = self.uri.scheme_str().unwrap_or("https");
        let differs = |host: &HeaderValue| {
            let origin = |authority| Origin::new(scheme, authority);
            host.to_str().ok().and_then(origin) != origin(authority)
        };
        // On HTTP/1.1 the target's host wins, and on HTTP/2 the two must agree.
        if self.version == Version::HTTP_2 && self.headers.get_all(HOST).iter().any(differs) {
            return Err("is not the request's authority");
        }
        self.headers.insert(HOST, HeaderValue::from_str(authority).map_err(|_| "is malformed")?);
        if let Some(target) = self.uri.path_and_query() {
            self.uri = Uri::from(target.clone());
        }
        Ok(())
    }
}

/// The first two `Host` headers.
#[inline]
fn hosts(headers: &HeaderMap) -> (Option<&HeaderValue>, Option<&HeaderValue>) {
    // Fast path without a lookup: nearly every client sends `Host` first, and repeats no header.
    match headers.iter().next() {
        Some((&HOST, host)) if headers.len() == headers.keys_len() => (Some(host), None),
        _ => {
            let mut hosts = headers.get_all(HOST).iter();
            (hosts.next(), hosts.next())
        }
    }
}

/// Joins all `Cookie` headers into one. HTTP/2 clients send each cookie as a field of its own, which compresses better.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(COOKIE);
    if cookies.iter().nth(1).is_none() {
        return;
    }
    let joined = cookies.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
    if let Ok(mut joined) = HeaderValue::try_from(joined) {
        joined.set_sensitive(true);
        headers.insert(COOKIE, joined);
    }
}

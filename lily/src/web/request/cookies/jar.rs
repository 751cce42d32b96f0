//! The cookie jar of one request.

use cookie::Cookie;
use http::HeaderMap;
use http::header::COOKIE;

/// The cookies that came with a request, and the changes to them.
///
/// The `cookie` crate's jar keeps one cookie for each name. This jar keeps one for each name, path and domain, as a
/// browser does.
pub(super) struct Jar {
    /// In the client's order, which puts the longest path first.
    received: Vec<Cookie<'static>>,
    removed: Vec<Cookie<'static>>,
    set: Vec<Cookie<'static>>,
}

impl Jar {
    pub(super) fn parse(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(COOKIE).iter();
        let received = lines
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
            .filter_map(|pair| Cookie::parse_encoded(str::from_utf8(pair).ok()?.to_owned()).ok());
        Self { received: received.collect(), removed: Vec::new(), set: Vec::new() }
    }

    /// The values under a name: those that were set, the latest first, and then those that were received.
    pub(super) fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let cookies = self.set.iter().rev().chain(&self.received);
        cookies.filter(move |cookie| cookie.name() == name).map(Cookie::value)
    }

    pub(super) fn set(&mut self, cookie: Cookie<'static>) {
        self.forget(&cookie);
        self.set.push(cookie);
    }

    pub(super) fn remove(&mut self, mut cookie: Cookie<'static>) {
        self.forget(&cookie);
        cookie.make_removal();
        self.removed.push(cookie);
    }

    /// The cookies to send. Removals come first, so that a client which treats a removed cookie and a new one as the
    /// same cookie keeps the new one.
    pub(super) fn changes(&self) -> impl Iterator<Item = &Cookie<'static>> {
        self.removed.iter().chain(&self.set)
    }

    fn forget(&mut self, cookie: &Cookie<'_>) {
        // A request does not say which path or domain a cookie has, so received cookies are matched by name alone.
        self.received.retain(|received| received.name() != cookie.name());
        self.removed.retain(|earlier| !is_same(earlier, cookie));
        self.set.retain(|earlier| !is_same(earlier, cookie));
    }
}

fn is_same(one: &Cookie<'_>, other: &Cookie<'_>) -> bool {
    let is_partitioned = |cookie: &Cookie<'_>| cookie.partitioned() == Some(true);
    (one.name(), one.path()) == (other.name(), other.path())
        && one.domain().unwrap_or_default().eq_ignore_ascii_case(other.domain().unwrap_or_default())
        && is_partitioned(one) == is_partitioned(other)
}

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use cookie::{Cookie, CookieJar, Key, SameSite};
use http::header::{COOKIE, SET_COOKIE, UPGRADE};
use http::{HeaderMap, HeaderValue};
use serde::de::{Deserialize, Deserializer, Error as _};

use super::Request;
use crate::container::{Component, Registration};
use crate::error::{Error, Location, Result};
use crate::sync::lock;

/// The request's cookies, and those that its response is to set. Clones share them.
///
/// Taking them protects the route from cross-site request forgery: a request that may change something
/// gets 403 if [another site's page sent it](Request::is_cross_site).
///
/// ```
/// use lily::prelude::*;
///
/// async fn toggle_theme(cookies: Cookies) {
///     let is_dark = cookies.get("theme").as_deref() == Some("dark");
///     cookies.set(("theme", if is_dark { "light" } else { "dark" }));
/// }
/// ```
#[derive(Clone)]
pub struct Cookies(Arc<Mutex<CookieJar>>);

impl Request {
    /// The cookies, for a guard or a middleware. It refuses a forged request, as [`Cookies`] does.
    pub fn cookies(&mut self) -> Result<Cookies> {
        let may_change = !self.method.is_safe() || self.headers.contains_key(UPGRADE);
        if may_change && self.is_cross_site() {
            return Err(Error::forbidden("Another site may not send this request.")
                .with_field("Origin", "is not trusted"));
        }
        Ok(self.cookies_from_any_site())
    }

    /// The cookies, with no check for forgery: for a route that another site posts to on purpose, such as a
    /// sign-in callback, and that checks a token of its own.
    pub fn cookies_from_any_site(&mut self) -> Cookies {
        self.cookies.get_or_insert_with(|| Cookies::parse(&self.headers)).clone()
    }

    /// Adds a `Set-Cookie` for each cookie that was set or removed.
    pub(crate) fn write_cookies(&self, response: &mut HeaderMap) -> Result<()> {
        let Some(Cookies(jar)) = &self.cookies else { return Ok(()) };
        for cookie in lock(jar).delta() {
            // The name and the value are percent-encoded, but these two cannot be.
            if cookie.path().into_iter().chain(cookie.domain()).any(|text| text.contains(';')) {
                return Err(Error::internal("a cookie's path or domain holds a `;`"));
            }
            let mut line = HeaderValue::try_from(cookie.encoded().to_string())?;
            line.set_sensitive(true);
            response.append(SET_COOKIE, line);
        }
        Ok(())
    }
}

impl Cookies {
    fn parse(headers: &HeaderMap) -> Self {
        let pairs = headers
            .get_all(COOKIE)
            .iter()
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let cookies = pairs
            .filter_map(|pair| Cookie::parse_encoded(str::from_utf8(pair).ok()?.to_owned()).ok());
        let mut jar = CookieJar::new();
        // Backwards, so that of two with one name the first wins: a browser puts the longest path first.
        cookies.collect::<Vec<_>>().into_iter().rev().for_each(|cookie| jar.add_original(cookie));
        Self(Arc::new(Mutex::new(jar)))
    }

    /// The value of a cookie.
    pub fn get(&self, name: &str) -> Option<String> {
        lock(&self.0).get(name).map(|cookie| cookie.value().to_owned())
    }

    /// Sets a cookie: a pair of name and value, or a built [`Cookie`]. Unless it says otherwise, it is
    /// `HttpOnly`, `Secure`, `SameSite=Lax` and `Path=/`.
    pub fn set(&self, cookie: impl Into<Cookie<'static>>) {
        lock(&self.0).add(with_safe_flags(cookie.into()));
    }

    /// Removes a cookie, by its name, or as a [`Cookie`] with the path and domain that it was set with.
    pub fn remove(&self, cookie: impl Into<Cookie<'static>>) {
        let (cookie, mut jar) = (with_safe_flags(cookie.into()), lock(&self.0));
        // The jar removes only what it has seen, and a browser may hold more than it sent to this path.
        jar.add_original(cookie.clone());
        jar.remove(cookie);
    }

    /// The cookies that a client can read but not change.
    pub fn signed(&self, key: &Arc<CookieKey>) -> SecuredCookies {
        SecuredCookies { cookies: self.clone(), key: Arc::clone(key), is_private: false }
    }

    /// The cookies that a client can neither read nor change.
    pub fn private(&self, key: &Arc<CookieKey>) -> SecuredCookies {
        SecuredCookies { cookies: self.clone(), key: Arc::clone(key), is_private: true }
    }
}

fn with_safe_flags(mut cookie: Cookie<'static>) -> Cookie<'static> {
    cookie.set_http_only(cookie.http_only().unwrap_or(true));
    cookie.set_secure(cookie.secure().unwrap_or(true));
    cookie.set_same_site(cookie.same_site().unwrap_or(SameSite::Lax));
    if cookie.path().is_none() {
        cookie.set_path("/");
    }
    cookie
}

/// Shows no cookie, since any may be a credential.
impl fmt::Debug for Cookies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cookies").finish_non_exhaustive()
    }
}

/// Cookies that are signed, or encrypted too. One that was tampered with counts as absent.
#[derive(Clone, Debug)]
pub struct SecuredCookies {
    cookies: Cookies,
    key: Arc<CookieKey>,
    is_private: bool,
}

impl SecuredCookies {
    /// The value of a cookie, if it is genuine.
    pub fn get(&self, name: &str) -> Option<String> {
        let (jar, key) = (lock(&self.cookies.0), self.key.for_cookie(name));
        let cookie =
            if self.is_private { jar.private(&key).get(name) } else { jar.signed(&key).get(name) };
        cookie.map(|cookie| cookie.value().to_owned())
    }

    /// Sets a cookie, as [`Cookies::set`] does.
    pub fn set(&self, cookie: impl Into<Cookie<'static>>) {
        let cookie = with_safe_flags(cookie.into());
        let (mut jar, key) = (lock(&self.cookies.0), self.key.for_cookie(cookie.name()));
        if self.is_private {
            jar.private_mut(&key).add(cookie)
        } else {
            jar.signed_mut(&key).add(cookie)
        }
    }

    /// Removes a cookie, as [`Cookies::remove`] does.
    pub fn remove(&self, cookie: impl Into<Cookie<'static>>) {
        self.cookies.remove(cookie);
    }
}

/// The secret behind signed and private cookies: `cookies.secret` in the configuration, unless the builder
/// is given an instance. It is injected as `Arc<CookieKey>`.
pub struct CookieKey(Vec<u8>);

inventory::submit! {
    Registration(|| Component::config::<CookieKey>("cookies", Location::here()))
}

impl CookieKey {
    /// A key from a random secret of at least 32 bytes.
    pub fn new(secret: impl Into<Vec<u8>>) -> Result<Self> {
        let secret = secret.into();
        if secret.len() < 32 {
            Err(Error::internal("expected a random `secret` of at least 32 bytes"))
        } else {
            Ok(Self(secret))
        }
    }

    /// A signature covers only the value, so each name has its own key, or values could be swapped.
    fn for_cookie(&self, name: &str) -> Key {
        Key::derive_from(&[&self.0, &b"\0"[..], name.as_bytes()].concat())
    }
}

impl<'de> Deserialize<'de> for CookieKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = BTreeMap::<String, String>::deserialize(deserializer)?;
        let secret = table.remove("secret");
        if let Some(unknown) = table.keys().next() {
            return Err(D::Error::unknown_field(unknown, &["secret"]));
        }
        Self::new(secret.ok_or_else(|| D::Error::missing_field("secret"))?)
            .map_err(D::Error::custom)
    }
}

impl fmt::Debug for CookieKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CookieKey").finish_non_exhaustive()
    }
}

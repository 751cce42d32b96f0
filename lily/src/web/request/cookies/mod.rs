//! Reads a request's cookies, sets those of its response, and refuses cross-site requests that use them.

mod jar;
mod secured;

use std::fmt;
use std::sync::{Arc, Mutex};

use cookie::{Cookie, SameSite};
use http::header::{SET_COOKIE, UPGRADE};
use http::{HeaderMap, HeaderValue};

use self::jar::Jar;
pub use self::secured::{CookieKey, SecuredCookies};
use super::Request;
use crate::error::{Error, Result};
use crate::support::sync::lock;

/// The request's cookies, and those that its response is to set. Clones share them.
///
/// Extracting them protects the route from cross-site request forgery: a request with an unsafe method, such as POST,
/// or with an `Upgrade` header gets 403 if [another site's page sent it](Request::is_cross_site).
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
pub struct Cookies(Arc<Mutex<Jar>>);

impl Request {
    /// The cookies, for a guard or a middleware, with the same check for cross-site request forgery as [`Cookies`].
    ///
    /// # Errors
    ///
    /// 403 if the request [is cross-site](Request::is_cross_site), and has an unsafe method or an `Upgrade` header.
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
        for cookie in lock(jar).changes() {
            let mut line = HeaderValue::try_from(cookie.encoded().to_string())?;
            line.set_sensitive(true);
            response.append(SET_COOKIE, line);
        }
        Ok(())
    }
}

impl Cookies {
    fn parse(headers: &HeaderMap) -> Self {
        Self(Arc::new(Mutex::new(Jar::parse(headers))))
    }

    /// The value of a cookie.
    pub fn get(&self, name: &str) -> Option<String> {
        lock(&self.0).values(name).next().map(str::to_owned)
    }

    /// Sets a cookie: a pair of name and value, or a built [`Cookie`]. Attributes that the cookie leaves unset default
    /// to `HttpOnly`, `Secure`, `SameSite=Lax` and `Path=/`.
    pub fn set(&self, cookie: impl Into<Cookie<'static>>) {
        lock(&self.0).set(with_safe_flags(cookie.into()));
    }

    /// Removes a cookie, by its name, or as a [`Cookie`] with the path and domain that it was set with.
    pub fn remove(&self, cookie: impl Into<Cookie<'static>>) {
        lock(&self.0).remove(with_safe_flags(cookie.into()));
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

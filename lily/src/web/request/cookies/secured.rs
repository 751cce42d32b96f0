//! Signed and private cookies.
//!
//! The value of a cookie that expires is `<expiry>.<sealed>`, with the expiry in milliseconds since 1970. Any other
//! cookie's value is only `<sealed>`, which starts with Base64 and so cannot be mistaken for the first form.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use cookie::time::OffsetDateTime;
use cookie::{Cookie, CookieJar, Key};
use serde::de::{Deserialize, Deserializer, Error as _};

use super::Cookies;
use crate::container::{Component, Registration};
use crate::error::{Error, Location, Result};
use crate::support::sync::lock;

/// How many cookies of the same name are verified at most. Each attempt costs a key derivation.
const MOST_TRIED: usize = 8;

/// Cookies that are signed, or also encrypted. A cookie that was tampered with, or is past its `Max-Age` or `Expires`,
/// counts as absent.
#[derive(Clone, Debug)]
pub struct SecuredCookies {
    pub(super) cookies: Cookies,
    pub(super) key: Arc<CookieKey>,
    pub(super) is_private: bool,
}

impl SecuredCookies {
    /// The value of a cookie, if it is genuine and has not expired.
    pub fn get(&self, name: &str) -> Option<String> {
        lock(&self.cookies.0).values(name).take(MOST_TRIED).find_map(|value| self.open(name, value))
    }

    /// Sets a cookie, as [`Cookies::set`] does.
    pub fn set(&self, cookie: impl Into<Cookie<'static>>) {
        let mut cookie = cookie.into();
        cookie.set_value(self.seal(&cookie));
        self.cookies.set(cookie);
    }

    fn seal(&self, cookie: &Cookie<'static>) -> String {
        let (expiry, mut jar) = (expiry(cookie), CookieJar::new());
        let key = self.key.for_cookie(cookie.name(), expiry);
        if self.is_private {
            jar.private_mut(&key).add(cookie.clone());
        } else {
            jar.signed_mut(&key).add(cookie.clone());
        }
        let sealed = jar.get(cookie.name()).expect("it was just added").value();
        expiry.map_or_else(|| sealed.to_owned(), |expiry| format!("{expiry}.{sealed}"))
    }

    fn open(&self, name: &str, value: &str) -> Option<String> {
        let dated = value.split_once('.').and_then(|(time, rest)| Some((time.parse().ok()?, rest)));
        let (expiry, sealed) = dated.map_or((None, value), |(time, rest)| (Some(time), rest));
        if expiry.is_some_and(|expiry| expiry <= milliseconds(OffsetDateTime::now_utc())) {
            return None;
        }
        let (key, jar) = (self.key.for_cookie(name, expiry), CookieJar::new());
        let cookie = Cookie::new(name.to_owned(), sealed.to_owned());
        let opened = if self.is_private {
            jar.private(&key).decrypt(cookie)
        } else {
            jar.signed(&key).verify(cookie)
        };
        opened.map(|cookie| cookie.value().to_owned())
    }

    /// Removes a cookie, as [`Cookies::remove`] does.
    pub fn remove(&self, cookie: impl Into<Cookie<'static>>) {
        self.cookies.remove(cookie);
    }
}

/// When a browser would drop the cookie. `Max-Age` wins over `Expires`.
fn expiry(cookie: &Cookie<'_>) -> Option<i128> {
    match cookie.max_age() {
        Some(age) => Some(milliseconds(OffsetDateTime::now_utc()) + age.whole_milliseconds()),
        None => cookie.expires_datetime().map(milliseconds),
    }
}

fn milliseconds(time: OffsetDateTime) -> i128 {
    time.unix_timestamp_nanos() / 1_000_000
}

/// The secret behind signed and private cookies: `cookies.secret` in the configuration, unless the builder
/// is given an instance. It is injected as `Arc<CookieKey>`.
pub struct CookieKey(Vec<u8>);

inventory::submit! {
    Registration(|| Component::config::<CookieKey>("cookies", Location::here(), true))
}

impl CookieKey {
    /// A key from a random secret of at least 32 bytes.
    ///
    /// # Errors
    ///
    /// Fails if `secret` is shorter than 32 bytes. As a response, the error is a 500.
    pub fn new(secret: impl Into<Vec<u8>>) -> Result<Self> {
        let secret = secret.into();
        if secret.len() < 32 {
            Err(Error::internal("expected a random `secret` of at least 32 bytes"))
        } else {
            Ok(Self(secret))
        }
    }

    /// Derives a key for this name and expiry. A signature covers only the value, so with a single key a client could
    /// move a value to another name, or change or remove its expiry.
    fn for_cookie(&self, name: &str, expiry: Option<i128>) -> Key {
        let (secret, name) = (&self.0[..], name.as_bytes());
        Key::derive_from(&match expiry {
            None => [secret, &[0], name].concat(),
            Some(expiry) => [secret, &[1], &expiry.to_be_bytes(), name].concat(),
        })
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

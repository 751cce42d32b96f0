//! The extractors for plain, signed and private cookies.

use std::ops::Deref;

use http::header::COOKIE;

use super::{FromRequest, Needs, OptionalFromRequest, Service};
use crate::error::Result;
use crate::web::request::{CookieKey, Cookies, Request, SecuredCookies};

#[diagnostic::do_not_recommend]
impl FromRequest for Cookies {
    async fn from_request(request: &mut Request) -> Result<Self> {
        request.cookies()
    }
}

impl OptionalFromRequest for Cookies {
    fn is_present(request: &Request) -> bool {
        request.headers().contains_key(COOKIE)
    }
}

macro_rules! secured {
    ($($(#[$doc:meta])* $name:ident: $view:ident,)*) => {$(
        $(#[$doc])*
        ///
        /// The build fails unless `cookies.secret` is set. Like [`Cookies`], this extractor refuses a forged cross-site
        /// request with 403.
        #[derive(Clone, Debug)]
        pub struct $name(SecuredCookies);

        #[diagnostic::do_not_recommend]
        impl FromRequest for $name {
            fn declare(needs: &mut Needs) {
                Service::<CookieKey>::declare(needs);
            }

            async fn from_request(request: &mut Request) -> Result<Self> {
                let key = Service::into_arc(Service::from_request(request).await?);
                Ok(Self(request.cookies()?.$view(&key)))
            }
        }

        impl OptionalFromRequest for $name {
            fn is_present(request: &Request) -> bool {
                Cookies::is_present(request)
            }
        }

        impl Deref for $name {
            type Target = SecuredCookies;

            fn deref(&self) -> &SecuredCookies {
                &self.0
            }
        }
    )*};
}

secured! {
    /// The cookies that a client can read but not change.
    SignedCookies: signed,
    /// The cookies that a client can neither read nor change.
    PrivateCookies: private,
}

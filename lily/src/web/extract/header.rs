//! The `Header` extractor, for typed headers.

use super::{FromRequest, OptionalFromRequest, wrapper};
use crate::error::{Error, Result};
use crate::web::request::Request;

/// A typed header from [`lily::headers`](headers). A missing or malformed header gives a 400 that names it.
///
/// ```
/// use lily::headers::UserAgent;
/// use lily::prelude::*;
///
/// async fn browser(agent: Option<Header<UserAgent>>) -> String {
///     agent.map_or("unknown".to_owned(), |agent| agent.to_string())
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: headers::Header + Send> FromRequest for Header<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        let refuse =
            |why| Error::bad_request("A header is wrong.").with_field(T::name().as_str(), why);
        if !Self::is_present(request) {
            return Err(refuse("is missing"));
        }
        T::decode(&mut request.headers().get_all(T::name()).iter())
            .map(Self)
            .map_err(|_| refuse("is malformed"))
    }
}

impl<T: headers::Header + Send> OptionalFromRequest for Header<T> {
    fn is_present(request: &Request) -> bool {
        request.headers().contains_key(T::name())
    }
}

wrapper!(Header);

use http::StatusCode;
use serde::de::DeserializeOwned;

use super::{FromRequest, OptionalFromRequest, urlencoded, wrapper};
use crate::error::Result;
use crate::request::Request;

/// The query string, parsed by serde. A mismatch is a 400 that names the field.
///
/// A key that is there any number of times fills a `Vec`. An empty value is `None` for an optional number.
///
/// ```
/// use lily::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Search {
///     text: String,
///     page: Option<u32>,
/// }
///
/// async fn search(Query(search): Query<Search>) -> String {
///     format!("page {} for {}", search.page.unwrap_or(1), search.text)
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Query<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> FromRequest for Query<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        let (query, most) = (
            request.uri().query().unwrap_or_default(),
            request.endpoint().settings.request.max_fields,
        );
        urlencoded::check(query, "query string", most, StatusCode::BAD_REQUEST)?;
        urlencoded::parse(query, StatusCode::BAD_REQUEST, "The query string is wrong.").map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Query<T> {
    fn is_present(request: &Request) -> bool {
        request.uri().query().is_some_and(|query| !query.is_empty())
    }
}

wrapper!(Query);

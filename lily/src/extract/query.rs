use http::StatusCode;
use serde::de::DeserializeOwned;

use super::urlencoded::Source;
use super::{FromRequest, OptionalFromRequest, wrapper};
use crate::error::Result;
use crate::request::Request;

const QUERY: Source = Source {
    name: "query string",
    too_many: StatusCode::BAD_REQUEST,
    wrong: StatusCode::BAD_REQUEST,
};

/// The query string, parsed by serde. A mismatch is a 400 that names the field.
///
/// A key that is there any number of times fills a `Vec`. An empty value is `None` for an `Option`.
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
        let most_fields = request.endpoint().settings.request.max_fields;
        QUERY.parse(request.uri().query().unwrap_or_default(), most_fields).map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Query<T> {
    fn is_present(request: &Request) -> bool {
        request.uri().query().is_some_and(|query| !query.is_empty())
    }
}

wrapper!(Query);

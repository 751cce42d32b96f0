//! The `Query` extractor, for the query string.

use http::StatusCode;
use serde::de::DeserializeOwned;

use super::urlencoded::Source;
use super::{FromRequest, OptionalFromRequest, wrapper};
use crate::error::Result;
use crate::web::request::Request;

const QUERY: Source = Source {
    name: "query string",
    too_many: StatusCode::BAD_REQUEST,
    wrong: StatusCode::BAD_REQUEST,
};

/// The query string, parsed by serde. A mismatch is a 400 that names the field.
///
/// A `Vec` is filled from `ids=4&ids=5`, `ids[]=4` or `ids[0]=4`, and a nested struct or map from
/// `filter[colour]=red` or `filter.colour=red`. An empty value counts as absent, unless its field is text. An
/// absent `bool` is false, and an absent list is empty.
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
        let most_fields = request.settings().request.max_fields;
        QUERY.parse(request.uri().query().unwrap_or_default(), most_fields).map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Query<T> {
    fn is_present(request: &Request) -> bool {
        request.uri().query().is_some_and(|query| !query.is_empty())
    }
}

wrapper!(Query, parsed);

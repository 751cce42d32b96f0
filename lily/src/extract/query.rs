use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;

use super::{FromRequest, at_field};
use crate::error::{Error, Result};
use crate::request::Request;

/// The query string, parsed by serde. A mismatch is a 400 that names the field.
///
/// A repeated key fills a `Vec`, and an empty value is `None` for an optional number.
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
        let query = request.uri().query().unwrap_or_default().as_bytes();
        serde_html_form::from_bytes(query).or_else(|_| locate(query)).map(Self)
    }
}

/// Parses again, slowly, to learn where it failed.
#[cold]
fn locate<T: DeserializeOwned>(query: &[u8]) -> Result<T> {
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query)).map_err(
        |error| {
            let refusal = Error::bad_request("The query string is wrong.");
            at_field(refusal, error.path(), &error.inner().to_string())
        },
    )
}

impl<T> Deref for Query<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Query<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

//! The `Form` extractor, for `application/x-www-form-urlencoded` bodies.

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::parsing::{as_text, unsupported};
use super::urlencoded::Source;
use super::{FromRequest, OptionalFromRequest, wrapper};
use crate::error::Result;
use crate::support::syntax::{content_type_equals, media_type};
use crate::web::request::Request;

const MEDIA_TYPE: &str = "application/x-www-form-urlencoded";
const FORM: Source = Source {
    name: "form",
    too_many: StatusCode::PAYLOAD_TOO_LARGE,
    wrong: StatusCode::UNPROCESSABLE_ENTITY,
};

/// The body of an HTML form, read as [`Query`](super::Query) is. A mismatch is a 422 that names the field.
///
/// ```
/// use lily::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Pizza {
///     toppings: Vec<String>,
/// }
///
/// async fn order(Form(pizza): Form<Pizza>) -> String {
///     pizza.toppings.join(" and ")
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Form<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> FromRequest for Form<T> {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        let headers = request.headers();
        if !content_type_equals(headers, MEDIA_TYPE)
            && !media_type(headers).eq_ignore_ascii_case(MEDIA_TYPE)
        {
            return Err(unsupported("a form", MEDIA_TYPE));
        }
        let body = request.bytes().await?;
        // Line breaks in values are encoded, so a bare one at the end is the last newline of a file that was posted.
        let text = as_text(&body, request)?.trim_end_matches(['\r', '\n']);
        FORM.parse(text, request.settings().request.max_fields).map(Self)
    }
}

impl<T: DeserializeOwned> Form<T> {
    /// Reads names and values that came in another encoding, by the rules of a form.
    ///
    /// # Errors
    /// 413 for more than `most_fields`, and 422 if they do not make a valid `T`.
    pub fn from_fields(fields: &[(String, String)], most_fields: usize) -> Result<Self> {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs =
            fields.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        FORM.parse(&pairs.collect::<Vec<_>>().join("&"), most_fields).map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Form<T> {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

wrapper!(Form, parsed);

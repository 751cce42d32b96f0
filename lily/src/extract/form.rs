use http::StatusCode;
use serde::de::DeserializeOwned;

use super::parsing::{as_text, media_type, unsupported};
use super::{FromRequest, OptionalFromRequest, urlencoded, wrapper};
use crate::error::Result;
use crate::request::Request;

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

    async fn from_request(request: &mut Request) -> Result<Self> {
        if media_type(request) != Some(mime::APPLICATION_WWW_FORM_URLENCODED) {
            return Err(unsupported("a form", "application/x-www-form-urlencoded"));
        }
        let body = request.bytes().await?;
        // A line break in a value is encoded, so a bare one at the end comes from a file.
        let text = as_text(&body, request)?.trim_end_matches(['\r', '\n']);
        urlencoded::check(
            text,
            "form",
            request.endpoint().settings.request.max_fields,
            StatusCode::PAYLOAD_TOO_LARGE,
        )?;
        urlencoded::parse(text, StatusCode::UNPROCESSABLE_ENTITY, "The form is wrong.").map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Form<T> {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

wrapper!(Form);

use http::header::CONTENT_TYPE;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::parsing::{as_text, at_field, shorten, unsupported};
use super::{FromRequest, OptionalFromRequest, wrapper};
use crate::error::{Error, Result};
use crate::request::Request;
use crate::syntax::media_type;

/// A JSON body, of a request or of a response.
///
/// A request must say that it is JSON, or it gets 415. Broken syntax is a 400 with line and column,
/// and a wrong type is a 422 that names the field. An integer may be written as `4.0`.
///
/// ```
/// use lily::prelude::*;
///
/// async fn double(Json(numbers): Json<Vec<u32>>) -> Json<Vec<u64>> {
///     Json(numbers.into_iter().map(|number| 2 * u64::from(number)).collect())
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> FromRequest for Json<T> {
    const TAKES_BODY: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        check_content_type(request)?;
        let body = request.bytes().await?;
        let text = as_text(&body, request)?;
        serde_json::from_str(text).or_else(|_| parse_leniently(text)).map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Json<T> {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

fn check_content_type(request: &Request) -> Result<()> {
    let is_json = || {
        let media_type = media_type(request.headers()).to_ascii_lowercase();
        media_type
            .strip_prefix("application/")
            .is_some_and(|kind| kind == "json" || kind.ends_with("+json"))
    };
    let is_plainly_json =
        request.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json");
    if is_plainly_json || is_json() { Ok(()) } else { Err(unsupported("JSON", "application/json")) }
}

/// Parses again, slowly: it takes `4.0` for an integer, or else learns why it failed and where.
#[cold]
fn parse_leniently<T: DeserializeOwned>(text: &str) -> Result<T> {
    let malformed = |error: &serde_json::Error| {
        Error::bad_request(format!(
            "The request's body is not valid JSON: {}.",
            shorten(&error.to_string())
        ))
    };
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| malformed(&error))?;
    let text = without_zero_fractions(text);
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&text)).map_err(
        |error| {
            if !error.inner().is_data() {
                return malformed(error.inner());
            }
            let refusal = Error::unprocessable("The request's body has the wrong shape.");
            at_field(refusal, error.path(), &error.inner().to_string())
        },
    )
}

/// Turns `4.0` into `4  `, since JSON Schema and many clients take that for an integer, and serde does not.
fn without_zero_fractions(json: &str) -> Vec<u8> {
    let (mut bytes, mut is_in_string, mut at) = (json.as_bytes().to_vec(), false, 0);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => at += 1,
            b'.' if !is_in_string => {
                let end =
                    at + 1 + bytes[at + 1..].iter().take_while(|digit| **digit == b'0').count();
                if !matches!(bytes.get(end), Some(b'1'..=b'9' | b'e' | b'E')) {
                    bytes[at..end].fill(b' ');
                }
            }
            _ => {}
        }
        at += 1;
    }
    bytes
}

wrapper!(Json);

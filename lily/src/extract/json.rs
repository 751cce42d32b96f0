use std::ops::{Deref, DerefMut};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use mime::Mime;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{FromRequest, at_field, shorten};
use crate::error::{Error, Result};
use crate::request::Request;

/// A JSON body, of a request or of a response.
///
/// A request must say that it is JSON, or it gets 415. Broken syntax is a 400 with line and column,
/// and a wrong type is a 422 that names the field.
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
        check_content_type(request.headers())?;
        let body = request.bytes().await?;
        let text = decode(&body)?;
        serde_json::from_str(text).or_else(|_| locate(text)).map(Self)
    }
}

fn check_content_type(headers: &HeaderMap) -> Result<()> {
    let is_json = |mime: Mime| {
        mime.type_() == mime::APPLICATION
            && (mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON))
    };
    let parse = |value: &str| value.split(';').next()?.trim().parse().ok();
    match headers.get(CONTENT_TYPE) {
        Some(value) if value == "application/json" => Ok(()),
        Some(value) if value.to_str().ok().and_then(parse).is_some_and(is_json) => Ok(()),
        _ => {
            Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "The request's body must be JSON.")
                .with_field("Content-Type", "expected application/json"))
        }
    }
}

fn decode(body: &[u8]) -> Result<&str> {
    match str::from_utf8(body) {
        Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text)),
        Err(error) => {
            Err(Error::bad_request(format!("The request's body must be UTF-8: {error}.")))
        }
    }
}

/// Parses again, slowly, to learn why it failed and where.
#[cold]
fn locate<T: DeserializeOwned>(text: &str) -> Result<T> {
    let malformed = |error: &serde_json::Error| {
        Error::bad_request(format!(
            "The request's body is not valid JSON: {}.",
            shorten(&error.to_string())
        ))
    };
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| malformed(&error))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |error| {
            if !error.inner().is_data() {
                return malformed(error.inner());
            }
            let refusal = Error::unprocessable("The request's body has the wrong shape.");
            at_field(refusal, error.path(), &error.inner().to_string())
        },
    )
}

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

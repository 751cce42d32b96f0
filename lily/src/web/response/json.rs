//! The JSON responses: `Json` and `Created`.

use http::header::LOCATION;
use http::{HeaderValue, StatusCode};
use serde::Serialize;

use super::redirect::location;
use super::{IntoResponse, Response, with_content_type};
use crate::error::Result;
use crate::web::extract::Json;

const JSON: HeaderValue = HeaderValue::from_static("application/json");

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Result<Response> {
        // Most responses fit, and growing the buffer costs more than the unused capacity does.
        let mut text = Vec::with_capacity(512);
        serde_json::to_writer(&mut text, &self.0)?;
        Ok(with_content_type(JSON, text))
    }
}

/// 201, with the new resource as JSON and its address in `Location`.
///
/// ```
/// use lily::prelude::*;
///
/// let response = Created::new("/notes/7", "Buy milk").into_response()?;
/// assert_eq!(response.status(), 201);
/// assert_eq!(response.headers()["location"], "/notes/7");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Created<T> {
    location: String,
    value: T,
}

impl<T> Created<T> {
    /// Characters that a URL cannot hold are percent-encoded in `location`.
    pub fn new(location: impl Into<String>, value: T) -> Self {
        Self { location: location.into(), value }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Result<Response> {
        let mut response = (StatusCode::CREATED, Json(self.value)).into_response()?;
        response.headers_mut().insert(LOCATION, location(&self.location)?);
        Ok(response)
    }
}

//! Errors as RFC 9457 problem details.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Response, with_content_type};
use crate::error::Error;
use crate::lifecycle::contain;
use crate::request::Request;

const PROBLEM: HeaderValue = HeaderValue::from_static("application/problem+json");

/// The application's last word on each error's response.
pub(crate) type Reshape = Arc<dyn Fn(&Error, &Request, Response) -> Response + Send + Sync>;

/// Logs the error's private part, and makes a response of the rest.
#[cold]
pub(crate) fn render(error: Error, request: &Request, reshape: Option<&Reshape>) -> Response {
    let error = error.with_reason_of(&request.cancellation);
    let route = &request.endpoint().label;
    let status = error.status();
    // As a string field the text is escaped, so nothing that a client sent can forge a log line.
    if status.is_server_error() && is_unexpected(&error) {
        tracing::error!(
            route,
            status = status.as_u16(),
            error = error.to_string(),
            "request failed"
        );
    } else {
        tracing::debug!(
            route,
            status = status.as_u16(),
            error = error.to_string(),
            "request refused"
        );
    }
    let reshaped = reshape.map(|reshape| contain(|| reshape(&error, request, as_problem(&error))));
    match reshaped {
        Some(Ok(response)) if !response.status().is_informational() => return response,
        Some(_) => tracing::error!(
            route,
            "the function given to `map_errors` panicked, or gave a 1xx status"
        ),
        None => {}
    }
    as_problem(&error)
}

fn as_problem(error: &Error) -> Response {
    let body = serde_json::to_vec(&Problem(error)).expect("strings and numbers always serialize");
    let mut response = with_content_type(PROBLEM, body);
    *response.status_mut() = error.status();
    response.headers_mut().extend(error.0.headers.clone());
    response
}

/// A cancellation is logged by the request's owner, and a bare 503 is how load is shed.
fn is_unexpected(error: &Error) -> bool {
    !error.is_cancelled()
        && (error.cause().is_some() || error.status() != StatusCode::SERVICE_UNAVAILABLE)
}

struct Problem<'a>(&'a Error);

impl Serialize for Problem<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let details = &self.0.0;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("title", details.status.canonical_reason().unwrap_or("Error"))?;
        map.serialize_entry("status", &details.status.as_u16())?;
        if let Some(message) = &details.message {
            map.serialize_entry("detail", message)?;
        }
        if !details.fields.is_empty() {
            let fields = details.fields.iter().map(|(field, detail)| Field(field, detail));
            map.serialize_entry("errors", &fields.collect::<Vec<_>>())?;
        }
        map.end()
    }
}

struct Field<'a>(&'a str, &'a str);

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("field", self.0), ("detail", self.1)])
    }
}

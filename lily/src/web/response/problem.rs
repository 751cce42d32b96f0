//! Errors as RFC 9457 problem details.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};

use super::{Response, with_content_type};
use crate::error::{Details, Error};
use crate::runtime::supervision::catch_panic;
use crate::web::request::Request;

const PROBLEM: HeaderValue = HeaderValue::from_static("application/problem+json");

/// The function given to `map_errors`, which may change or replace each error's response.
pub(crate) type Reshape = Arc<dyn Fn(&Error, &Request, Response) -> Response + Send + Sync>;

/// Logs the error with its private cause, and makes a response of its public details.
#[cold]
pub(crate) fn render(error: Error, request: &Request, reshape: Option<&Reshape>) -> Response {
    let error = error.with_reason_of(request.cancellation.raised());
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
    let reshaped =
        reshape.map(|reshape| catch_panic(|| reshape(&error, request, as_problem(&error))));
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
    let body = write_problem(error.details()).expect("text always serializes into memory");
    let mut response = with_content_type(PROBLEM, body);
    *response.status_mut() = error.status();
    for (name, value) in &error.details().headers {
        response.headers_mut().append(name, value.clone());
    }
    response
}

/// Whether a 5xx deserves an error log. Cancellations are logged by the pipeline, and a 503 without a cause is ordinary
/// load shedding.
fn is_unexpected(error: &Error) -> bool {
    !error.is_cancelled()
        && (error.cause().is_some() || error.status() != StatusCode::SERVICE_UNAVAILABLE)
}

/// Writes the JSON by hand, because the fixed parts need no escaping and a flood of refusals should be cheap.
fn write_problem(details: &Details) -> serde_json::Result<Vec<u8>> {
    let Details { status, message, fields, .. } = details;
    let mut json = Vec::with_capacity(256);
    let title = status.canonical_reason().unwrap_or("Error");
    for part in [r#"{"title":""#, title, r#"","status":"#, status.as_str()] {
        json.extend_from_slice(part.as_bytes());
    }
    if let Some(message) = message {
        json.extend_from_slice(br#","detail":"#);
        serde_json::to_writer(&mut json, message)?;
    }
    for (index, (field, detail)) in fields.iter().enumerate() {
        json.extend_from_slice(if index == 0 {
            br#","errors":[{"field":"#
        } else {
            br#"},{"field":"#
        });
        serde_json::to_writer(&mut json, field)?;
        json.extend_from_slice(br#","detail":"#);
        serde_json::to_writer(&mut json, detail)?;
    }
    json.extend_from_slice(if fields.is_empty() { b"}" } else { b"}]}" });
    Ok(json)
}

//! A request's span, under OpenTelemetry's conventions for HTTP.

use http::header::USER_AGENT;
use lily::Request;
use lily::integration::Delivered;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use smallvec::SmallVec;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::integrations::metrics::requests::{known, reason_attribute};

pub(super) fn begin(span: &Span, request: &Request) -> Context {
    let headers = request.headers();
    if headers.contains_key("traceparent") {
        let caller = TraceContextPropagator::new().extract(&HeaderExtractor(headers));
        let _ = span.set_parent(caller);
    }
    let context = span.context();
    let span = context.span();
    if span.is_recording() {
        let method = known(request.method()).unwrap_or("HTTP");
        span.update_name(match request.route() {
            Some(route) => [method, route].join(" "),
            None => method.to_owned(),
        });
        let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok());
        let agent = agent.map(|agent| agent[..agent.len().min(512)].to_owned());
        span.set_attributes(
            [
                KeyValue::new("url.path", request.uri().path().to_owned()),
                KeyValue::new("client.address", request.client_ip().to_string()),
            ]
            .into_iter()
            .chain(agent.map(|agent| KeyValue::new("user_agent.original", agent))),
        );
    }
    context
}

/// Ends the span with the response. The request's cleanup comes later, in child spans.
pub(super) fn end(trace: &Context, attributes: SmallVec<[KeyValue; 6]>, response: &Delivered) {
    let span = trace.span();
    if attributes.last().is_some_and(|last| last.key.as_str() == "error.type") {
        span.set_status(Status::error(""));
    }
    let reason = response.cancelled.map(|reason| reason_attribute(reason.name()));
    span.set_attributes(attributes.into_iter().chain(reason));
    span.end();
}

//! A request's span and metrics, under OpenTelemetry's conventions for HTTP.

use http::header::USER_AGENT;
use http::{Method, Version};
use lily::integration::{Delivered, Statistics};
use lily::{CancelReason, Request, Settings};
use opentelemetry::metrics::{Counter, Histogram, Meter};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use smallvec::SmallVec;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The buckets that the conventions advise, in seconds.
const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

pub(super) struct Meters {
    meter: Meter,
    scheme: &'static str,
    duration: Histogram<f64>,
    cancellations: Counter<u64>,
}

impl Meters {
    pub(super) fn new(meter: Meter, settings: &Settings) -> Self {
        Self {
            scheme: if settings.has_tls() { "https" } else { "http" },
            duration: meter
                .f64_histogram("http.server.request.duration")
                .with_description("From a request's head to its response's last byte")
                .with_unit("s")
                .with_boundaries(BUCKETS.to_vec())
                .build(),
            cancellations: meter
                .u64_counter("lily.requests.cancelled")
                .with_description("Requests whose signal fired")
                .with_unit("{request}")
                .build(),
            meter,
        }
    }

    pub(super) fn begin(&self, span: &Span, request: &Request) -> Context {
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

    pub(super) fn delivered(&self, trace: &Context, request: &Request, response: &Delivered) {
        let &Delivered { elapsed, is_cut, .. } = response;
        let (status, reason) =
            (response.status.as_u16(), response.cancelled.map(CancelReason::name));
        let error = match (status, reason) {
            (_, Some("disconnect")) => None,
            (500.., _) => Some(status.to_string()),
            _ => is_cut.then(|| reason.unwrap_or("cut").to_owned()),
        };
        let is_error = error.is_some();
        let version = match request.version() {
            Version::HTTP_2 => "2",
            Version::HTTP_10 => "1.0",
            _ => "1.1",
        };
        let mut attributes = SmallVec::<[_; 6]>::new();
        attributes.extend([
            KeyValue::new("http.request.method", known(request.method()).unwrap_or("_OTHER")),
            KeyValue::new("http.response.status_code", i64::from(status)),
            KeyValue::new("network.protocol.version", version),
            KeyValue::new("url.scheme", self.scheme),
        ]);
        attributes.extend(request.route().map(|route| KeyValue::new("http.route", route)));
        attributes.extend(error.map(|error| KeyValue::new("error.type", error)));
        self.duration.record(elapsed.as_secs_f64(), &attributes);

        let span = trace.span();
        span.set_attributes(attributes.into_iter().chain(reason.map(reason_attribute)));
        if is_error {
            span.set_status(Status::error(""));
        }
        // End the span with the response. The request's cleanup comes later, in child spans.
        span.end();
    }

    pub(super) fn cancelled(&self, route: Option<&'static str>, reason: &'static str) {
        let route = route.map(|route| KeyValue::new("http.route", route));
        let attributes: Vec<_> = route.into_iter().chain([reason_attribute(reason)]).collect();
        self.cancellations.add(1, &attributes);
    }

    /// Registers the instruments that read the app's `statistics` at each export.
    pub(super) fn observe(&self, statistics: &Statistics) {
        let level = |name, description, unit, read: fn(&Statistics) -> usize| {
            let statistics = statistics.clone();
            let counter =
                self.meter.i64_observable_up_down_counter(name).with_description(description);
            counter
                .with_unit(unit)
                .with_callback(move |it| it.observe(read(&statistics) as i64, &[]))
                .build();
        };
        level(
            "lily.requests.in_flight",
            "Requests whose cleanup has not ended",
            "{request}",
            Statistics::in_flight,
        );
        level(
            "lily.memory.buffered",
            "Memory that is held for clients",
            "By",
            Statistics::buffered_bytes,
        );

        let count = |name,
                     description,
                     label: &'static str,
                     read: fn(&Statistics) -> Vec<(&'static str, u64)>| {
            let statistics = statistics.clone();
            let counter = self.meter.u64_observable_counter(name).with_description(description);
            let counter = counter.with_callback(move |counter| {
                for (kind, count) in read(&statistics) {
                    counter.observe(count, &[KeyValue::new(label, kind)]);
                }
            });
            counter.build();
        };
        count(
            "lily.requests.shed",
            "Requests that got 503 at a limit",
            "lily.load.reason",
            Statistics::shed,
        );
        count(
            "lily.clients.cut",
            "Waits for a client that were ended",
            "lily.load.reason",
            Statistics::cut,
        );
        let description = "Termination hooks, disposals and destructors that went wrong";
        count("lily.cleanup.failures", description, "lily.cleanup.outcome", |statistics| {
            let counts = statistics.cleanup();
            vec![
                ("failed", counts.failed),
                ("panicked", counts.panicked),
                ("overran", counts.overran),
            ]
        });
    }
}

fn reason_attribute(reason: &'static str) -> KeyValue {
    KeyValue::new("lily.cancel.reason", reason)
}

/// The method's name if it is a standard one. A client can invent methods, and each would add a time series.
fn known(method: &Method) -> Option<&'static str> {
    METHODS.into_iter().find(|known| *known == method.as_str())
}

//! A request's span and metrics, under OpenTelemetry's conventions for HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::header::USER_AGENT;
use http::{Method, Version};
use opentelemetry::metrics::{Counter, Histogram, Meter};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use smallvec::SmallVec;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::container::Store;
use crate::runtime::load::Load;
use crate::settings::{Settings, TlsChoice};
use crate::telemetry::observer::name;
use crate::web::request::Request;

/// The buckets that the conventions advise, in seconds.
const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

pub(in crate::telemetry) struct Meters {
    scheme: &'static str,
    duration: Histogram<f64>,
    cancellations: Counter<u64>,
}

/// A request's span, as the SDK has it.
pub(in crate::telemetry) struct Trace(Context);

impl Meters {
    pub(super) fn new(
        meter: &Meter,
        settings: &Settings,
        store: &Arc<Store>,
        load: &Arc<Load>,
    ) -> Self {
        let store = Arc::downgrade(store);
        observe_load(meter, load);
        meter
            .u64_observable_counter("lily.cleanup.failures")
            .with_description("Termination hooks, disposals and destructors that went wrong")
            .with_callback(move |counter| {
                let Some(counts) = store.upgrade().map(|store| store.cleanup_log.counts()) else {
                    return;
                };
                let kinds = [
                    ("failed", counts.failed),
                    ("panicked", counts.panicked),
                    ("overran", counts.overran),
                ];
                for (kind, count) in kinds {
                    counter.observe(count, &[KeyValue::new("lily.cleanup.outcome", kind)]);
                }
            })
            .build();
        Self {
            scheme: if matches!(settings.tls, TlsChoice::Disabled) { "http" } else { "https" },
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
        }
    }

    pub(in crate::telemetry) fn begin(&self, span: &Span, request: &Request) -> Trace {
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
        Trace(context)
    }

    pub(in crate::telemetry) fn responded(
        &self,
        trace: Trace,
        request: &Request,
        status: u16,
        elapsed: Duration,
        is_cut: bool,
    ) {
        let reason = request.cancellation.raised().map(name);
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

        let span = trace.0.span();
        span.set_attributes(attributes.into_iter().chain(reason.map(reason_attribute)));
        if is_error {
            span.set_status(Status::error(""));
        }
        // Its cleanup comes later, in spans below it.
        span.end();
    }

    pub(in crate::telemetry) fn cancelled(
        &self,
        route: Option<&'static str>,
        reason: &'static str,
    ) {
        let route = route.map(|route| KeyValue::new("http.route", route));
        let attributes: Vec<_> = route.into_iter().chain([reason_attribute(reason)]).collect();
        self.cancellations.add(1, &attributes);
    }
}

fn observe_load(meter: &Meter, load: &Arc<Load>) {
    let level = |name, description, unit, read: fn(&Load) -> usize| {
        let load = Arc::downgrade(load);
        let counter = meter.i64_observable_up_down_counter(name).with_description(description);
        let counter = counter.with_unit(unit).with_callback(move |counter| {
            load.upgrade().inspect(|load| counter.observe(read(load) as i64, &[]));
        });
        counter.build();
    };
    level("lily.requests.in_flight", "Requests whose cleanup has not ended", "{request}", |load| {
        load.in_flight.count()
    });
    level("lily.memory.buffered", "Memory that is held for clients", "By", |load| {
        load.memory.used()
    });

    let count = |name, description, reasons: &'static [&str], read: fn(&Load) -> &[AtomicU64]| {
        let load = Arc::downgrade(load);
        let counter = meter.u64_observable_counter(name).with_description(description);
        let counter = counter.with_callback(move |counter| {
            let Some(load) = load.upgrade() else { return };
            for (reason, count) in reasons.iter().zip(read(&load)) {
                counter.observe(
                    count.load(Ordering::Relaxed),
                    &[KeyValue::new("lily.load.reason", *reason)],
                );
            }
        });
        counter.build();
    };
    let shortages = &["overload", "in_flight", "memory", "descriptors"];
    count("lily.requests.shed", "Requests that got 503 at a limit", shortages, |load| {
        &load.refused
    });
    count(
        "lily.clients.cut",
        "Waits for a client that were ended",
        &["stalled", "evicted"],
        |load| &load.cut,
    );
}

fn reason_attribute(reason: &'static str) -> KeyValue {
    KeyValue::new("lily.cancel.reason", reason)
}

/// A client can make methods up, and each would be a time series.
fn known(method: &Method) -> Option<&'static str> {
    METHODS.into_iter().find(|known| *known == method.as_str())
}

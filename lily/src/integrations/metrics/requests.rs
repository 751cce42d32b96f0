//! The metrics of requests, under OpenTelemetry's conventions for HTTP.

use http::{Method, Version};
use lily::integration::{Delivered, Statistics};
use lily::{CancelReason, Request};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Meter};
use smallvec::SmallVec;

use super::timings::Timings;

/// The buckets that the conventions advise, in seconds.
pub(super) const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

pub(super) struct Meters {
    meter: Meter,
    duration: Timings,
    cancellations: Counter<u64>,
}

impl Meters {
    pub(super) fn new(meter: Meter) -> Self {
        Self {
            duration: Timings::new(
                &meter,
                "http.server.request.duration",
                "From a request's head to its response's last byte",
                &BUCKETS,
            ),
            cancellations: meter
                .u64_counter("lily.requests.cancelled")
                .with_description("Requests whose signal fired")
                .with_unit("{request}")
                .build(),
            meter,
        }
    }

    pub(super) fn delivered(&self, attributes: &[KeyValue], response: &Delivered) {
        self.duration.record(response.elapsed, attributes);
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

/// What a request's duration is recorded under, and its span says. `error.type` comes last, if there is one.
pub(crate) fn attributes(request: &Request, response: &Delivered) -> SmallVec<[KeyValue; 6]> {
    let (status, reason) = (response.status.as_u16(), response.cancelled.map(CancelReason::name));
    let error = match (status, reason) {
        (_, Some("disconnect")) => None,
        (500.., _) => Some(status.to_string()),
        _ => response.is_cut.then(|| reason.unwrap_or("cut").to_owned()),
    };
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
        KeyValue::new("url.scheme", if request.settings().has_tls() { "https" } else { "http" }),
    ]);
    attributes.extend(request.route().map(|route| KeyValue::new("http.route", route)));
    attributes.extend(error.map(|error| KeyValue::new("error.type", error)));
    attributes
}

pub(crate) fn reason_attribute(reason: &'static str) -> KeyValue {
    KeyValue::new("lily.cancel.reason", reason)
}

/// The method's name if it is a standard one. A client can invent methods, and each would add a time series.
pub(crate) fn known(method: &Method) -> Option<&'static str> {
    METHODS.into_iter().find(|known| *known == method.as_str())
}

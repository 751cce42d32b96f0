//! The apps with telemetry. Each gives the output that Lily does, through the same libraries.

use std::net::SocketAddr;
use std::time::Instant;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, MeterProvider};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_http::{HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::json;

pub fn logged() -> Router {
    peer::start_log();
    json::router().layer(from_fn(log))
}

async fn log(
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    tracing::info!(
        method = method.as_str(),
        path = uri.path(),
        route = route.as_str(),
        status = response.status().as_u16(),
        duration_us = began.elapsed().as_micros() as u64,
        client = %peer.ip(),
        "request"
    );
    response
}

pub fn traced(collector: &str) -> Router {
    let spans = SpanExporter::builder().with_http().with_http_client(Sender(ureq::agent()));
    let spans = spans.with_endpoint(format!("{collector}/v1/traces")).build().unwrap();
    let metrics = MetricExporter::builder().with_http().with_http_client(Sender(ureq::agent()));
    let metrics = metrics.with_endpoint(format!("{collector}/v1/metrics")).build().unwrap();
    let layer = tracing_opentelemetry::layer()
        .with_tracer(SdkTracerProvider::builder().with_batch_exporter(spans).build().tracer("axum"))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_context_activation(false);
    let console = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(layer).with(console).with(LevelFilter::INFO).init();
    let meters =
        Box::leak(Box::new(SdkMeterProvider::builder().with_periodic_exporter(metrics).build()));
    let duration = meters.meter("axum").f64_histogram("http.server.request.duration").build();
    json::router().layer(from_fn_with_state(duration, trace))
}

async fn trace(
    State(duration): State<Histogram<f64>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let (began, method) = (Instant::now(), request.method().to_string());
    let span = tracing::info_span!("request", otel.kind = "server");
    if request.headers().contains_key("traceparent") {
        let _ = span
            .set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(request.headers())));
    }
    let context = span.context();
    context.span().update_name([&method, route.as_str()].join(" "));
    context.span().set_attributes([
        KeyValue::new("url.path", request.uri().path().to_owned()),
        KeyValue::new("client.address", peer.ip().to_string()),
    ]);
    let response = next.run(request).instrument(span.clone()).await;
    let attributes = [
        KeyValue::new("http.request.method", method),
        KeyValue::new("http.response.status_code", i64::from(response.status().as_u16())),
        KeyValue::new("network.protocol.version", "1.1"),
        KeyValue::new("url.scheme", "http"),
        KeyValue::new("http.route", route.as_str().to_owned()),
    ];
    duration.record(began.elapsed().as_secs_f64(), &attributes);
    context.span().set_attributes(attributes);
    response
}

#[derive(Debug)]
struct Sender(ureq::Agent);

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        Ok(self.0.run(http::Request::from_parts(head, &body[..]))?.map(|_| Bytes::new()))
    }
}

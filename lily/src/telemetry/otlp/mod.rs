//! Traces and metrics, sent as OTLP over HTTP from threads of the SDK's own.

mod meters;
mod sender;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use http::HeaderMap;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::HeaderInjector;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider,
};
use tracing::Span;
use tracing_opentelemetry::get_otel_context;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

pub(super) use self::meters::{Meters, Trace};
use self::sender::Sender;
use super::console::BoxLayer;
use crate::container::Store;
use crate::error::Result;
use crate::request::Load;
use crate::settings::{OtlpSettings, Settings};

/// Shutdown can end thousands of requests at once. Spans past this are dropped.
const MOST_QUEUED: usize = 16_384;
/// The most that a collector which does not answer can delay the exit.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// The W3C `traceparent` and `tracestate` of the current span, for a request to another service. It is
/// empty where nothing is traced. Needs the `otlp` feature.
///
/// ```
/// let mut request = lily::http::Request::new(());
/// request.headers_mut().extend(lily::trace_headers());
/// ```
pub fn trace_headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    // The current span may be one that only the console takes.
    let traced = Span::current().with_subscriber(|(current, subscriber)| {
        let spans = subscriber.downcast_ref::<Registry>()?.span(current)?.scope();
        spans.map(|span| span.id()).find_map(|span| get_otel_context(&span, subscriber))
    });
    if let Some(context) = traced.flatten() {
        TraceContextPropagator::new().inject_context(&context, &mut HeaderInjector(&mut headers));
    }
    headers
}

pub(super) struct Exporter {
    traces: SdkTracerProvider,
    metrics: SdkMeterProvider,
}

impl Exporter {
    pub(super) fn new(settings: &OtlpSettings) -> Result<Option<Self>> {
        if settings.endpoint.is_empty() {
            return Ok(None);
        }
        let (endpoint, sender) = (settings.endpoint.trim_end_matches('/'), Sender::new(settings)?);
        let spans = SpanExporter::builder()
            .with_http()
            .with_http_client(sender.clone())
            .with_endpoint(format!("{endpoint}/v1/traces"))
            .build()?;
        let metrics = MetricExporter::builder()
            .with_http()
            .with_http_client(sender)
            .with_endpoint(format!("{endpoint}/v1/metrics"))
            .build()?;
        let resource = match settings.service_name.as_str() {
            "" => Resource::builder().build(),
            name => Resource::builder().with_service_name(name.to_owned()).build(),
        };
        let queue = BatchConfigBuilder::default().with_max_queue_size(MOST_QUEUED).build();
        let sampler = Sampler::TraceIdRatioBased(settings.sample_ratio);
        Ok(Some(Self {
            traces: SdkTracerProvider::builder()
                .with_resource(resource.clone())
                .with_sampler(Sampler::ParentBased(Box::new(sampler)))
                .with_span_processor(
                    BatchSpanProcessor::builder(spans).with_batch_config(queue).build(),
                )
                .build(),
            metrics: SdkMeterProvider::builder()
                .with_resource(resource)
                .with_reader(
                    PeriodicReader::builder(metrics).with_interval(settings.interval).build(),
                )
                .build(),
        }))
    }

    pub(super) fn layer(&self, settings: &OtlpSettings) -> BoxLayer {
        let filter: Targets = settings.filter.parse().unwrap_or_default();
        tracing_opentelemetry::layer()
            .with_tracer(self.traces.tracer("lily"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_context_activation(false)
            // The span says what its line in the access log does.
            .with_filter(filter.with_target("lily::access", LevelFilter::OFF))
            .boxed()
    }

    pub(super) fn meters(
        &self,
        settings: &Settings,
        store: &Arc<Store>,
        load: &Arc<Load>,
    ) -> Meters {
        Meters::new(&self.metrics.meter("lily"), settings, store, load)
    }

    /// Sends what is waiting. The SDK's own time limits are seconds long, so its threads are left behind.
    pub(super) fn close(&self, limit: Duration) {
        let end = Instant::now() + limit.min(CLOSE_PATIENCE);
        let (traces, metrics) = (self.traces.clone(), self.metrics.clone());
        let (closed, results) = mpsc::channel();
        let also_closed = closed.clone();
        let _ = thread::Builder::new().spawn(move || closed.send(traces.shutdown()));
        let _ = thread::Builder::new().spawn(move || also_closed.send(metrics.shutdown()));
        let is_sent = |_| matches!(results.recv_timeout(end - Instant::now()), Ok(Ok(())));
        if (0..2).map(is_sent).filter(|is_sent| *is_sent).count() < 2 {
            tracing::warn!("the last traces or metrics did not reach the collector");
        }
    }
}

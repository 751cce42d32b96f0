//! Traces and metrics, sent as OTLP over HTTP from threads of the SDK's own.

#[cfg(feature = "database")]
mod databases;
mod losses;
mod meters;
mod observer;
mod sampler;
mod sender;
mod tracer;
mod variables;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use http::HeaderMap;
use lily::integration::LogLayer;
use lily::{OtlpSettings, Result};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::HeaderInjector;
use opentelemetry_otlp::{
    MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tracing::Span;
use tracing_opentelemetry::get_otel_context;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use self::losses::{Losses, Queue};
use self::sampler::Limited;
use self::sender::Sender;
use self::tracer::ProcessTracer;
use self::variables::Variables;

/// The default size of the span queue, which is large since shutdown can end thousands of requests at once. Spans that
/// do not fit are dropped and counted.
const MOST_QUEUED: usize = 16_384;
/// The most that a collector which does not answer can delay the exit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The W3C `traceparent` and `tracestate` of the current span, for a request to another service. It is
/// empty where nothing is traced. Needs the `otlp` feature.
///
/// ```
/// let mut request = lily::http::Request::new(());
/// request.headers_mut().extend(lily::trace_headers());
/// ```
pub fn trace_headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    // Search the ancestors too: the current span may be enabled only for the console log, and not for export.
    let traced = Span::current().with_subscriber(|(current, subscriber)| {
        let spans = subscriber.downcast_ref::<Registry>()?.span(current)?.scope();
        spans.map(|span| span.id()).find_map(|span| get_otel_context(&span, subscriber))
    });
    if let Some(context) = traced.flatten() {
        TraceContextPropagator::new().inject_context(&context, &mut HeaderInjector(&mut headers));
    }
    headers
}

struct Exporter {
    traces: Option<Traces>,
    metrics: SdkMeterProvider,
    /// If this is `None`, `metrics` has no reader and records nothing.
    metrics_sender: Option<Sender>,
    #[cfg(feature = "database")]
    databases: databases::Export,
}

struct Traces {
    provider: SdkTracerProvider,
    tracer: Arc<SdkTracer>,
    sender: Sender,
    losses: Arc<Losses>,
}

impl Traces {
    fn new(
        sender: Sender,
        resource: Resource,
        settings: &OtlpSettings,
        variables: &Variables,
    ) -> Result<Self> {
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(&sender.url)
            .with_http_client(sender.clone())
            .build()?;
        let (losses, size) = (Arc::default(), variables.queue_size.unwrap_or(MOST_QUEUED));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource)
            .with_sampler(Limited::new(settings, variables.sampler, Arc::clone(&losses)))
            .with_span_processor(Queue::new(exporter, size, Arc::clone(&losses)))
            .build();
        Ok(Self { tracer: Arc::new(provider.tracer("lily")), provider, sender, losses })
    }
}

/// Unregisters the tracer of an app whose build failed, and which is therefore never closed.
impl Drop for Traces {
    fn drop(&mut self) {
        tracer::close(&self.tracer);
    }
}

impl Exporter {
    fn new(settings: &OtlpSettings, variables: &mut Variables) -> Result<Option<Self>> {
        if variables.is_disabled {
            return Ok(None);
        }
        let warnings = &mut variables.warnings;
        let traces_sender = Sender::new("traces", settings, &variables.traces, warnings)?;
        let metrics_sender = Sender::new("metrics", settings, &variables.metrics, warnings)?;
        if traces_sender.is_none() && metrics_sender.is_none() {
            return Ok(None);
        }
        let resource = match settings.service_name.as_str() {
            "" => Resource::builder().build(),
            name => Resource::builder().with_service_name(name.to_owned()).build(),
        };
        let mut metrics = SdkMeterProvider::builder().with_resource(resource.clone());
        if let Some(sender) = &metrics_sender {
            let exporter = MetricExporter::builder()
                .with_http()
                .with_protocol(Protocol::HttpBinary)
                .with_endpoint(&sender.url)
                .with_http_client(sender.clone())
                .build()?;
            let reader = PeriodicReader::builder(exporter).with_interval(settings.interval);
            metrics = metrics.with_reader(reader.build());
        }
        let traces = traces_sender.map(|sender| Traces::new(sender, resource, settings, variables));
        let (traces, metrics) = (traces.transpose()?, metrics.build());
        Ok(Some(Self {
            traces,
            #[cfg(feature = "database")]
            databases: databases::Export::new(&opentelemetry::metrics::MeterProvider::meter(
                &metrics, "lily",
            )),
            metrics,
            metrics_sender,
        }))
    }

    /// Registers this app's tracer as a candidate to export the process's spans. Call it after the subscriber is
    /// installed.
    fn claim_spans(&self) {
        self.traces.iter().for_each(|traces| tracer::open(&traces.tracer));
    }

    fn layer(&self, settings: &OtlpSettings) -> Option<LogLayer> {
        self.traces.as_ref()?;
        let filter: Targets = settings.filter.parse().unwrap_or_default();
        let layer = tracing_opentelemetry::layer()
            .with_tracer(ProcessTracer::new())
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_context_activation(false)
            // Do not export the access log's line, which repeats what the request's span says.
            .with_filter(filter.with_target("lily::access", LevelFilter::OFF));
        Some(layer.boxed())
    }

    /// Flushes and shuts down both providers. The SDK's own timeouts are seconds long, so each shutdown runs on a
    /// thread that is abandoned after `limit` or `CLOSE_TIMEOUT`, whichever is shorter.
    fn close(&self, limit: Duration) {
        let end = Instant::now() + limit.min(CLOSE_TIMEOUT);
        let traces = self.traces.as_ref().map(|Traces { provider, tracer, sender, losses }| {
            tracer::close(tracer);
            losses.report();
            let provider = provider.clone();
            (sender, in_background(move || provider.shutdown()))
        });
        let metrics = self.metrics_sender.as_ref().map(|sender| {
            let provider = self.metrics.clone();
            (sender, in_background(move || provider.shutdown()))
        });
        for (sender, result) in traces.into_iter().chain(metrics) {
            let is_sent = matches!(result.recv_timeout(end - Instant::now()), Ok(Ok(())));
            if !is_sent && !sender.is_failing() {
                tracing::warn!("the last {} did not reach the collector", sender.signal);
            }
        }
        #[cfg(feature = "database")]
        self.databases.close();
    }
}

fn in_background(
    shut_down: impl FnOnce() -> OTelSdkResult + Send + 'static,
) -> mpsc::Receiver<OTelSdkResult> {
    let (done, result) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || done.send(shut_down()));
    result
}

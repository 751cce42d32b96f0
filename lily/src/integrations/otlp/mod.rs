//! Traces and metrics, sent as OTLP over HTTP from threads of the SDK's own.

mod losses;
mod observer;
mod sampler;
mod sender;
mod spans;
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
use opentelemetry_sdk::metrics::{MeterProviderBuilder, PeriodicReader, SdkMeterProvider};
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

struct Traces {
    provider: SdkTracerProvider,
    tracer: Arc<SdkTracer>,
    sender: Sender,
    losses: Arc<Losses>,
    /// Has the databases make their spans at `info`.
    #[cfg(feature = "database")]
    _databases: lily::database::Recording,
}

#[cfg(feature = "database")]
struct OnlySpans;

#[cfg(feature = "database")]
impl lily::database::Recorder for OnlySpans {
    fn operation(&self, _: &[(&'static str, String)], _: u16, _: Duration) {}

    fn wait(&self, _: &lily::database::Monitor, _: Duration) {}

    fn exports_spans(&self) -> bool {
        true
    }
}

impl Traces {
    fn new(sender: Sender, settings: &OtlpSettings, variables: &Variables) -> Result<Self> {
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(&sender.url)
            .with_http_client(sender.clone())
            .build()?;
        let (losses, size) = (Arc::default(), variables.queue_size.unwrap_or(MOST_QUEUED));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource(settings))
            .with_sampler(Limited::new(settings, variables.sampler, Arc::clone(&losses)))
            .with_span_processor(Queue::new(exporter, size, Arc::clone(&losses)))
            .build();
        Ok(Self {
            tracer: Arc::new(provider.tracer("lily")),
            provider,
            sender,
            losses,
            #[cfg(feature = "database")]
            _databases: lily::database::Recording::start(Arc::new(OnlySpans)),
        })
    }

    fn layer(settings: &OtlpSettings) -> LogLayer {
        let filter: Targets = settings.filter.parse().unwrap_or_default();
        tracing_opentelemetry::layer()
            .with_tracer(ProcessTracer::new())
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_context_activation(false)
            // Do not export the access log's line, which repeats what the request's span says.
            .with_filter(filter.with_target("lily::access", LevelFilter::OFF))
            .boxed()
    }

    fn begin_closing(&self, limit: Duration) -> Closing<'_> {
        tracer::close(&self.tracer);
        self.losses.report();
        let provider = self.provider.clone();
        Closing::begin(&self.sender, limit, move || provider.shutdown())
    }
}

/// Unregisters the tracer of an app whose build failed, and which is therefore never closed.
impl Drop for Traces {
    fn drop(&mut self) {
        tracer::close(&self.tracer);
    }
}

/// Where metrics go.
#[derive(Clone)]
pub(crate) struct MetricsExport {
    sender: Sender,
}

impl MetricsExport {
    /// Adds the export to `provider`, if it is turned on.
    pub(crate) fn add_to(
        provider: MeterProviderBuilder,
        settings: &OtlpSettings,
    ) -> Result<(MeterProviderBuilder, Option<Self>)> {
        // The observer logs the warnings.
        let (provider, variables) = (provider.with_resource(resource(settings)), Variables::read());
        let sender = match variables.is_disabled {
            true => None,
            false => Sender::new("metrics", settings, &variables.metrics, &mut Vec::new())?,
        };
        let Some(sender) = sender else { return Ok((provider, None)) };
        let exporter = MetricExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(&sender.url)
            .with_http_client(sender.clone())
            .build()?;
        let reader = PeriodicReader::builder(exporter).with_interval(settings.interval).build();
        Ok((provider.with_reader(reader), Some(Self { sender })))
    }

    /// Sends the metrics now. It blocks, for no longer than `limit`.
    pub(crate) fn flush(&self, provider: SdkMeterProvider, limit: Duration) {
        Closing::begin(&self.sender, limit, move || provider.force_flush()).wait();
    }

    /// Sends the last metrics. It blocks, for no longer than `limit`.
    pub(crate) fn close(&self, provider: SdkMeterProvider, limit: Duration) {
        Closing::begin(&self.sender, limit, move || provider.shutdown()).wait();
    }
}

fn resource(settings: &OtlpSettings) -> Resource {
    match settings.service_name.as_str() {
        "" => Resource::builder().build(),
        name => Resource::builder().with_service_name(name.to_owned()).build(),
    }
}

/// The shutdown of a provider. The SDK's own timeouts are seconds long, so it runs on a thread that can be abandoned.
struct Closing<'a> {
    sender: &'a Sender,
    end: Instant,
    result: mpsc::Receiver<OTelSdkResult>,
}

impl<'a> Closing<'a> {
    fn begin(
        sender: &'a Sender,
        limit: Duration,
        shut_down: impl FnOnce() -> OTelSdkResult + Send + 'static,
    ) -> Self {
        let (done, result) = mpsc::channel();
        let _ = thread::Builder::new().spawn(move || done.send(shut_down()));
        Self { sender, end: Instant::now() + limit.min(CLOSE_TIMEOUT), result }
    }

    fn wait(self) {
        let is_sent = matches!(self.result.recv_timeout(self.end - Instant::now()), Ok(Ok(())));
        if !is_sent && !self.sender.is_failing() {
            tracing::warn!("the last {} did not reach the collector", self.sender.signal);
        }
    }
}

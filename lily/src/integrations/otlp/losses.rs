//! Counts and logs the spans that are not exported, which the SDK would drop silently.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opentelemetry::Context;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Span, SpanData, SpanExporter, SpanProcessor,
};

use crate::support::sync::lock;

const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// Counts of lost spans and traces. They are logged later, since the subscriber may hold a lock when a loss happens.
#[derive(Debug, Default)]
pub(super) struct Losses {
    /// Traces that a caller sampled, and this app did not.
    pub(super) declined: AtomicUsize,
    dropped: AtomicUsize,
    last_report: Mutex<Option<Instant>>,
}

impl Losses {
    pub(super) fn report(&self) {
        let (dropped, declined) = (self.dropped.swap(0, Relaxed), self.declined.swap(0, Relaxed));
        if dropped > 0 {
            tracing::warn!(dropped, "spans were dropped, because the export queue was full");
        }
        if declined > 0 {
            tracing::warn!(declined, "callers sampled more traces than `otlp.extra_traces` allows");
        }
        if dropped + declined > 0 {
            *lock(&self.last_report) = Some(Instant::now());
        }
    }

    fn report_if_due(&self) {
        if lock(&self.last_report).is_none_or(|last| last.elapsed() >= REPORT_INTERVAL) {
            self.report();
        }
    }
}

/// Wraps the SDK's batch processor and tracks the free slots in its queue, in order to count the dropped spans.
#[derive(Debug)]
pub(super) struct Queue {
    batches: BatchSpanProcessor,
    room: Arc<AtomicUsize>,
    losses: Arc<Losses>,
}

/// Wraps the exporter, and frees a slot of the [`Queue`] for each span that leaves it.
#[derive(Debug)]
struct Drain<E> {
    exporter: E,
    room: Arc<AtomicUsize>,
    losses: Arc<Losses>,
}

impl Queue {
    pub(super) fn new(
        exporter: impl SpanExporter + 'static,
        size: usize,
        losses: Arc<Losses>,
    ) -> Self {
        let room = Arc::new(AtomicUsize::new(size));
        let drain = Drain { exporter, room: Arc::clone(&room), losses: Arc::clone(&losses) };
        let config = BatchConfigBuilder::default().with_max_queue_size(size).build();
        Self { batches: BatchSpanProcessor::new(drain, config), room, losses }
    }
}

impl SpanProcessor for Queue {
    fn on_start(&self, span: &mut Span, context: &Context) {
        self.batches.on_start(span, context);
    }

    fn on_end(&self, span: SpanData) {
        if self.room.try_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok() {
            self.batches.on_end(span);
        } else {
            self.losses.dropped.fetch_add(1, Relaxed);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.batches.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.batches.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.batches.set_resource(resource);
    }
}

impl<E: SpanExporter> SpanExporter for Drain<E> {
    fn export(&self, batch: Vec<SpanData>) -> impl Future<Output = OTelSdkResult> + Send {
        self.room.fetch_add(batch.len(), Relaxed);
        self.losses.report_if_due();
        self.exporter.export(batch)
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

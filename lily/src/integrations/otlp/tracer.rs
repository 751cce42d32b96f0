//! Routes the process's spans to an app's tracer. A process has one `tracing` subscriber, which outlives the app that
//! installed it. So the subscriber's layer holds no app's tracer, and gives each span to the oldest app still open.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use opentelemetry::Context;
use opentelemetry::trace::{SpanBuilder, Tracer, TracerProvider};
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider, Span};

static OPEN: RwLock<Vec<Arc<SdkTracer>>> = RwLock::new(Vec::new());
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

pub(super) struct ProcessTracer {
    /// For the time when no app is open. It records nothing.
    idle: SdkTracer,
}

impl ProcessTracer {
    pub(super) fn new() -> Self {
        let provider = SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOff).build();
        Self { idle: provider.tracer("lily") }
    }
}

impl Tracer for ProcessTracer {
    type Span = Span;

    fn build_with_context(&self, builder: SpanBuilder, parent: &Context) -> Span {
        let open = OPEN.read().unwrap_or_else(PoisonError::into_inner);
        open.first().map_or(&self.idle, Arc::as_ref).build_with_context(builder, parent)
    }
}

/// Notes that the process's subscriber has a layer with a [`ProcessTracer`].
pub(super) fn layer_was_installed() {
    IS_INSTALLED.store(true, Ordering::Relaxed);
}

/// Registers an app's tracer, and logs a message if the app's spans will not reach that tracer.
pub(super) fn open(tracer: &Arc<SdkTracer>) {
    let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
    let is_first = open.is_empty();
    open.push(Arc::clone(tracer));
    drop(open);
    if !IS_INSTALLED.load(Ordering::Relaxed) {
        tracing::warn!("the process has a subscriber already, so `[otlp]` exports only metrics");
    } else if !is_first {
        tracing::info!(
            "this app's spans are exported with those of another app, until that closes"
        );
    }
}

pub(super) fn close(tracer: &Arc<SdkTracer>) {
    OPEN.write().unwrap_or_else(PoisonError::into_inner).retain(|open| !Arc::ptr_eq(open, tracer));
}

//! Records Lily's own metrics of each request, in an app that exports any.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lily::integration::{Delivered, Interest, Observer, Statistics};
use lily::{CancelReason, Container, Request, Settings};
use opentelemetry::KeyValue;
use tracing::Span;

use super::Metrics;
use super::requests::{self, Meters};

// With `otlp`, the observer of traces holds this one.
#[cfg(not(feature = "otlp"))]
lily::integration::register!(lily::integration::Plugin(|builder| {
    Ok(builder.observer(|settings| Ok(Measuring::new(settings))))
}));

pub(crate) struct Measuring {
    settings: Arc<Settings>,
    /// `None` if nothing is exported.
    export: Option<(Arc<Metrics>, Meters)>,
}

impl Measuring {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { settings: Arc::new(settings.clone()), export: None }
    }

    pub(crate) fn record(&self, attributes: &[KeyValue], response: &Delivered) {
        self.export.iter().for_each(|(_, meters)| meters.delivered(attributes, response));
    }
}

impl Observer for Measuring {
    type State = ();

    fn connect(&mut self, services: &Container) {
        let shared = services.get::<Metrics>().ok().filter(|metrics| metrics.is_exported());
        shared.iter().for_each(|metrics| _ = metrics.users.fetch_add(1, Ordering::AcqRel));
        // Nothing has injected it, so only OTLP can be on. Its settings were checked when the observer was made.
        let own = || Metrics::new(Arc::clone(&self.settings), Arc::default()).ok().map(Arc::new);
        let metrics = shared.or_else(|| own().filter(|metrics| metrics.is_exported()));
        self.export =
            metrics.map(|metrics| (Arc::clone(&metrics), Meters::new(metrics.own_meter())));
    }

    fn interest(&self) -> Interest {
        if self.export.is_some() { Interest::Requests } else { Interest::None }
    }

    fn begin(&self, _: &Request, _: &Span) {}

    fn delivered(&self, (): &mut (), request: &Request, response: &Delivered) {
        self.record(&requests::attributes(request, response), response);
    }

    fn finished(&self, (): (), request: &Request, cancelled: Option<CancelReason>) {
        if let Some(((_, meters), reason)) = self.export.as_ref().zip(cancelled) {
            meters.cancelled(request.route(), reason.name());
        }
    }

    fn built(&self, statistics: Statistics) {
        self.export.iter().for_each(|(_, meters)| meters.observe(&statistics));
    }

    fn flush(&self, limit: Duration) {
        let Some((metrics, _)) = &self.export else { return };
        if let Some(close) = metrics.leave(limit) {
            close();
            metrics.stop_measuring_databases();
        } else {
            // The container is not the app's, or stuck work has kept it from disposing of the metrics.
            #[cfg(feature = "otlp")]
            metrics.flush(limit);
        }
    }
}

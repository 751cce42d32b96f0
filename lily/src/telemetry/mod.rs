//! What the app tells of itself: its log, and with the `otlp` feature its traces and metrics.

mod console;
#[cfg(any(feature = "mongodb", feature = "postgres", feature = "redis"))]
pub(crate) mod database;
mod observer;
#[cfg(feature = "otlp")]
mod otlp;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use console::{is_blocked, log_panics};
pub(crate) use observer::{Observation, Observer};
#[cfg(feature = "otlp")]
pub use otlp::trace_headers;
use writer::WRITER;

use crate::container::Store;
use crate::error::Mistakes;
use crate::runtime::load::Load;
use crate::settings::Settings;

/// The part of the process's telemetry that one app owns.
pub(crate) struct Telemetry {
    #[cfg(feature = "otlp")]
    exporter: Option<otlp::Exporter>,
}

/// While it lives, log lines are written in the background.
pub(crate) struct Buffering(());

impl Drop for Buffering {
    fn drop(&mut self) {
        WRITER.app_ended();
    }
}

impl Telemetry {
    /// Installs the log and the exporter, unless the process has a subscriber, which is then the caller's.
    #[cfg(feature = "otlp")]
    pub(crate) fn start(settings: &Settings, mistakes: &mut Mistakes) -> Self {
        let mut variables = crate::settings::otel::Variables::read();
        let exporter = otlp::Exporter::new(&settings.otlp, &mut variables)
            .unwrap_or_else(|error| (mistakes.add(format!("`[otlp]` is wrong: {error}")), None).1);
        let layer = exporter.as_ref().and_then(|exporter| exporter.layer(&settings.otlp));
        let has_layer = layer.is_some();
        if console::install(&settings.log, layer) && has_layer {
            otlp::layer_was_installed();
        }
        if !variables.is_disabled {
            variables.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        exporter.iter().for_each(otlp::Exporter::claim_spans);
        Self { exporter }
    }

    /// Installs the log, unless the process has a subscriber, which is then the caller's.
    #[cfg(not(feature = "otlp"))]
    pub(crate) fn start(settings: &Settings, mistakes: &mut Mistakes) -> Self {
        if !settings.otlp.endpoint.is_empty() {
            mistakes.add("`otlp.endpoint` is set, but Lily was built without its `otlp` feature");
        }
        console::install(&settings.log, None);
        Self {}
    }

    /// What watches the app's requests, if anything is to.
    #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
    pub(crate) fn observer(
        &self,
        settings: &Settings,
        store: &Arc<Store>,
        load: &Arc<Load>,
    ) -> Option<Observer> {
        let observer = Observer {
            logs_access: settings.log.access,
            gives_ids: settings.log.request_id,
            #[cfg(feature = "otlp")]
            meters: self.exporter.as_ref().map(|exporter| exporter.meters(settings, store, load)),
        };
        (observer.logs_access || observer.has_span()).then_some(observer)
    }

    pub(crate) fn buffer(&self) -> Buffering {
        WRITER.app_began();
        Buffering(())
    }

    /// Sends and writes what is waiting. It blocks, for no longer than `limit`.
    pub(crate) fn flush(&self, limit: Duration) {
        let began = Instant::now();
        #[cfg(feature = "otlp")]
        if let Some(exporter) = &self.exporter {
            exporter.close(limit * 3 / 4);
        }
        WRITER.flush(limit.saturating_sub(began.elapsed()));
    }
}

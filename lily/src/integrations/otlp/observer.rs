//! Registers the OTLP export as an observer of every app. `[otlp]` or the `OTEL_*` environment variables turn it on.

use std::time::Duration;

use lily::integration::{Delivered, Interest, LogLayer, Observer, Plugin, Statistics, register};
use lily::{CancelReason, Error, Request, Result, Settings};
use opentelemetry::Context;
use opentelemetry::metrics::MeterProvider;
use tracing::Span;

use super::meters::Meters;
use super::variables::Variables;
use super::{Exporter, tracer};

register!(Plugin(|builder| {
    let defaults = |settings: &mut Settings| Variables::read().set_defaults(&mut settings.otlp);
    Ok(builder.default_settings(defaults).observer(Otlp::new))
}));

struct Otlp {
    settings: lily::OtlpSettings,
    /// Warnings about the environment variables, kept until the log has started.
    warnings: Vec<String>,
    /// `None` if nothing is to be exported.
    export: Option<(Exporter, Meters)>,
}

impl Otlp {
    fn new(settings: &Settings) -> Result<Self> {
        let mut variables = Variables::read();
        let exporter = Exporter::new(&settings.otlp, &mut variables)
            .map_err(|error| Error::internal(format!("`[otlp]` is wrong: {error}")))?;
        let export = exporter.map(|exporter| {
            let meters = Meters::new(exporter.metrics.meter("lily"), settings);
            (exporter, meters)
        });
        let warnings = if variables.is_disabled { Vec::new() } else { variables.warnings };
        Ok(Self { settings: settings.otlp.clone(), warnings, export })
    }

    fn exporter(&self) -> Option<&Exporter> {
        self.export.as_ref().map(|(exporter, _)| exporter)
    }

    fn meters(&self) -> Option<&Meters> {
        self.export.as_ref().map(|(_, meters)| meters)
    }
}

impl Observer for Otlp {
    /// The request's span as the SDK has it, until its response has ended.
    type State = Option<Context>;

    fn interest(&self) -> Interest {
        if self.export.is_some() { Interest::Spans } else { Interest::None }
    }

    fn begin(&self, request: &Request, span: &Span) -> Self::State {
        self.meters().map(|meters| meters.begin(span, request))
    }

    fn delivered(&self, trace: &mut Self::State, request: &Request, response: &Delivered) {
        if let Some((meters, trace)) = self.meters().zip(trace.take()) {
            meters.delivered(&trace, request, response);
        }
    }

    fn finished(&self, _: Self::State, request: &Request, cancelled: Option<CancelReason>) {
        if let Some((meters, reason)) = self.meters().zip(cancelled) {
            meters.cancelled(request.route(), reason.name());
        }
    }

    fn log_layer(&self) -> Option<LogLayer> {
        self.exporter()?.layer(&self.settings)
    }

    fn log_started(&self, is_installed: bool) {
        if is_installed && self.exporter().is_some_and(|exporter| exporter.traces.is_some()) {
            tracer::layer_was_installed();
        }
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.exporter().inspect(|exporter| exporter.claim_spans());
    }

    fn built(&self, statistics: Statistics) {
        self.meters().inspect(|meters| meters.observe(&statistics));
    }

    fn flush(&self, limit: Duration) {
        self.exporter().inspect(|exporter| exporter.close(limit));
    }
}

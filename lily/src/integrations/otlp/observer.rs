//! Registers the OTLP export as an observer of every app. `[otlp]` or the `OTEL_*` environment variables turn it on.

use std::time::Duration;

use lily::integration::{Delivered, Interest, LogLayer, Observer, Plugin, Statistics, register};
use lily::{CancelReason, Container, Error, Request, Result, Settings};
use opentelemetry::Context;
use tracing::Span;

use super::sender::Sender;
use super::variables::Variables;
use super::{Closing, Traces, spans, tracer};
use crate::integrations::metrics::{Measuring, requests};

register!(Plugin(|builder| {
    let defaults = |settings: &mut Settings| Variables::read().set_defaults(&mut settings.otlp);
    Ok(builder.default_settings(defaults).observer(Otlp::new))
}));

/// The observer of metrics, with traces added. They are one, so that both are flushed at the same time.
struct Otlp {
    settings: lily::OtlpSettings,
    /// Warnings about the environment variables, kept until the log has started.
    warnings: Vec<String>,
    traces: Option<Traces>,
    measuring: Measuring,
}

impl Otlp {
    fn new(settings: &Settings) -> Result<Self> {
        let make = || {
            let (mut variables, otlp) = (Variables::read(), &settings.otlp);
            let (mut warnings, mut traces) = (Vec::new(), None);
            if !variables.is_disabled {
                warnings = std::mem::take(&mut variables.warnings);
                let sender = Sender::new("traces", otlp, &variables.traces, &mut warnings)?;
                traces = sender.map(|sender| Traces::new(sender, otlp, &variables)).transpose()?;
                Sender::new("metrics", otlp, &variables.metrics, &mut warnings)?;
            }
            Ok(Self {
                settings: otlp.clone(),
                warnings,
                traces,
                measuring: Measuring::new(settings),
            })
        };
        make().map_err(|error: Error| Error::internal(format!("`[otlp]` is wrong: {error}")))
    }
}

impl Observer for Otlp {
    /// The request's span as the SDK has it, until its response has ended.
    type State = Option<Context>;

    fn connect(&mut self, services: &Container) {
        self.measuring.connect(services);
    }

    fn interest(&self) -> Interest {
        if self.traces.is_some() { Interest::Spans } else { self.measuring.interest() }
    }

    fn begin(&self, request: &Request, span: &Span) -> Self::State {
        self.traces.as_ref().map(|_| spans::begin(span, request))
    }

    fn delivered(&self, trace: &mut Self::State, request: &Request, response: &Delivered) {
        let attributes = requests::attributes(request, response);
        self.measuring.record(&attributes, response);
        if let Some(trace) = trace.take() {
            spans::end(&trace, attributes, response);
        }
    }

    fn finished(&self, _: Self::State, request: &Request, cancelled: Option<CancelReason>) {
        self.measuring.finished((), request, cancelled);
    }

    fn log_layer(&self) -> Option<LogLayer> {
        self.traces.as_ref().map(|_| Traces::layer(&self.settings))
    }

    fn log_started(&self, is_installed: bool) {
        if is_installed && self.traces.is_some() {
            tracer::layer_was_installed();
        }
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.traces.iter().for_each(|traces| tracer::open(&traces.tracer));
    }

    fn built(&self, statistics: Statistics) {
        self.measuring.built(statistics);
    }

    fn flush(&self, limit: Duration) {
        let traces = self.traces.as_ref().map(|traces| traces.begin_closing(limit));
        self.measuring.flush(limit);
        traces.into_iter().for_each(Closing::wait);
    }
}

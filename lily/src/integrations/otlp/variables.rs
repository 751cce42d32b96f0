//! Reads the standard `OTEL_*` environment variables that the SDK ignores, or that Lily's settings would override.
//!
//! As the specification asks, an empty one counts as unset, and a wrong one is ignored with a warning.

use std::env;
use std::time::Duration;

use lily::OtlpSettings;

use crate::support::FOREVER;

pub(super) struct Variables {
    pub(super) is_disabled: bool,
    pub(super) sampler: Option<Sampling>,
    pub(super) queue_size: Option<usize>,
    pub(super) traces: Signal,
    pub(super) metrics: Signal,
    interval: Option<Duration>,
    /// Warnings about ignored variables, kept until the log has started.
    pub(super) warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Sampling {
    pub(super) ratio: f64,
    pub(super) follows_caller: bool,
}

/// What the variables say of traces, or of metrics.
pub(super) struct Signal {
    pub(super) is_on: bool,
    pub(super) url: Option<String>,
    /// Whether the collector at `url` expects gRPC.
    pub(super) is_grpc: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) ca_file: Option<String>,
}

impl Variables {
    pub(super) fn read() -> Self {
        let mut reader = Reader(Vec::new());
        let is_w3c = |list: &str| has(list, "tracecontext").then_some(());
        reader.parse("OTEL_PROPAGATORS", "a list with `tracecontext`", is_w3c);
        let truth = |text: &str| text.to_lowercase().parse().ok();
        let count = |text: &str| text.parse().ok().filter(|count| (1..=1 << 20).contains(count));
        Self {
            is_disabled: reader.parse("OTEL_SDK_DISABLED", "`true` or `false`", truth)
                == Some(true),
            sampler: reader.sampler(),
            queue_size: reader.parse("OTEL_BSP_MAX_QUEUE_SIZE", "1 to 1048576", count),
            traces: reader.signal("TRACES", "OTEL_BSP_EXPORT_TIMEOUT"),
            metrics: reader.signal("METRICS", "OTEL_METRIC_EXPORT_TIMEOUT"),
            interval: reader.duration("OTEL_METRIC_EXPORT_INTERVAL"),
            warnings: reader.0,
        }
    }

    /// Puts the variables in place of Lily's defaults, so that a key of `[otlp]` wins over them.
    pub(super) fn set_defaults(&self, settings: &mut OtlpSettings) {
        settings.sample_ratio = self.sampler.map_or(settings.sample_ratio, |sampler| sampler.ratio);
        settings.interval = self.interval.unwrap_or(settings.interval);
    }
}

fn text(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn has(list: &str, wanted: &str) -> bool {
    list.split(',').any(|item| item.trim().eq_ignore_ascii_case(wanted))
}

/// Collects the warnings. None quotes a value, since an endpoint may hold a password.
struct Reader(Vec<String>);

impl Reader {
    fn parse<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let value = parse(&text(name)?);
        if value.is_none() {
            self.warn(format!("{name} is ignored: expected {expected}"));
        }
        value
    }

    fn warn(&mut self, warning: String) {
        if !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    fn duration(&mut self, name: &str) -> Option<Duration> {
        let milliseconds = |text: &str| text.parse().ok().filter(|count| *count > 0);
        let count = self.parse(name, "milliseconds, above zero", milliseconds)?;
        Some(Duration::from_millis(count).min(FOREVER))
    }

    fn sampler(&mut self) -> Option<Sampling> {
        let expected = "`always_on`, `always_off` or `traceidratio`, alone or after `parentbased_`";
        let (ratio, follows_caller) = self.parse("OTEL_TRACES_SAMPLER", expected, |name| {
            let name = name.to_lowercase();
            let root = name.strip_prefix("parentbased_");
            let ratio = match root.unwrap_or(&name) {
                "always_on" => Some(1.0),
                "always_off" => Some(0.0),
                "traceidratio" => None,
                _ => return None,
            };
            Some((ratio, root.is_some()))
        })?;
        let share = |text: &str| text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let ratio = ratio.or_else(|| self.parse("OTEL_TRACES_SAMPLER_ARG", "0 to 1", share));
        Some(Sampling { ratio: ratio.unwrap_or(1.0), follows_caller })
    }

    fn signal(&mut self, signal: &str, export_timeout: &str) -> Signal {
        let exporter = format!("OTEL_{signal}_EXPORTER");
        let exporters = text(&exporter).unwrap_or_else(|| "otlp".to_owned());
        if !has(&exporters, "otlp") && !has(&exporters, "none") {
            self.warn(format!("{exporter} turns that export off: Lily has only `otlp`"));
        }
        // A signal's own variable wins over the general one.
        let variable = |key: &str| {
            let own = format!("OTEL_EXPORTER_OTLP_{signal}_{key}");
            if text(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{key}") }
        };
        let endpoint = variable("ENDPOINT");
        let url = self.parse(&endpoint, "an HTTP or HTTPS URL", |url| {
            let url = if endpoint.contains(signal) {
                url.to_owned()
            } else {
                signal_url(url, &signal.to_lowercase())
            };
            http_url(&url).map(|_| url)
        });
        let known = |name: &str| (has(name, "gzip") || has(name, "none")).then_some(());
        self.parse(&variable("COMPRESSION"), "`gzip` or `none`", known);
        let no_identity = "none, as Lily sends no client certificate";
        self.parse(&variable("CLIENT_CERTIFICATE"), no_identity, |_| None::<()>);
        let timeouts = [self.duration(&variable("TIMEOUT")), self.duration(export_timeout)];
        Signal {
            is_on: has(&exporters, "otlp"),
            url,
            is_grpc: text(&variable("PROTOCOL")).is_some_and(|protocol| has(&protocol, "grpc")),
            timeout: timeouts.into_iter().flatten().min(),
            ca_file: text(&variable("CERTIFICATE")),
        }
    }
}

/// Where a collector takes `"traces"` or `"metrics"`.
pub(super) fn signal_url(endpoint: &str, signal: &str) -> String {
    format!("{}/v1/{signal}", endpoint.trim_end_matches('/'))
}

pub(super) fn http_url(text: &str) -> Option<http::Uri> {
    text.parse().ok().filter(|url: &http::Uri| matches!(url.scheme_str(), Some("http" | "https")))
}
